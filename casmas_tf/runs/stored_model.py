"""`checkpoints/model.npz`: the latest weights, and what it takes to build every task on them."""

import dataclasses
import hashlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.data.dataset import Description
from casmas_tf.data.learned import RowHashes
from casmas_tf.files import as_record
from casmas_tf.runs.archives import (
    Archive,
    latest_archive,
    previous_of,
    read_archive,
    write_archive,
)
from casmas_tf.runs.migrations import upgraded, upgraded_description
from casmas_tf.runs.records import Step
from casmas_tf.spaces.model_spec import Choices, MemberSpec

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
        parts: The stored array that each of its own variables reads. Version 0.1.0 stored none,
            and each variable then reads the array of its own name.
        kept_rows: The rows that `--keep_rows` has kept, to test `--add_to` on.
        joined_rows: If the data at `source` was added to the task, the rows kept before that.
        learned: Hashes of the rows that each of its steps has learned. Version 0.2.0 stored none.
        sums: The digest of the sums over those rows. Earlier releases stored none.
    """

    cell: str
    units: int
    source: str
    description: Description
    choices: Choices = dataclasses.field(default_factory=dict)
    members: Sequence[MemberSpec] = ()
    parts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    kept_rows: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    joined_rows: Mapping[str, Any] | None = None
    learned: Sequence[RowHashes] = ()
    sums: str = ""


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A run's trained weights, and the tasks that read them.

    Attributes:
        weights: One copy of the shared weights, and each task's own, named as in `Task.variables`.
            An array that several ensembles read is stored once, under the task that taught it.
        tasks: In the order in which they were last learned.
        steps: The record of each continual step. Keeping them in the same file ensures that they
            always match the weights.
        sums: The tasks' sums by their digests, or the files that hold them. They are large and
            seldom read, so each has a file of its own in the folder `sums`.
    """

    weights: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    tasks: Mapping[str, StoredTask] = dataclasses.field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    sums: Mapping[str, Path | Mapping[str, np.ndarray]] = dataclasses.field(default_factory=dict)

    def with_task(
        self, name: str, task: StoredTask, weights: Mapping[str, np.ndarray]
    ) -> "StoredModel":
        """Adds or replaces a task. Its `weights` overwrite the stored ones of the same names."""
        parts = {variable: variable for variable in weights if variable.startswith("tasks/")}
        return self._with(name, dataclasses.replace(task, parts=parts), weights)

    def with_ensemble(
        self, name: str, task: StoredTask, weights: Mapping[str, np.ndarray]
    ) -> "StoredModel":
        """Like `with_task`, but an array that equals a stored one is not stored again.

        No array is ever overwritten, because other tasks may read those of an earlier version.
        """
        parts = {id(values): stored for stored, values in self.weights.items()}
        changed = {name: values for name, values in weights.items() if id(values) not in parts}
        shapes = {values.shape for values in changed.values()}
        known = {
            _digest_in(stored) or _digest(values): stored
            for stored, values in self.weights.items()
            if values.shape in shapes
        }
        for variable, values in changed.items():
            is_shared = (digest := _digest(values)) in known and _is_learned(values)
            parts[id(values)] = known[digest] if is_shared else f"{variable}@{digest}"
        new = {parts[id(values)]: values for values in weights.values()}
        own = {variable: parts[id(values)] for variable, values in weights.items()}
        return self._with(name, dataclasses.replace(task, parts=own), new)

    def with_sums(self, name: str, sums: Mapping[str, np.ndarray]) -> "StoredModel":
        digest = hashlib.sha256(" ".join(map(_digest, sums.values())).encode()).hexdigest()[:16]
        task = dataclasses.replace(self.tasks[name], sums=digest if sums else "")
        model = dataclasses.replace(self, sums={**self.sums, digest: sums})
        return dataclasses.replace(model, tasks={**self.tasks, name: task})._without_unread()

    def has_sums(self, name: str) -> bool:
        return self.tasks[name].sums in self.sums

    def sums_of(self, name: str) -> Mapping[str, np.ndarray]:
        return _read_sums(self.sums.get(self.tasks[name].sums, {}))

    def in_memory(self) -> "StoredModel":
        """Returns the model that no longer needs its folder."""
        return dataclasses.replace(self, sums={k: _read_sums(v) for k, v in self.sums.items()})

    def without(self, names: Collection[str]) -> "StoredModel":
        """Drops tasks with their steps and scores, and the arrays that no other task reads."""
        steps = _steps_without(self.steps, names)
        tasks = {name: task for name, task in self.tasks.items() if name not in names}
        return dataclasses.replace(self, tasks=tasks, steps=steps)._without_unread()

    def cut_to(self, shapes: Mapping[str, tuple[int, ...]]) -> "StoredModel":
        """Keeps only these leading parts of the shared weights."""
        own = {name: values for name, values in self.weights.items() if name.startswith("tasks/")}
        shared = {name: self.weights[name][tuple(map(slice, cut))] for name, cut in shapes.items()}
        return dataclasses.replace(self, weights={**shared, **own})

    @property
    def weight_count(self) -> int:
        return sum(values.size for name, values in self.weights.items() if _counts(name, values))

    def arrays_of(self, name: str) -> dict[str, str]:
        """Returns the name of the stored array for each of a task's own variables."""
        if parts := self.tasks[name].parts:
            return dict(parts)
        return {stored: stored for stored in self.weights if stored.startswith(f"tasks/{name}/")}

    def weights_read(self, name: str) -> dict[str, int]:
        """Returns the number of weights in each array that an ensemble reads."""
        arrays = {stored: self.weights[stored] for stored in self.arrays_of(name).values()}
        return {stored: values.size for stored, values in arrays.items() if _counts(stored, values)}

    def tasks_read_by(self, name: str) -> list[str]:
        """Returns the other tasks, present or removed, whose weights a task reads."""
        if not self.tasks[name].members:  # A cell reads all units that were there before it.
            earlier = list(self.tasks)[: list(self.tasks).index(name)]
            return [other for other in earlier if not self.tasks[other].members]
        owners = map(owner_of, self.weights_read(name))
        return [owner for owner in dict.fromkeys(owners) if owner != name]

    def _with(self, name: str, task: StoredTask, arrays: Mapping[str, np.ndarray]) -> "StoredModel":
        others = {other: stored for other, stored in self.tasks.items() if other != name}
        weights, tasks = {**self.weights, **arrays}, {**others, name: task}
        return dataclasses.replace(self, weights=weights, tasks=tasks)._without_unread()

    def _without_unread(self) -> "StoredModel":
        read = {stored for name in self.tasks for stored in self.arrays_of(name).values()}
        if not all(task.members for task in self.tasks.values()):
            read |= {stored for stored in self.weights if not stored.startswith("tasks/")}
        weights = {stored: values for stored, values in self.weights.items() if stored in read}
        summed = {task.sums for task in self.tasks.values()}
        sums = {digest: own for digest, own in self.sums.items() if digest in summed}
        return dataclasses.replace(self, weights=weights, sums=sums)

    def restore(self, variables: Mapping[str, Any]) -> None:
        """Assigns each variable the leading slice of its stored weights.

        A task is rebuilt at its own width, because a wider matrix product would round differently
        even if the added entries were zero.
        """
        parts = {
            name: stored for task in self.tasks.values() for name, stored in task.parts.items()
        }
        for name, variable in variables.items():
            variable.assign(self.weights[parts.get(name, name)][tuple(map(slice, variable.shape))])

    def save(self, path: Path, *, keep_previous: bool = False) -> None:
        for digest, sums in self.sums.items():
            if not (file := sums_folder(path) / f"{digest}.npz").exists():
                write_archive(file, Archive(_read_sums(sums), {}))
        tasks = {name: vars(task) for name, task in self.tasks.items()}
        arrays = {_PREFIX + name: values for name, values in self.weights.items()}
        archive = Archive(arrays, {"tasks": tasks, "steps": self.steps})
        write_archive(path, archive, keep_previous=keep_previous)

    def tidy(self, path: Path) -> None:
        """Deletes what only the steps before this model's last one needed of the folder."""
        previous_of(path).unlink(missing_ok=True)
        for file in sums_folder(path).glob("*.npz"):
            if file.stem not in self.sums:
                file.unlink()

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
        tasks = {
            name: StoredTask(**task | {"description": upgraded_description(task["description"])})
            for name, task in archive.header["tasks"].items()
        }
        steps = tuple(as_record(upgraded(step), Step, path) for step in archive.header["steps"])
        files = {task.sums: sums_folder(path) / f"{task.sums}.npz" for task in tasks.values()}
        sums = {digest: file for digest, file in files.items() if file.is_file()}
        return cls(archive.under(_PREFIX), tasks, steps, sums)


def sums_folder(model: Path) -> Path:
    return model.with_name("sums")


def _read_sums(sums: Path | Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    return read_archive(sums, _REMEDY).arrays if isinstance(sums, Path) else sums


def owner_of(stored: str) -> str:
    """Returns the task that taught an array.

    >>> owner_of("tasks/books/member_0/kernel@0123456789abcdef")
    'books'
    """
    return stored.split("/")[1]


def _steps_without(steps: Sequence[Step], names: Collection[str]) -> tuple[Step, ...]:
    """The tasks that a dropped step trained again stay so, and the step before records them."""
    kept: list[Step] = []
    for step in steps:
        if step["task"] not in names:
            scores = {name: own for name, own in step["scores"].items() if name not in names}
            kept.append({**step, "scores": scores})
        if kept and "retrained" in step:
            both = {**kept[-1].get("retrained", {}), **step["retrained"]}
            kept[-1]["retrained"] = {name: own for name, own in both.items() if name not in names}
    return tuple(kept)


def _counts(stored: str, values: np.ndarray) -> bool:
    """Feature ids are not weights, and the held-out outputs serve only the validation scores."""
    return values.dtype.kind == "f" and not stored.split("/")[-1].startswith("held_out")


def _is_learned(values: np.ndarray) -> bool:
    """Two unrelated tasks may both have an array of zeros or of ones, and neither taught it."""
    return not np.isin(values, (0, 1)).all()


def _digest_in(stored: str) -> str:
    return stored.partition("@")[2]


def _digest(values: np.ndarray) -> str:
    content = f"{values.dtype}{values.shape}".encode() + values.tobytes()
    return hashlib.sha256(content).hexdigest()[:16]
