"""What passes between a continual run and the ways in which it can learn a task."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from casmas_tf.data.dataset import Dataset
from casmas_tf.models.task import Task
from casmas_tf.running import outputs
from casmas_tf.running.model_search.members import Assembled
from casmas_tf.runs.records import SearchRecord, Step
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.settings import ContinualSettings


@dataclasses.dataclass(frozen=True)
class TrainedTask:
    """A task that a step has trained, with its `weights` by variable name.

    Attributes:
        record: The step's record, which still lacks the scores.
    """

    stored: StoredTask
    weights: Mapping[str, np.ndarray]
    record: Step


def trained_ensemble(
    ensemble: Assembled, settings: ContinualSettings, search: SearchRecord | None
) -> TrainedTask:
    """Calibrates an ensemble, and returns what the run stores of it."""
    task = ensemble.task
    if settings.calibrate:
        task.calibrate()
    record: Step = {
        "task": task.name,
        "method": settings.method,
        "cell": str(task.cell),
        "units": task.units,
        "new_units": 0,
        "offered_units": 0,
        "search": search,
        "training": ensemble.training,
        "rescore_cell": "own",
        "scores": {},
    }
    stored = outputs.stored_task(task, task.units, settings.keep_rows)
    return TrainedTask(stored, {name: one.numpy() for name, one in task.variables.items()}, record)


def score_on_test(task: Task) -> float:
    return task.evaluate("test").scores[task.metric.name]


def ensembles_like(memory: StoredModel, data: Dataset) -> Sequence[Any]:
    """Returns the descriptions of the stored ensembles of the same kind."""
    ensembles = (task.description for task in memory.tasks.values() if task.members)
    return [description for description in ensembles if description["kind"] == data.kind]
