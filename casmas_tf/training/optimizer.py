"""Adam for shared weights: it moves only what the step has read."""

from collections.abc import Mapping
from typing import TypeAlias

import tensorflow as tf

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class SparseAdam:
    """Adam with a step count for each row, that is, each slice along a variable's first axis.

    Where a gradient is a `tf.IndexedSlices`, the other rows keep their values, moments and counts:
    momentum never drags along an edge that was not sampled, or a word that was not in the batch.
    Gradients are clipped to a global norm. A step with a non-finite loss or gradient changes
    nothing, and is counted.
    """

    def __init__(
        self, variables: Mapping[str, tf.Variable], *, learning_rate: float, gradient_norm: float
    ) -> None:
        def zeros(shape: tf.TensorShape, dtype: tf.DType = tf.float32) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, dtype), trainable=False)

        self.variables = dict(variables)
        self.learning_rate, self.gradient_norm = learning_rate, gradient_norm
        self._slots = {
            name: {
                "mean": zeros(variable.shape),
                "square": zeros(variable.shape),
                "steps": zeros(variable.shape[:1], tf.int64),
            }
            for name, variable in variables.items()
        }
        self.skipped = zeros([], tf.int64)
        self.skipped_in_a_row = zeros([], tf.int64)

    @property
    def state(self) -> dict[str, tf.Variable]:
        slots = {
            f"{name}/{slot}": variable
            for name, named in self._slots.items()
            for slot, variable in named.items()
        }
        return {**slots, "skipped": self.skipped, "skipped_in_a_row": self.skipped_in_a_row}

    def apply(self, loss: tf.Tensor, gradients: Mapping[str, Gradient | None]) -> tf.Tensor:
        """Takes a step, and returns the gradients' norm before clipping."""
        merged = {name: _merged(value) for name, value in gradients.items() if value is not None}
        norm = tf.linalg.global_norm(list(merged.values()))
        finite = tf.math.is_finite(loss) & tf.math.is_finite(norm)

        def update() -> None:
            scale = self.gradient_norm / tf.maximum(norm, self.gradient_norm)
            for name, gradient in merged.items():
                self._update(name, gradient, scale)

        tf.cond(finite, update, lambda: None)
        missed = tf.cast(~finite, tf.int64)
        self.skipped.assign_add(missed)
        self.skipped_in_a_row.assign(missed * (self.skipped_in_a_row + 1))
        return norm

    def _update(self, name: str, gradient: Gradient, scale: tf.Tensor) -> None:
        rows = gradient.indices if isinstance(gradient, tf.IndexedSlices) else None
        values = gradient if rows is None else gradient.values

        def read(variable: tf.Variable) -> tf.Tensor:
            return variable.read_value() if rows is None else tf.gather(variable, rows)

        def write(variable: tf.Variable, new: tf.Tensor) -> tf.Tensor:
            if rows is None:
                variable.assign(new)
            else:
                variable.scatter_update(tf.IndexedSlices(new, rows))
            return new

        variable, slots = self.variables[name], self._slots[name]
        mean = _BETA_1 * read(slots["mean"]) + ((1 - _BETA_1) * scale) * values
        square = _BETA_2 * read(slots["square"]) + ((1 - _BETA_2) * scale**2) * tf.square(values)
        steps = tf.cast(write(slots["steps"], read(slots["steps"]) + 1), tf.float32)
        rate = self.learning_rate * tf.sqrt(1 - _BETA_2**steps) / (1 - _BETA_1**steps)
        rate = tf.reshape(rate, [-1] + [1] * (variable.shape.rank - 1))
        change = (
            rate * write(slots["mean"], mean) / (tf.sqrt(write(slots["square"], square)) + _EPSILON)
        )
        write(variable, read(variable) - change)


def _merged(gradient: Gradient) -> Gradient:
    """Sums the slices that belong to the same row."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, positions = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))
    return tf.IndexedSlices(values, rows)
