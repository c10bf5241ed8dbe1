"""Entries that training cannot change."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.continual.condition import Condition, Weight
from casmas_tf.errors import UserError
from casmas_tf.training.updates import Updates


class FrozenBlocks(Condition):
    """Keeps parts of weights exactly at the values that they have when training begins.

    Args:
        blocks: Pairs of a weight and any NumPy index into it, such as `np.s_[:16, :, :16]` or a
            mask. A weight may come more than once.
    """

    def __init__(self, blocks: Iterable[tuple[Weight, Any]]) -> None:
        weights: dict[int, Weight] = {}
        masks: dict[int, np.ndarray] = {}
        for weight, index in blocks:
            weights[id(weight)] = weight
            try:
                masks.setdefault(id(weight), np.zeros(weight.shape, bool))[index] = True
            except IndexError as error:
                raise UserError(
                    f"The block of {weight.name} does not fit its shape {tuple(weight.shape)}: "
                    f"{error}."
                ) from None
        super().__init__(weights.values())
        self._frozen = [tf.constant(mask) for mask in masks.values()]
        self._starts: list[tf.Variable] = []

    def adjust(self, updates: Updates) -> dict[str, tf.Tensor]:
        # An entry that never has a gradient has no momentum, so Adam subtracts exactly 0.
        for variable, frozen in zip(self.variables, self._frozen, strict=True):
            if update := updates.get(variable.ref()):
                update.gradient = tf.where(update.read(frozen), 0.0, update.gradient)
        return {}

    def on_train_begin(self, logs: Any = None) -> None:
        if self.in_fit:  # Any optimizer may be at work, with weight decay or old momentum.
            self._starts = [tf.Variable(variable, trainable=False) for variable in self.variables]
            indices = range(len(self.variables))
            self.attach("constraint", [functools.partial(self._put_back, i) for i in indices])

    def on_train_end(self, logs: Any = None) -> None:
        if self.in_fit:
            # With `use_ema`, Keras has just replaced the weights by their rounded averages.
            for index, variable in enumerate(self.variables):
                variable.assign(self._put_back(index, variable))
            self.detach("constraint")

    def _put_back(self, index: int, values: tf.Tensor) -> tf.Tensor:
        return tf.where(self._frozen[index], self._starts[index], values)
