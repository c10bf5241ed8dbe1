"""Callbacks that add to each epoch's logs what a step does to the shared weights."""

from collections.abc import Mapping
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
        logs["zero_rows"] = self._share(dict.fromkeys(self._starts, 0.0))
        logs["zero_rows_of_change"] = self._share(self._starts)

    def _share(self, origins: Mapping[str, tf.Tensor | float]) -> float:
        sizes = []
        for name, variable in self._variables.items():
            if "kernel" in name:
                read = matrices(tf.constant(self._read[name], tf.float16), name).numpy().any(-1)
                squares = matrices(tf.math.squared_difference(variable, origins[name]), name)
                sizes.append(np.sqrt(tf.reduce_mean(squares, -1).numpy()[read]))
        return float(np.mean(np.concatenate(sizes) < _NEARLY_ZERO))


class EarlierScores(keras.callbacks.Callback):
    """Logs each earlier task's reward on a fixed sample of its validation split, as `task` learns.

    It overwrites the shared weights of the models that it watches. The scores choose nothing.

    Args:
        known: If the earlier tasks are frozen, the logs of an epoch since then, or none.
    """

    def __init__(self, task: Task, known: Mapping[str, float] | None = None) -> None:
        super().__init__()
        self._task, self._known = task, known
        self._earlier, self._constant = list[Task](), dict[str, float]()

    def watch(self, earlier: Task) -> None:
        if self._known is None:
            self._earlier.append(earlier)
        else:
            known = self._known.get(f"earlier/{earlier.name}")
            self._constant[earlier.name] = known or _reward(earlier)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        latest = self._task.shared.variables
        for old in self._earlier:
            for name, variable in old.shared.variables.items():
                if name in latest:
                    variable.assign(latest[name][tuple(map(slice, variable.shape))])
        rewards = self._constant | {one.name: _reward(one) for one in self._earlier}
        logs.update({f"earlier/{name}": reward for name, reward in rewards.items()})


def _reward(task: Task) -> float:
    def trace() -> tf.Tensor:
        indices = batch_indices(task.size("validation"), _SAMPLE, 0, tf.zeros([], tf.int64))
        return task.reward_fn(task.batch("validation", indices))()

    return task.metric.scale * float(task.traced("reward", trace)())
