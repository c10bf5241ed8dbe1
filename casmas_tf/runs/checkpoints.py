"""Variables in a NumPy archive, under their names, with a JSON header and no pickle."""

import json
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT, checked_format, replacing

Variables = Mapping[str, Mapping[str, tf.Variable]]
"""Named groups of named variables."""

_HEADER = "header"


def save_variables(path: Path, variables: Variables, header: Mapping[str, Any]) -> None:
    arrays = {name: variable.numpy() for name, variable in _flat(variables).items()}
    arrays[_HEADER] = np.frombuffer(json.dumps({"format": FORMAT, **header}).encode(), np.uint8)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def restore_variables(path: Path, variables: Variables) -> dict[str, Any]:
    """Assigns the stored values, and returns the header."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            header = checked_format(json.loads(arrays[_HEADER].tobytes()), path)
            for name, variable in _flat(variables).items():
                variable.assign(arrays[name])
    except UserError:
        raise
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(
            f"The checkpoint {path} is damaged ({error}). Delete it to run that stage again."
        ) from None
    return header


class Checkpoints(keras.callbacks.Callback):
    """Resumes a `Loop` from `path`, and saves it there every so many `seconds` and at its end.

    List it first, so that the other callbacks begin with the restored state.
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
