"""Averages the weights over each epoch. The mean usually scores better than the last step."""

import math
from collections.abc import Mapping

import keras
import tensorflow as tf

from casmas_tf.cells.variables import copies_of
from casmas_tf.training.callbacks import Logs

_SAMPLES = 32


class EpochMean(keras.callbacks.Callback):
    """Puts each epoch's mean weights into the variables between epochs, and after the last epoch.

    Training continues from the weights of its last step, not from the mean. A frozen entry keeps
    its exact value, and a pruned entry stays zero. List this callback before those that should see
    the mean.
    """

    def __init__(self, variables: Mapping[str, tf.Variable]) -> None:
        super().__init__()
        self._variables = variables
        # The mean so far during an epoch, and the last step's weights after it.
        self._aside = copies_of(variables)
        self.swapped = tf.Variable(False, trainable=False)

    @property
    def state(self) -> dict[str, tf.Variable]:
        return {**self._aside, "swapped": self.swapped}

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if self.swapped:
            self._swap()

    @property
    def _gap(self) -> int:
        return math.ceil(self.params["steps"] / _SAMPLES)

    def acts_after(self, batch: int) -> bool:
        return not (self.params["steps"] - 1 - batch) % self._gap

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if not self.acts_after(batch):
            return
        count = batch // self._gap + 1
        for name, variable in self._variables.items():
            mean = self._aside[name] if count > 1 else variable
            moved = mean + (variable - mean) / count
            self._aside[name].assign(tf.where(variable == 0, variable, moved))

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._swap()

    def _swap(self) -> None:
        for name, variable in self._variables.items():
            values = variable.read_value()
            variable.assign(self._aside[name])
            self._aside[name].assign(values)
        self.swapped.assign(~self.swapped)
