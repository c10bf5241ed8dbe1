"""Callbacks that add to each epoch's logs what a step does to the shared weights."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.continual.blocks import entries_read
from casmas_tf.continual.penalties import matrices
from casmas_tf.models.task import Task
from casmas_tf.training.steps import batch_indices

# Adam leaves a penalised row hovering around zero, not on it.
_NEARLY_ZERO = 1e-3
_SAMPLE = 256


class ZeroRows(keras.callbacks.Callback):
    """Logs the share of kernel rows that are zero, and the share of rows that have not changed.

    List it before `Checkpoints`, so that it begins with the weights that the step began with.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._variables = task.shared.variables
        self._read = entries_read(task, [task])
        self._starts: dict[str, tf.Tensor] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        self._starts = {name: value.read_value() for name, value in self._variables.items()}

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        changes = {name: self._variables[name] - start for name, start in self._starts.items()}
        logs["zero_rows"] = self._share(self._variables)
        logs["zero_rows_of_change"] = self._share(changes)

    def _share(self, weights: dict[str, tf.Tensor]) -> float:
        sizes = []
        for name, values in weights.items():
            if "kernel" in name:
                read = matrices(tf.constant(self._read[name], tf.float32), name).numpy().any(-1)
                rows = matrices(tf.convert_to_tensor(values), name).numpy()[read]
                sizes.append(np.sqrt(np.square(rows).mean(-1)))
        return float(np.mean(np.concatenate(sizes) < _NEARLY_ZERO))


class EarlierScores(keras.callbacks.Callback):
    """Logs each earlier task's reward on a fixed sample of its validation split, as `task` learns.

    It overwrites the shared weights of the `earlier` models. Nothing is chosen by these scores.

    Args:
        known: If the earlier tasks are frozen, their scores so far. Missing ones are added to it.
    """

    def __init__(self, task: Task, earlier: Sequence[Task], known: dict[str, float] | None) -> None:
        super().__init__()
        self._task, self._earlier, self._constant = task, earlier, {}
        if known is not None:
            known |= _rewards([one for one in earlier if one.name not in known])
            self._earlier, self._constant = (), {one.name: known[one.name] for one in earlier}

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        latest = self._task.shared.variables
        for old in self._earlier:
            for name, variable in old.shared.variables.items():
                if name in latest:
                    variable.assign(latest[name][tuple(map(slice, variable.shape))])
        rewards = self._constant | _rewards(self._earlier)
        logs.update({f"earlier/{name}": reward for name, reward in rewards.items()})


def _rewards(tasks: Sequence[Task]) -> dict[str, float]:
    """One task runs at a time, so that the memory does not grow with their number."""

    def reward(task: Task) -> tf.Tensor:
        indices = batch_indices(task.size("validation"), _SAMPLE, 0, tf.zeros([], tf.int64))
        return task.reward_fn(task.batch("validation", indices))()

    return {
        one.name: one.metric.scale * float(one.traced("reward", lambda one=one: reward(one))())
        for one in tasks
    }
