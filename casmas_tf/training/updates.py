"""The update of one variable in a step, and the interface of conditions that may change it."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Protocol

import tensorflow as tf


@dataclasses.dataclass
class Update:
    """One variable's gradient in a step.

    Attributes:
        rows: The slices along the first axis that the step has read, or None for all of them.
        gradient: Of those rows.
        step_size: What Adam has multiplied each entry's gradient by. It is set with the update.
    """

    rows: tf.Tensor | None
    gradient: tf.Tensor
    step_size: tf.Tensor | None = None

    @classmethod
    def of(cls, gradient: tf.Tensor | tf.IndexedSlices) -> "Update":
        """Sums the slices that belong to the same row."""
        if not isinstance(gradient, tf.IndexedSlices):
            return cls(None, gradient)
        with tf.device("CPU:0"):  # The host has to know their number.
            rows, positions = tf.unique(gradient.indices)
        return cls(rows, tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows)))

    def read(self, values: tf.Tensor | tf.Variable) -> tf.Tensor:
        return tf.convert_to_tensor(values) if self.rows is None else tf.gather(values, self.rows)

    def write(self, variable: tf.Variable, values: tf.Tensor) -> tf.Tensor:
        if self.rows is None:
            variable.assign(values)
        else:
            variable.scatter_update(tf.IndexedSlices(values, self.rows))
        return values


Updates = Mapping[Hashable, Update]
"""Under each variable's `ref()`."""


class StepCondition(Protocol):
    """Acts on every step, inside the graph."""

    def adjust(self, updates: Updates) -> dict[str, tf.Tensor]:
        """Changes gradients before they are checked and clipped. Returns values to log."""

    def project(self, updates: Updates) -> None:
        """Changes variables after they have been updated."""

    def observe(self, loss: tf.Tensor) -> None:
        """Receives the loss at the end of every step, even of a step that was skipped."""
