"""What passes between a continual run and the ways in which it can learn a task."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from casmas_tf.data.dataset import Dataset
from casmas_tf.models.parts import EarlierTask
from casmas_tf.models.task import Task
from casmas_tf.running import outputs
from casmas_tf.running.model_search.members import Assembled
from casmas_tf.runs.records import SearchRecord, Step, Training
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.settings import ContinualSettings


@dataclasses.dataclass(frozen=True)
class TrainedTask:
    """A task that a step has trained, with its `weights` by variable name.

    Attributes:
        record: The step's record, which still lacks the scores.
        sums: What `ModelParts.sums_of` gives.
        task: The model, if it has encoded texts that scoring it would encode again.
    """

    stored: StoredTask
    weights: Mapping[str, np.ndarray]
    record: Step
    sums: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    task: Task | None = None

    def stored_in(self, memory: StoredModel) -> StoredModel:
        name = self.record["task"]
        if not self.stored.members:
            return memory.with_task(name, self.stored, self.weights)
        return memory.with_ensemble(name, self.stored, self.weights).with_sums(name, self.sums)

    def unscored_in(self, memory: StoredModel) -> StoredModel:
        """Stores it with its step, which has no test rows. The other tasks keep their scores."""
        scores = {**memory.steps[-1]["scores"], self.record["task"]: None}
        step: Step = {**self.record, "scores": scores}
        return dataclasses.replace(self.stored_in(memory), steps=(*memory.steps, step))


def trained_ensemble(
    ensemble: Assembled, settings: ContinualSettings, search: SearchRecord | None
) -> TrainedTask:
    """Calibrates an ensemble, and returns what the run stores of it."""
    task = ensemble.task
    if settings.calibrate:
        task.calibrate()
    stored = outputs.stored_task(task, task.units, settings.keep_rows)
    record = ensemble_step(stored, settings.method, ensemble.training, search)
    weights = {name: one.numpy() for name, one in task.variables.items()}
    encoded = task if "backbone" in task.description else None
    return TrainedTask(stored, weights, record, outputs.sums_of(task, settings), encoded)


def ensemble_step(
    stored: StoredTask, method: str, training: Training, search: SearchRecord | None = None
) -> Step:
    return {
        "task": stored.description["task"],
        "method": method,
        "cell": stored.cell,
        "units": stored.units,
        "new_units": 0,
        "offered_units": 0,
        "search": search,
        "training": training,
        "rescore_cell": "own",
        "scores": {},
    }


def earlier_task(memory: StoredModel, name: str) -> EarlierTask:
    arrays = memory.arrays_of(name).items()
    weights = {own.removeprefix(f"tasks/{name}/"): memory.weights[stored] for own, stored in arrays}
    return EarlierTask(name, memory.tasks[name].description, memory.tasks[name].members, weights)


def score_on_test(task: Task) -> float:
    return task.evaluate("test").scores[task.metric.name]


def ensembles_like(memory: StoredModel, data: Dataset) -> Sequence[Any]:
    """Returns the descriptions of the stored ensembles of the same kind."""
    ensembles = (task.description for task in memory.tasks.values() if task.members)
    return [description for description in ensembles if description["kind"] == data.kind]
