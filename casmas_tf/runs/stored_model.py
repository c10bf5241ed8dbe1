"""`checkpoints/model.npz`: the latest weights, and what it takes to build every task on them."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.data.task_data import Description
from casmas_tf.files import as_record
from casmas_tf.runs.archives import Archive, latest_archive, read_archive, write_archive
from casmas_tf.runs.migrations import upgraded
from casmas_tf.runs.records import Step
from casmas_tf.spaces.model_spec import Choices, Member

_PREFIX = "weights/"
_REMEDY = "Put back a copy of it, or run the tasks again."


@dataclasses.dataclass(frozen=True)
class StoredTask:
    """What it takes to build one task's model again.

    Attributes:
        units: The task runs on this many units at the front of the shared weights.
        source: Where its data was last seen, as NAME=PATH.
        choices: The rest of the task's `ModelSpec`. Version 0.1.0 stored none, and they then
            follow from the run's settings.
        members: The members of an ensemble, which reads none of the shared weights.
    """

    cell: str
    units: int
    source: str
    description: Description
    choices: Choices = dataclasses.field(default_factory=dict)
    members: Sequence[Member] = ()


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A run's trained weights, and the tasks that read them.

    Attributes:
        weights: One copy of the shared weights, and each task's own, named as in `Task.variables`.
        tasks: In the order in which they were last learned.
        steps: The record of each continual step. Keeping them in the same file ensures that they
            always match the weights.
    """

    weights: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    tasks: Mapping[str, StoredTask] = dataclasses.field(default_factory=dict)
    steps: tuple[Step, ...] = ()

    def with_task(
        self, name: str, task: StoredTask, weights: Mapping[str, np.ndarray]
    ) -> "StoredModel":
        others = {other: stored for other, stored in self.tasks.items() if other != name}
        return StoredModel({**self.weights, **weights}, {**others, name: task}, self.steps)

    def restore(self, variables: Mapping[str, Any]) -> None:
        """Assigns each variable the leading slice of its stored weights.

        A task is rebuilt at its own width, because a wider matrix product would round differently
        even if the added entries were zero.
        """
        for name, variable in variables.items():
            variable.assign(self.weights[name][tuple(map(slice, variable.shape))])

    def save(self, path: Path, *, keep_previous: bool = False) -> None:
        tasks = {name: vars(task) for name, task in self.tasks.items()}
        arrays = {_PREFIX + name: values for name, values in self.weights.items()}
        archive = Archive(arrays, {"tasks": tasks, "steps": self.steps})
        write_archive(path, archive, keep_previous=keep_previous)

    @classmethod
    def load(cls, path: Path) -> "StoredModel":
        return cls._of(read_archive(path, _REMEDY), path)

    @classmethod
    def resume(cls, path: Path) -> "StoredModel | None":
        """Returns what an unfinished run saved last, if anything."""
        archive = latest_archive(path, _REMEDY)
        return cls._of(archive, path) if archive else None

    @classmethod
    def _of(cls, archive: Archive, path: Path) -> "StoredModel":
        arrays, header = archive
        return cls(
            {name.removeprefix(_PREFIX): values for name, values in arrays.items()},
            {name: StoredTask(**task) for name, task in header["tasks"].items()},
            tuple(as_record(upgraded(step), Step, path) for step in header["steps"]),
        )
