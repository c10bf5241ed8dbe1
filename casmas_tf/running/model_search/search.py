"""The model search: trial after trial, until the budget is spent."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from casmas_tf import cluster, interrupts
from casmas_tf.cells.choice import is_network, linear_member
from casmas_tf.cells.equations import PTB_CELL
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.data.dataset import Dataset, Description
from casmas_tf.kinds.abilities import ReadsBackbone, SearchesModels
from casmas_tf.kinds.registry import require
from casmas_tf.models.task import Task
from casmas_tf.reports import models
from casmas_tf.reports.hparams import log_trial
from casmas_tf.reports.tensorboard import Board
from casmas_tf.running.model_search import budget, choosing, fine_tuning
from casmas_tf.running.model_search.finalists import finalists, lengthened
from casmas_tf.running.model_search.lanes import Lanes, on_its_own
from casmas_tf.running.model_search.spending import Spending
from casmas_tf.running.model_search.trials import EARLIER, Proposal, Trial, Trials
from casmas_tf.running.run_setup import log_notes
from casmas_tf.running.stages import Stages
from casmas_tf.running.task_building import searchable_task
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import FINAL, SearchRecord
from casmas_tf.runs.stage_records import remembered
from casmas_tf.search.proposals import PROPOSERS
from casmas_tf.settings import ContinualSettings, ModelSearchSettings, SearchSettings
from casmas_tf.spaces.model_spec import MemberSpec, with_choices
from casmas_tf.spaces.search_space import SearchSpace

_DRAWS_A_TRIAL, _OPENING = 64, "opening.json"

_log = logging.getLogger(__name__)


def prepare_search(
    searched: Sequence[Dataset],
    settings: ModelSearchSettings,
    stages: Stages,
    *,
    unseen: Sequence[Dataset] = (),
    earlier: Sequence[Description] = (),
) -> tuple[SearchSpace, list[Task]]:
    """Returns the `searched` tasks' space, and all tasks made ready for its members."""
    space = require(searched[0].kind, SearchesModels, "--space=model").model_space(
        searched, settings
    )
    tasks = [searchable_task(data, settings, space.fixed, earlier) for data in (*searched, *unseen)]
    for task in tasks:
        log_notes(task.data, task.description)
    if not cluster.on_chief((stages.checkpoints / _OPENING).exists):
        cluster.on_chief(choosing.require_possible_limits, tasks, settings)
    return space, tasks


class ModelSearch:
    """Tries the linear path, then the portfolio, and then what the strategy proposes.

    Everything follows from the seed, the stored plan and the trials' results. So a resumed search
    simply begins again, and finds its earlier trials on disk.

    A fixed number of trials is under way, more than there are lanes. When the oldest has ended, the
    next is proposed. So a lane seldom waits, and no proposal depends on which trial was quicker.

    Args:
        shares: How much each task counts.
        began: The `time.monotonic()` from which `--minutes` counts.

    Attributes:
        finals: Without a linear path, the finalists with their long trainings, after `run`.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        shares: Sequence[float],
        space: SearchSpace,
        settings: SearchSettings | ContinualSettings,
        folder: RunFolder,
        stages: Stages,
        began: float,
    ) -> None:
        if settings.max_latency_ms and not budget.has_linear_path(tasks):
            narrowed = remembered(
                stages.checkpoints / "narrowed.json",
                budget.Narrowed,
                lambda: {"max_weights": choosing.weights_for_latency(tasks, settings)},
            )
            settings = dataclasses.replace(settings, **narrowed)
        self._tasks, self._space, self._settings = tasks, space, settings
        self._stages, self._began = stages, began
        self._has_backbone = "backbone" in space.fixed
        self._pool = Lanes(folder.threads(settings))
        self._lanes = self._pool.total
        kind = require(tasks[0].data.kind, SearchesModels, "--space=model")
        portfolio = kind.portfolio([task.data for task in tasks], settings.zoo)
        if self._has_backbone and isinstance(kind, ReadsBackbone):
            portfolio.insert(1, kind.on_states(portfolio[0]))
        # Outside language it scores about as the others do and takes twice as long, so it is last.
        portfolio.append({**portfolio[0], "cell": PTB_CELL})
        picks = list(dict.fromkeys(map(self._picks_of, portfolio)))
        self._portfolio = [] if settings.strategy == "random" else picks
        self._proposer = PROPOSERS[settings.strategy](space, picks, settings.seed)
        self.usual, spent = member_at(space, picks[0]), time.monotonic() - began
        self.opening = remembered(
            stages.checkpoints / _OPENING,
            budget.Opening,
            lambda: budget.opening(tasks, self.usual, settings, self._lanes, spent),
        )
        self.trials = Trials(tasks, shares, settings, stages, self._pool)
        self._at_once = self.opening["wave"]
        self._spending = Spending(
            tasks, self.trials, self.usual, settings, self._lanes, began, stages.checkpoints
        )
        self.finals = list[MemberSpec]()
        self.history: list[dict[str, float]] = []
        self._board = Board(stages.tensorboard / "search")

    @contextlib.contextmanager
    def lanes(self) -> Iterator[Lanes]:
        """Trials run inside this context. It gives their threads, for other work to share."""
        alone = on_its_own() if cluster.current().size == 1 else contextlib.nullcontext()
        with self._pool, alone, interrupts.deferred():
            yield self._pool

    def run(
        self,
        seconds_to_come: Callable[[], float],
        targets: Sequence[Task] = (),
        before_finals: Callable[[Sequence[MemberSpec]], object] = lambda members: None,
        readers: Sequence[MemberSpec] = (),
    ) -> None:
        """Runs all trials. Without a linear path, the last ones are the `finals`.

        Args:
            seconds_to_come: Estimates the work after the search. It is asked after some trials.
            targets: The tasks of `--transfer_to`. The final training is then left to the caller.
            readers: Further finalists, which read an earlier task.
        """
        if not self.trials.has_linear_path:
            self.try_networks(seconds_to_come)
            tasks, first = targets or self._tasks, self.trials.count
            members = finalists(tasks, self.trials, self._settings, readers)[
                : 1 if targets else None
            ]
            work = self._spending.final_allowance(tasks, seconds_to_come())
            best = choosing.ranked_networks(self.trials)[0].record
            work = max(work, budget.work_of(self._tasks, best))
            self.finals = lengthened(members, tasks, self._settings, work, self._lanes, first)
            before_finals(self.finals)
            numbered = enumerate([] if targets else self.finals, first)
            self._run_all([Proposal(number, FINAL, member) for number, member in numbered])
            return
        self.fit_heads(self.planned_heads() if self._has_backbone else [])
        slices = self._fine_tunings() if self._has_backbone else []
        if slices and self._settings.max_latency_ms:  # Networks must be timed on quiet cores.
            self._run_all(slices)
            slices = []
        self.try_networks(seconds_to_come, slices)

    def try_networks(
        self, seconds_to_come: Callable[[], float], slices: Sequence[Proposal] = ()
    ) -> None:
        """Tries networks while there is time. Any `slices` begin before them."""
        trials, allowance, pays = self.trials, None, True
        self._begin(slices)
        self._begin(cluster.on_chief(self._propose, self.opening["first_work"] or math.inf))
        # So many trials must end before the machine's speed is known.
        enough = min(trials.count, len(trials.ended) + len(slices) + max(self._at_once // 2, 2))
        while trials.running:
            self._show(trials.end_oldest())
            if len(trials.ended) < enough:
                continue
            if allowance is None:
                allowance = self._spending.allowance(seconds_to_come)
            if pays := pays and self._networks_pay():
                self._begin(cluster.on_chief(self._propose, allowance - self._spending.work()))

    def planned_heads(self) -> list[MemberSpec]:
        return remembered(
            self._stages.checkpoints / "heads.json",
            fine_tuning.Planned,
            lambda: fine_tuning.heads(self._tasks, self._seconds_left()),
        )["members"]

    def fit_heads(self, heads: Sequence[MemberSpec], linear_room: int = 0) -> None:
        """Runs trial 0, which is the linear path, and these heads on the frozen encoder."""
        linear = self._linear()
        linear = (linear_room and self._tasks[0].within(linear, linear_room)) or linear
        first = [Proposal(0, "linear", linear), *self._numbered(heads, 1)]
        # Under a limit on the weights, the linear path's size decides the heads' room.
        for proposals in (first[:1], first[1:]) if self._settings.max_weights else (first,):
            self._run_all(proposals)

    def try_change(self, member: MemberSpec) -> None:
        """Trains a change to the frozen encoder, for as long as there is time."""
        self._run_all(self._fine_tunings(member))

    def _fine_tunings(self, given: MemberSpec | None = None) -> list[Proposal]:
        plan = self._tasks, self.trials, self._settings
        slices = remembered(
            self._stages.checkpoints / "slices.json",
            fine_tuning.Planned,
            lambda: fine_tuning.planned(*plan, self._seconds_left(), given),
        )
        return self._numbered(slices["members"], len(self.trials.ended))

    def _numbered(self, members: Sequence[MemberSpec], first: int) -> list[Proposal]:
        name = self._settings.embeddings
        return [
            Proposal(number, "pretrained", with_choices(member, backbone=name, trial=number))
            for number, member in enumerate(members, first)
        ]

    def _seconds_left(self) -> float:
        """Those that the first networks and the end of the run leave."""
        networks = self.opening["first_work"] / self._lanes
        ending = budget.ending_seconds(self._tasks, self.usual)
        return self._settings.seconds - (time.monotonic() - self._began) - networks - ending

    def _networks_pay(self) -> bool:
        """Beside a pretrained encoder, a time limit is spent only while the ensemble gains.

        Few rows cannot tell such a gain from luck.
        """
        if not self._has_backbone or self._settings.trials:
            return True
        if all(task.validation.has_few_rows for task in self._tasks):
            return False
        latest = {one.record["number"] for one in self.trials.networks[-self._at_once :]}
        choice = (self._tasks, self.trials.shares, self.trials, self._settings)
        return bool(latest & set(cluster.on_chief(choosing.choose, *choice)))

    def try_earlier(self, members: Sequence[MemberSpec]) -> None:
        """Runs models that read an earlier task, within the limits for large data."""
        proposals = []
        for number, member in enumerate(members, start=len(self.trials.ended)):
            if is_network(member):
                limits = {"epoch_steps": self.opening["epoch_steps"], "trial": number}
            else:
                limits = {"examples": self.opening["linear_examples"]}
            limited = with_choices(member, **{name: most for name, most in limits.items() if most})
            proposals.append(Proposal(number, EARLIER, limited))
        self._run_all(proposals)

    def record(self, chosen: list[int]) -> SearchRecord:
        """Returns the record of the search, whose ensemble has the trials with these numbers."""
        trials = [one.record for one in self.trials.ended]
        trainings = [own for one in trials for own in one["by_task"].values()]
        return {
            "cell": trials[choosing.with_lead(self.trials, chosen)[0]]["cell"],
            "strategy": self._settings.strategy,
            "validation_examples": {task.name: task.size("validation") for task in self._tasks},
            "ranking": [],
            "shortlist": [],
            "skipped_steps": sum(training["skipped_steps"] for training in trainings),
            "history": self.history,
            "trials": trials,
            "chosen": chosen,
        }

    def _linear(self) -> MemberSpec:
        member = linear_member()
        if examples := self.opening["linear_examples"]:
            _log.warning(
                "There is time for the linear path to learn from only %s examples. Raise --minutes "
                "for more.",
                f"{examples:,}",
            )
            member["choices"] = {"examples": examples}
        if not (limit := self._settings.max_weights):
            return member
        # It leaves half of the weights to the networks, if both it and a network fit into a half.
        smallest = min(
            self._members(self._proposer.propose(0, 20)), key=self._spending.expected_work
        )
        is_shared = all(
            task.within(one, limit // 2) for task in self._tasks for one in (member, smallest)
        )
        limited = [task.within(member, limit // 2 if is_shared else limit) for task in self._tasks]
        return min(filter(None, limited), key=lambda one: int(one["choices"]["most_features"]))

    def _propose(self, work: float) -> list[Proposal]:
        """Returns as many networks as may begin now, which together cost at most `work`."""
        networks, running = (
            [one.record for one in self.trials.networks],
            self.trials.running_networks,
        )
        count, is_ensemble = self._at_once - len(running), self.trials.has_linear_path
        if most := self._settings.trials or (0 if is_ensemble else budget.MOST_EQUATIONS):
            count = min(count, most - len(networks) - len(running))
        if count < 1 or work < budget.expected_work(self._tasks, self.usual, 0):
            return []
        tried = list(map(self._picks_of, networks))
        if networks:
            losses = [math.inf if trial["loss"] is None else trial["loss"] for trial in networks]
            self._proposer.learn(list(map(list, tried)), losses)
        tried += map(self._picks_of, running)
        drawn = self._members(self._proposer.propose(len(tried), _DRAWS_A_TRIAL * count))
        offers = [("portfolio", one) for one in self._members(self._portfolio)]
        offers += [(self._settings.strategy, one) for one in drawn]
        chosen, work_a_lane = list[tuple[str, MemberSpec]](), work / self._lanes
        for origin, member in offers:
            picks, cost = self._picks_of(member), self._spending.expected_work(member)
            # A trial must also fit into one lane's part of the time that is left.
            if picks not in tried and len(chosen) < count and cost <= min(work, work_a_lane):
                tried.append(picks)
                if work < math.inf:
                    epochs = self._settings.retrain_epochs
                    member = budget.within_work(self._tasks, member, 1.2 * work_a_lane, epochs)
                chosen.append((origin, member))
                work -= cost
        # The costliest begins first, so that the lanes end together.
        chosen.sort(key=lambda offer: -self._spending.expected_work(offer[1]))
        # An ensemble gains from different seeds. Networks that only compete differ less by luck
        # with one seed, and the final training then gets a new one.
        return [
            Proposal(number, origin, with_choices(member, trial=number if is_ensemble else 0))
            for number, (origin, member) in enumerate(chosen, self.trials.count)
        ]

    def _picks_of(self, model: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(picks_near(self._space, model["cell"], model["choices"]))

    def _members(self, picks: Sequence[Sequence[int]]) -> list[MemberSpec]:
        limit = {"epoch_steps": steps} if (steps := self.opening["epoch_steps"]) else {}
        if limit and not self.trials.has_linear_path:
            limit["epochs"] = min(budget.SHORT_EPOCHS, self._settings.retrain_epochs)
        members = [member_at(self._space, own) for own in picks]
        return [with_choices(one, **limit) for one in members]

    def _run_all(self, proposals: Sequence[Proposal]) -> None:
        for trial in self.trials.run(proposals):
            self._show(trial)

    def _begin(self, proposals: Sequence[Sequence[Any]]) -> None:
        for proposal in proposals:
            self.trials.begin(Proposal(*proposal))

    def _show(self, trial: Trial) -> None:
        record = trial.record
        losses = (one.record["loss"] for one in self.trials.ended[: record["number"] + 1])
        if known := [loss for loss in losses if loss is not None]:
            self.history.append({"trials": record["number"], "loss": min(known)})
        values = {"score": record["score"], "loss": record["loss"], "latency_ms": trial.latency_ms}
        shown = {f"trials/{name}": value for name, value in values.items() if value is not None}
        self._board.scalars({**shown, "trials/weights": record["weights"]}, record["number"])
        self._board.text("trials/model", models.trial_line(record), record["number"])
        self._board.flush()
        log_trial(self._stages.tensorboard, record, trial.latency_ms)
