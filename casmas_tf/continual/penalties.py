"""The paper's conditions, and a plain L2 penalty to compare them with.

Each callback lasts for one call of `fit`. It records the weights at the start of that call as
theta, and psi is their change since then.

A kernel has one row for each input. A cell's kernel of shape [inputs, 2, units] counts as two
matrices, the gate's and the candidate's. In a bias, each element counts as a row.
"""

import abc
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.continual.condition import Condition, Weight, checked_strength
from casmas_tf.training.updates import Update, Updates


class Penalty(Condition, abc.ABC):
    """Adds `strength` times a term to the loss, for each of `weights`.

    Args:
        covered: For each weight, which of its entries count. By default all do.
    """

    log_name: str

    def __init__(
        self,
        weights: Iterable[Weight],
        strength: float = 0.001,
        *,
        covered: Sequence[np.ndarray] | None = None,
    ) -> None:
        super().__init__(weights)
        self.strength = checked_strength("strength", strength)
        self._starts = [tf.Variable(variable, trainable=False) for variable in self.variables]
        self._covered = covered and [tf.constant(mask, tf.float32) for mask in covered]

    @abc.abstractmethod
    def term(self, theta: tf.Tensor, psi: tf.Tensor) -> tf.Tensor:
        """The sum over a stack of matrices, [..., rows, columns]."""

    def value(self) -> float:
        """The whole penalty at the present weights."""
        return sum(float(self._penalty(*entry)) for entry in enumerate(self.variables))

    def adjust(self, updates: Updates) -> dict[str, tf.Tensor]:
        total = tf.zeros([])
        for index, variable in enumerate(self.variables):
            if update := updates.get(variable.ref()):
                values = update.read(variable)
                with tf.GradientTape() as tape:
                    tape.watch(values)
                    penalty = self._penalty(index, values, update)
                update.gradient += tape.gradient(penalty, values)
                total += penalty
        return {self.log_name: total}

    def on_train_begin(self, logs: Any = None) -> None:
        for start, variable in zip(self._starts, self.variables, strict=True):
            start.assign(variable)
        if self.in_fit:
            indices = range(len(self.variables))
            self.attach("regularizer", [functools.partial(self._penalty, i) for i in indices])

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if self.in_fit:
            logs[self.log_name] = self.value()

    def on_train_end(self, logs: Any = None) -> None:
        if self.in_fit:
            self.detach("regularizer")

    def _penalty(self, index: int, values: tf.Tensor, update: Update | None = None) -> tf.Tensor:
        read = update.read if update else tf.convert_to_tensor
        theta = read(self._starts[index])
        psi = values - theta
        if self._covered:
            mask = read(self._covered[index])
            theta, psi = mask * theta, mask * psi
        name = self.weights[index].name
        return self.strength * self.term(matrices(theta, name), matrices(psi, name))


class BlockSparsity(Penalty):
    """The paper's condition 1, for the first task: the sum of the weights' row norms."""

    log_name = "sparsity_penalty"

    def term(self, theta: tf.Tensor, psi: tf.Tensor) -> tf.Tensor:
        return _sum_of_row_norms(theta + psi)


class SparseChange(Penalty):
    """The paper's condition 2.1: the sum of psi's row norms."""

    log_name = "change_sparsity_penalty"

    def term(self, theta: tf.Tensor, psi: tf.Tensor) -> tf.Tensor:
        return _sum_of_row_norms(psi)


class OrthogonalChange(Penalty):
    """The paper's condition 2.2: the sum of the squares in transpose(theta) @ psi."""

    log_name = "orthogonality_penalty"

    def term(self, theta: tf.Tensor, psi: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(tf.matmul(theta, psi, transpose_a=True)))


class L2Pull(Penalty):
    """The sum of the squares in psi."""

    log_name = "l2_penalty"

    def term(self, theta: tf.Tensor, psi: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(psi))


def matrices(values: tf.Tensor, name: str) -> tf.Tensor:
    """The weight called `name` as a stack of matrices, [..., rows, columns]."""
    if "bias" in name.rpartition("/")[2] or values.shape.rank == 1:
        return values[..., None]
    if values.shape.rank > 2 and values.shape[-2] == 2:
        return tf.einsum("...igo->...gio", values)
    return tf.reshape(values, [-1, values.shape[-1] if values.shape.rank else 1])


def _sum_of_row_norms(values: tf.Tensor) -> tf.Tensor:
    # The root's slope at 0 is infinite, and every row of psi starts there. Such a row gets the
    # subgradient 0.
    squares = tf.reduce_sum(tf.square(values), axis=-1)
    moved = squares > 0
    return tf.reduce_sum(tf.where(moved, tf.sqrt(tf.where(moved, squares, 1.0)), 0.0))
