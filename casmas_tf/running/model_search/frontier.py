"""Finds the frontier of a finished search, and keeps its models for `casmas export`."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from casmas_tf.cells.choice import member_type
from casmas_tf.models.task import Task
from casmas_tf.running import outputs
from casmas_tf.running.model_search.blends import blend_of
from casmas_tf.running.model_search.choosing import Option, with_lead
from casmas_tf.running.model_search.members import assemble
from casmas_tf.running.model_search.trials import Trials, weights_of
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import FrontierModel
from casmas_tf.runs.stored_frontier import store_frontier
from casmas_tf.runs.stored_model import StoredTask
from casmas_tf.search.frontier import Point, frontier_of

_MOST_MODELS = 5  # Timing one takes a graph of its own.


def candidates(trials: Trials, options: Sequence[Option], chosen: Sequence[int]) -> list[list[int]]:
    """Returns the trials' numbers for each model that may be on the frontier, `chosen` first.

    Those are the best options for their costs, with and without the linear path, and all trials.
    """
    points = [_estimated(trials, numbers, merit) for numbers, merit in options]
    best = [options[place].numbers for place in frontier_of(points, _MOST_MODELS)]
    found = [chosen, *best]
    found += [[number for number in numbers if number != trials.linear] for numbers in found]
    found += [[one.record["number"]] for one in trials.ended if one.record["score"] is not None]
    return [list(own) for own in dict.fromkeys(tuple(sorted(own)) for own in found) if own]


def keep_frontier(
    task: Task, trials: Trials, models: Sequence[list[int]], folder: RunFolder, *, calibrate: bool
) -> list[FrontierModel]:
    """Times and stores the best of the `candidates`. Returns them in the order of their numbers."""
    estimates = [
        _estimated(trials, numbers, task.metric.oriented(_score(task, trials, numbers)))
        for numbers in models
    ]
    timings = folder.read_timings()
    exported_ms = timings.get("exported", {}).get(task.name) if timings else None
    built: list[tuple[FrontierModel, Task]] = []
    for place in frontier_of(estimates, _MOST_MODELS):
        numbers = [one for one in with_lead(trials, models[place]) if one in models[place]]
        model = _assembled(task, trials, numbers, calibrate=calibrate)
        record: FrontierModel = {
            "trials": sorted(compress(numbers, (member.weight for member in model.members))),
            "score": task.validation.score(model.validation_outputs()),
            "latency_ms": (place == 0 and exported_ms) or float(f"{model.latency_ms():.3g}"),
            "weights": model.weight_count,
            "exported": place == 0,
        }
        built.append((record, model))
    points = [
        Point(task.metric.oriented(record["score"]), record["latency_ms"], record["weights"])
        for record, _ in built
    ]
    kept = sorted(frontier_of(points, _MOST_MODELS), key=lambda place: points[place][1:])
    store_frontier(folder, task.name, _to_store([built[place] for place in kept]))
    return [built[place][0] for place in kept]


def _score(task: Task, trials: Trials, numbers: Sequence[int]) -> float:
    held_out = [trials.ended[number].held_out(task.name) for number in numbers]
    if len(numbers) == 1:
        return task.validation.score(held_out[0].outputs)
    return task.validation.score(blend_of(task.validation, held_out).outputs)


def _estimated(trials: Trials, numbers: Sequence[int], score: float) -> Point:
    """The members that read the frozen encoder's last states share most of their work."""
    members, own, shared = [trials.ended[number] for number in numbers], 0.0, 0.0
    for one in members:
        if "frozen_weights" in one.record and not member_type(one.record["cell"]).is_fine_tuned:
            shared = max(shared, one.latency_ms or 0.0)
        else:
            own += one.latency_ms or 0.0
    return Point(score, own + shared, weights_of(members))


def _assembled(task: Task, trials: Trials, numbers: Sequence[int], *, calibrate: bool) -> Task:
    """The trials' stored outputs spare scoring and calibrating from running the model."""
    trained = [trials.trained(number, task.name) for number in numbers]
    model = assemble(task, trained, range(len(trained))).task
    model.known_outputs = blend_of(task.validation, [one.held_out for one in trained]).outputs
    if calibrate:
        model.calibrate()
    return model


def _to_store(
    frontier: Sequence[tuple[FrontierModel, Task]],
) -> Iterator[tuple[int, StoredTask, dict[str, np.ndarray]]]:
    for number, (record, model) in enumerate(frontier, start=1):
        if not record["exported"]:
            stored = dataclasses.replace(outputs.stored_task(model, model.units), learned=())
            yield number, stored, {name: one.numpy() for name, one in model.variables.items()}
