"""A step under `--space=model`: a model search, and then models that read an earlier task."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Sequence

from casmas_tf import cluster
from casmas_tf.data.dataset import Dataset
from casmas_tf.models.parts import EarlierTask
from casmas_tf.models.task import Task
from casmas_tf.running.continual.trained import (
    TrainedTask,
    earlier_task,
    ensembles_like,
    score_on_test,
    trained_ensemble,
)
from casmas_tf.running.model_search import budget, choosing
from casmas_tf.running.model_search.members import Assembled, assemble
from casmas_tf.running.model_search.search import ModelSearch, prepare_search
from casmas_tf.running.model_search.trials import Trials, on_its_own
from casmas_tf.running.stages import Stages
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.search.ensembles import LEAST_EVIDENCE, evidence
from casmas_tf.settings import ContinualSettings
from casmas_tf.settings.search import DEFAULT_MINUTES

_EXAMPLES_A_TRIAL = 25  # A small validation split cannot tell more networks apart.
_FEW_EXAMPLES, _CLOSELY_RELATED = 1000, 0.05
"""From few training examples, a fresh network adds nothing to what a close relative has taught.

Their validation split is also too small to tell that reading the relative does harm.
"""

_log = logging.getLogger(__name__)


def learn_model(
    data: Dataset,
    memory: StoredModel,
    settings: ContinualSettings,
    folder: RunFolder,
    stages: Stages,
) -> Callable[[], TrainedTask]:
    """Runs the trials, on all workers. Returns the function with which the chief ends the step."""
    began, name = time.monotonic(), data.source.name
    space, (task,) = prepare_search([data], settings, stages, earlier=ensembles_like(memory, data))
    task, readers = task.parts.building_on(task, _readable(memory, name))
    linear, networks = readers[:1], readers[1:2]
    if readers:
        _log.info("%s builds on %s.", name, readers[0]["choices"]["reads"])

    has_budget = bool(settings.trials or settings.minutes)
    is_pretrained = bool(settings.token_table) or settings.names_pretrained
    is_small = task.size("train") < _FEW_EXAMPLES
    is_close = bool(linear) and float(linear[0]["choices"]["explained"]) > _CLOSELY_RELATED
    if not has_budget:
        trials = max(task.size("validation") // _EXAMPLES_A_TRIAL, budget.WAVE)
        settings = dataclasses.replace(settings, trials=trials, minutes=DEFAULT_MINUTES)
    search = ModelSearch([task], [1.0], space, settings, folder, stages, began)
    trials_run = search.trials

    def seconds_to_come() -> float:
        seconds = sum(budget.expected_work([task], one, budget.USUAL_EPOCHS) for one in networks)
        seconds += sum(task.size("train") * task.seconds_an_example(one) for one in linear)
        return seconds + budget.ending_seconds([task], search.usual)

    def choose() -> list[int]:
        return choosing.choose([task], [1.0], trials_run, settings)

    with search.lanes():
        if is_small and is_close and not (has_budget or is_pretrained):
            search.fit_linear()
        else:
            search.run(seconds_to_come)
        alone = cluster.on_chief(choose)
        search.try_earlier(linear)
        if linear and _is_worth_reading(task, trials_run, settings):
            trials_run.linear = len(trials_run.ended) - 1
        search.try_earlier(networks)

    def finish() -> TrainedTask:
        with on_its_own():
            chosen = choose() if readers else alone
            ensemble = _ensemble(task, trials_run, chosen)
            trained = trained_ensemble(ensemble, settings, search.record(chosen))
            separate = ensemble if alone == chosen else _ensemble(task, trials_run, alone)
            if separate is not ensemble and settings.calibrate:
                separate.task.calibrate()
            trained.record["alone"] = score_on_test(separate.task)
            return trained

    return finish


def _readable(memory: StoredModel, name: str) -> list[EarlierTask]:
    """A task that is learned again must not read what its old rows taught, even through others."""
    others = [other for other, task in memory.tasks.items() if task.members and other != name]
    names = [other for other in others if name not in memory.tasks_read_by(other)]
    return [earlier_task(memory, other) for other in names]


def _is_worth_reading(task: Task, trials: Trials, settings: ContinualSettings) -> bool:
    """The path that reads earlier tasks is far smaller, so it wins unless it is clearly worse."""
    own, reading = trials.ended[0], trials.ended[-1]
    too_large = 0 < settings.max_weights < reading.record["weights"]
    too_slow = 0 < settings.max_latency_ms < (reading.latency_ms or 0)
    log_ratio = math.log((reading.record["loss"] or math.inf) / (own.record["loss"] or math.inf))
    is_worse = evidence(log_ratio, len(own.outputs[task.name])) > LEAST_EVIDENCE
    return not (too_large or too_slow or (is_worse and task.size("train") >= _FEW_EXAMPLES))


def _ensemble(task: Task, trials: Trials, chosen: Sequence[int]) -> Assembled:
    """Unlike a search, a step keeps no network that it does not export."""
    numbers = [number for number in choosing.with_lead(trials, chosen) if number in chosen]
    trained = [trials.trained(number, task.name) for number in numbers]
    return assemble(task, trained, range(len(trained)))
