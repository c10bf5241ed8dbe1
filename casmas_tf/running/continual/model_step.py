"""A step under `--space=model`: a model search, and then models that read an earlier task."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Sequence

from casmas_tf import cluster
from casmas_tf.cells.choice import member_type
from casmas_tf.cells.member_types import FINE_TUNED, LINEAR_MODEL, NETWORK
from casmas_tf.data.dataset import Dataset
from casmas_tf.models.parts import EarlierTask
from casmas_tf.models.task import Task
from casmas_tf.running.continual.rooms import FEW_EXAMPLES, rooms_of
from casmas_tf.running.continual.trained import (
    TrainedTask,
    earlier_task,
    ensembles_like,
    score_on_test,
    trained_ensemble,
)
from casmas_tf.running.model_search import budget, choosing
from casmas_tf.running.model_search.lanes import on_its_own
from casmas_tf.running.model_search.members import Assembled, assemble
from casmas_tf.running.model_search.search import ModelSearch, prepare_search
from casmas_tf.running.model_search.trials import Trials
from casmas_tf.running.stages import Stages
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.search.ensembles import LEAST_EVIDENCE, evidence
from casmas_tf.settings import ContinualSettings
from casmas_tf.settings.search import DEFAULT_MINUTES
from casmas_tf.spaces.model_spec import MemberSpec

_EXAMPLES_A_TRIAL = 25  # A small validation split cannot tell more networks apart.
_CLOSELY_RELATED = 0.05  # The share of the loss that a relative's answers remove.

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
    linear, networks, tuned = (
        [one for one in readers if member_type(one["cell"]) is sort][:1]
        for sort in (LINEAR_MODEL, NETWORK, FINE_TUNED)
    )
    if readers:
        _log.info("%s builds on %s.", name, readers[0]["choices"]["reads"])

    has_budget = bool(settings.trials or settings.minutes)
    # Under a limit the whole encoder may not fit, so the step fine-tunes a slice as a search does.
    is_limited = bool(settings.max_weights or settings.max_latency_ms)
    shares_encoder = "backbone" in task.description and not is_limited
    is_pretrained = bool(settings.token_table) or settings.names_pretrained
    is_small = task.size("train") < FEW_EXAMPLES
    is_close = bool(linear) and float(linear[0]["choices"]["explained"]) > _CLOSELY_RELATED
    if not has_budget:
        settings = _with_usual_budget(settings, task)
    search = ModelSearch([task], [1.0], space, settings, folder, stages, began)
    trials_run = search.trials

    def seconds_to_come() -> float:
        later = networks if trials_run.has_linear_path and not shares_encoder else []
        seconds = sum(budget.expected_work([task], one, budget.USUAL_EPOCHS) for one in later)
        seconds += sum(task.size("train") * task.seconds_an_example(one) for one in linear)
        return seconds + budget.ending_seconds([task], search.usual)

    def choose() -> list[int]:
        return choosing.choose([task], [1.0], trials_run, settings)

    def read_linear_path(members: Sequence[MemberSpec]) -> None:
        search.try_earlier(members)
        if members and _is_worth_reading(task, trials_run, settings):
            trials_run.linear = len(trials_run.ended) - 1

    alone = None
    with search.lanes():
        if shares_encoder:
            rooms = rooms_of(task, search.planned_heads(), tuned[0] if tuned else None)
            search.fit_heads(rooms.heads, rooms.linear)
            read_linear_path([*filter(None, (task.within(one, rooms.linear) for one in linear))])
            search.try_change(rooms.change)
            if has_budget or not is_small:
                trials_run.network_room = max(
                    rooms.linear - trials_run.ended[0].record["weights"], 0
                )
                search.try_networks(seconds_to_come)
        elif not trials_run.has_linear_path:
            search.run(seconds_to_come, readers=readers)
        else:
            if is_small and is_close and not (has_budget or is_pretrained):
                search.fit_heads([])
            else:
                search.run(seconds_to_come)
            alone = cluster.on_chief(choose)
            read_linear_path(linear)
            search.try_earlier(networks)

    def finish() -> TrainedTask:
        with on_its_own():
            chosen = alone if alone and not readers else choose()
            # Later tasks build on a change, even if this task answers as well without it.
            spare = [one.record["number"] for one in trials_run.slices if shares_encoder]
            if is_small and is_close and tuned:
                chosen = _with_change(trials_run, chosen, spare)
            ensemble = _ensemble(task, trials_run, chosen, spare)
            trained = trained_ensemble(ensemble, settings, search.record(chosen))
            if alone:
                separate = ensemble if alone == chosen else _ensemble(task, trials_run, alone)
                if separate is not ensemble and settings.calibrate:
                    separate.task.calibrate()
                trained.record["alone"] = score_on_test(separate.task)
            return trained

    return finish


def _with_usual_budget(settings: ContinualSettings, task: Task) -> ContinualSettings:
    kind, has_backbone = budget.searcher([task]), "backbone" in task.description
    if has_backbone or not kind.has_linear_path:
        return dataclasses.replace(settings, minutes=kind.usual_minutes(has_backbone))
    trials = max(task.size("validation") // _EXAMPLES_A_TRIAL, budget.AT_ONCE)
    return dataclasses.replace(settings, trials=trials, minutes=DEFAULT_MINUTES)


def _with_change(trials: Trials, chosen: Sequence[int], change: Sequence[int]) -> list[int]:
    """A change that has learned from relatives takes the place of heads that have few rows."""
    if not change or change[0] in chosen:
        return list(chosen)
    return [trials.linear, *change]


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
    return not (too_large or too_slow or (is_worse and task.size("train") >= FEW_EXAMPLES))


def _ensemble(
    task: Task, trials: Trials, chosen: Sequence[int], spare: Sequence[int] = ()
) -> Assembled:
    """Unlike a search, a step keeps no network that it does not export. `spare` get no weight."""
    numbers = [number for number in choosing.with_lead(trials, chosen) if number in chosen]
    trained = [trials.trained(number, task.name) for number in dict.fromkeys([*numbers, *spare])]
    return assemble(task, trained, range(len(numbers)))
