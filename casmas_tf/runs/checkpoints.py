"""Stores and resumes a loop."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from casmas_tf import cluster, interrupts
from casmas_tf.errors import Damaged
from casmas_tf.runs.archives import Archive, from_chief, latest_archive, write_archive

Variables = Mapping[str, Mapping[str, tf.Variable]]
"""Named groups of named variables."""

_REMEDY = "Delete it to run that stage again."


class _Unread:
    """NumPy copies a variable only when it writes it, so never all of them at once."""

    def __init__(self, variable: tf.Variable) -> None:
        self._variable = variable

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._variable.numpy())


class Checkpoints(keras.callbacks.Callback):
    """Resumes a `Loop` from `path`, and saves it every `seconds`, on a signal, and at the end.

    Callbacks that are listed after this one begin with the restored state, and those before it with
    the initial state. Workers copy the chief's state at each epoch, because different machines may
    round differently.
    """

    def __init__(self, path: Path, variables: Variables, *, seconds: float) -> None:
        super().__init__()
        self._path, self._seconds = path, seconds
        self._variables = {
            f"{group}/{name}": variable
            for group, named in variables.items()
            for name, variable in named.items()
        }
        self._due, self._saved = 0.0, 0

    def on_train_begin(self, logs: Any = None) -> None:
        if archive := latest_archive(self._path, _REMEDY):
            self._restore(archive)
        self._due, self._saved = time.monotonic() + self._seconds, self.model.position

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._follow_chief()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Only here has every callback finished with the step, and perhaps the epoch, before.
        orders = cluster.gather((interrupts.pending(), time.monotonic() >= self._due))
        signal, due = max(number for number, _ in orders), orders[0][1]
        if signal or due:
            self._save()
        if signal:
            cluster.current().wait_before_exit()
            raise interrupts.Interrupted(signal)

    def on_train_end(self, logs: Any = None) -> None:
        self._follow_chief()
        self._save()

    def _save(self) -> None:
        if self.model.position != self._saved:
            cluster.on_chief(lambda: write_archive(self._path, self._state(), keep_previous=True))
        self._due, self._saved = time.monotonic() + self._seconds, self.model.position

    def _follow_chief(self) -> None:
        if cluster.current().size > 1:
            archive = from_chief(self._state() if cluster.is_chief() else None)
            assert archive is not None
            self._restore(archive)

    def _state(self) -> Archive:
        arrays: Any = {name: _Unread(variable) for name, variable in self._variables.items()}
        return Archive(arrays, {"loop": self.model.get_state()})

    def _restore(self, archive: Archive) -> None:
        for name, variable in self._variables.items():
            if name not in archive.arrays or archive.arrays[name].shape != variable.shape:
                raise Damaged(
                    f"The checkpoint {self._path} is damaged: {name} does not fit. {_REMEDY}"
                )
            variable.assign(archive.arrays[name])
        self.model.set_state(archive.header["loop"])
