"""What a search's networks have cost so far, and how much more work there is time for."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from casmas_tf.models.task import Task
from casmas_tf.running.model_search import budget
from casmas_tf.running.model_search.trials import Trials
from casmas_tf.runs.stage_records import remembered
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import MemberSpec


@dataclasses.dataclass(frozen=True)
class Spending:
    """Work is counted as in `budget`. Each answer that depends on the clock is stored in `folder`.

    Attributes:
        usual: A network of ordinary cost.
        began: The `time.monotonic()` from which `--minutes` counts.
    """

    tasks: Sequence[Task]
    trials: Trials
    usual: MemberSpec
    settings: ModelSearchSettings
    lanes: int
    began: float
    folder: Path

    def work(self) -> float:
        """Returns that of all networks, with an estimate for those that are running."""
        return self._ended_work() + sum(map(self.expected_work, self.trials.running_networks))

    def expected_work(self, member: MemberSpec) -> float:
        """Expects as many epochs as the latest trials have had, some of which were stopped."""
        latest = self.trials.networks[-2 * budget.AT_ONCE :]
        epochs = [len(own["history"]) for one in latest for own in one.record["by_task"].values()]
        usual = statistics.fmean(epochs or [budget.usual_epochs(member)])
        return budget.expected_work(self.tasks, member, usual)

    def allowance(self, seconds_to_come: Callable[[], float]) -> float:
        """Returns the work that all trials of networks together may cost."""

        def work() -> float:
            seconds = self._seconds_left() - seconds_to_come() - self._final_seconds(self.tasks)
            return self._ended_work() + self._speed() * self.lanes * seconds

        return self._decided("allowance.json", work)

    def final_allowance(self, targets: Sequence[Task], seconds_to_come: float) -> float:
        """Returns the work that one lane's final trainings may cost.

        If the trials ran late, it is cut.
        """
        seconds = max(self._seconds_left() - seconds_to_come, self._final_seconds(targets) / 2)
        return self._decided("final.json", lambda: seconds * self._speed())

    def _decided(self, name: str, work: Callable[[], float]) -> float:
        if self.settings.seconds == math.inf:
            return math.inf
        stored = remembered(self.folder / name, budget.Allowance, lambda: {"work": work()})
        return stored["work"]

    def _final_seconds(self, targets: Sequence[Task]) -> float:
        if self.trials.has_linear_path:
            return 0.0
        epochs = self.settings.retrain_epochs
        whole = budget.lengthened(targets, self.usual, math.inf, epochs)
        seconds = budget.expected_work(targets, whole, epochs) / (self._speed() or 1)
        return min(seconds, budget.searcher(targets).final_share * self.settings.seconds)

    def _ended_work(self) -> float:
        return sum(budget.work_of(self.tasks, one.record) for one in self.trials.networks)

    def _speed(self) -> float:
        """Returns the work that one lane has done in a second."""
        return self._ended_work() / (sum(one.seconds for one in self.trials.networks) or math.inf)

    def _seconds_left(self) -> float:
        # If the run was broken off before, its stored trials have had their time too.
        stored = sum(trial.seconds for trial in self.trials.ended) / self.lanes
        return self.settings.seconds - max(time.monotonic() - self.began, stored)
