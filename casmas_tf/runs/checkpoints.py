"""Stores and resumes a loop."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.runs.archives import read_archive, write_archive

Variables = Mapping[str, Mapping[str, tf.Variable]]
"""Named groups of named variables."""

_REMEDY = "Delete it to run that stage again."


def save_variables(path: Path, variables: Variables, header: Mapping[str, Any]) -> None:
    write_archive(path, {name: value.numpy() for name, value in _flat(variables).items()}, header)


def restore_variables(path: Path, variables: Variables) -> dict[str, Any]:
    """Assigns the stored values, and returns the header."""
    arrays, header = read_archive(path, _REMEDY)
    for name, variable in _flat(variables).items():
        if name not in arrays or arrays[name].shape != variable.shape:
            raise UserError(f"The checkpoint {path} is damaged: {name} does not fit. {_REMEDY}")
        variable.assign(arrays[name])
    return header


class Checkpoints(keras.callbacks.Callback):
    """Resumes a `Loop` from `path`, and saves it there every so many `seconds` and at its end.

    Callbacks listed after it begin with the restored state, and those before it with the initial.
    """

    def __init__(self, path: Path, variables: Variables, *, seconds: float) -> None:
        super().__init__()
        self._path, self._variables, self._seconds = path, variables, seconds
        self._due = 0.0

    def on_train_begin(self, logs: Any = None) -> None:
        if self._path.exists():
            self.model.set_state(restore_variables(self._path, self._variables)["loop"])
        self._due = time.monotonic() + self._seconds

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Only here has every callback finished with the step, and perhaps the epoch, before.
        if time.monotonic() >= self._due:
            self._save()

    def on_train_end(self, logs: Any = None) -> None:
        self._save()

    def _save(self) -> None:
        save_variables(self._path, self._variables, {"loop": self.model.get_state()})
        self._due = time.monotonic() + self._seconds


def _flat(variables: Variables) -> dict[str, tf.Variable]:
    return {
        f"{group}/{name}": variable
        for group, named in variables.items()
        for name, variable in named.items()
    }
