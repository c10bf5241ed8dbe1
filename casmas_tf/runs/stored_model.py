"""`checkpoints/model.npz`: the latest weights, and what it takes to build every task on them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.runs.archives import Archive, latest_archive, read_archive, write_archive

_PREFIX = "weights/"
_REMEDY = "Put back a copy of it, or run the tasks again."


@dataclasses.dataclass(frozen=True)
class StoredTask:
    """
    Attributes:
        units: The task runs on this many units at the front of the shared weights.
        source: Where its data was last seen, as NAME=PATH.
        description: The `Task`'s own.
    """

    cell: str
    units: int
    source: str
    description: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """
    Attributes:
        weights: One copy of the shared weights, and each task's own, named as in `Task.variables`.
        tasks: In the order in which they were last learned.
        steps: The record of each continual step. Being in this file, it always fits the weights.
    """

    weights: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    tasks: Mapping[str, StoredTask] = dataclasses.field(default_factory=dict)
    steps: tuple[Mapping[str, Any], ...] = ()

    def with_task(
        self, name: str, task: StoredTask, weights: Mapping[str, np.ndarray]
    ) -> "StoredModel":
        others = {other: stored for other, stored in self.tasks.items() if other != name}
        return StoredModel({**self.weights, **weights}, {**others, name: task}, self.steps)

    def restore(self, variables: Mapping[str, Any]) -> None:
        """Gives each variable its slice. A wider product with zeros in it would round otherwise."""
        for name, variable in variables.items():
            variable.assign(self.weights[name][tuple(map(slice, variable.shape))])

    def save(self, path: Path, *, keep_previous: bool = False) -> None:
        tasks = {name: vars(task) for name, task in self.tasks.items()}
        arrays = {_PREFIX + name: values for name, values in self.weights.items()}
        archive = Archive(arrays, {"tasks": tasks, "steps": self.steps})
        write_archive(path, archive, keep_previous=keep_previous)

    @classmethod
    def load(cls, path: Path) -> "StoredModel":
        return cls._of(read_archive(path, _REMEDY))

    @classmethod
    def resume(cls, path: Path) -> "StoredModel | None":
        """What a run that is under way has saved last."""
        archive = latest_archive(path, _REMEDY)
        return cls._of(archive) if archive else None

    @classmethod
    def _of(cls, archive: Archive) -> "StoredModel":
        arrays, header = archive
        return cls(
            {name.removeprefix(_PREFIX): values for name, values in arrays.items()},
            {name: StoredTask(**task) for name, task in header["tasks"].items()},
            tuple(header["steps"]),
        )
