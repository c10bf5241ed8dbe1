"""Adam for shared weights: it moves only what the step has read."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from casmas_tf.training.updates import StepCondition, Update

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class SparseAdam:
    """Adam with a step count for each row, that is, each slice along a variable's first axis.

    Where a gradient is a `tf.IndexedSlices`, the other rows keep their values, moments and counts:
    momentum never drags along an edge that was not sampled, or a word that was not in the batch.
    Gradients are clipped to a global norm. A step with a non-finite loss or gradient changes
    nothing, and is counted. The order is: the conditions' penalties and masks, the finite check,
    clipping, the update, the conditions' projections.
    """

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        *,
        learning_rate: float,
        gradient_norm: float,
        conditions: Sequence[StepCondition] = (),
    ) -> None:
        def zeros(shape: tf.TensorShape, dtype: tf.DType = tf.float32) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, dtype), trainable=False)

        self.variables, self._conditions = dict(variables), conditions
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

    def apply(
        self, loss: tf.Tensor, gradients: Mapping[str, Gradient | None]
    ) -> dict[str, tf.Tensor]:
        """Takes a step. Returns the conditions' logs, and the gradients' norm before clipping."""
        updates = {name: Update.of(value) for name, value in gradients.items() if value is not None}
        by_variable = {self.variables[name].ref(): update for name, update in updates.items()}
        logs = {}
        for condition in self._conditions:
            logs.update(condition.adjust(by_variable))
        norm = tf.linalg.global_norm([update.gradient for update in updates.values()])
        finite = tf.math.is_finite(loss) & tf.math.is_finite(norm)

        def step() -> None:
            scale = self.gradient_norm / tf.maximum(norm, self.gradient_norm)
            for name, update in updates.items():
                self._update(name, update, scale)
            for condition in self._conditions:
                condition.project(by_variable)

        tf.cond(finite, step, lambda: None)
        missed = tf.cast(~finite, tf.int64)
        self.skipped.assign_add(missed)
        self.skipped_in_a_row.assign(missed * (self.skipped_in_a_row + 1))
        return {**logs, "gradient_norm": norm}

    def _update(self, name: str, update: Update, scale: tf.Tensor) -> None:
        variable, slots = self.variables[name], self._slots[name]
        read, write, values = update.read, update.write, update.gradient
        steps = tf.cast(write(slots["steps"], read(slots["steps"]) + 1), tf.float32)
        steps = tf.reshape(steps, [-1] + [1] * (variable.shape.rank - 1))
        rate = self.learning_rate * tf.sqrt(1 - _BETA_2**steps)
        if update.rows is None:
            rest = slots["mean"], slots["square"], scale * values, tf.reduce_max(steps)
            tf.distribute.get_strategy().extended.update(variable, self._move_in_place, rest)
        else:
            mean = _BETA_1 * read(slots["mean"]) + ((1 - _BETA_1) * scale) * values
            square = _BETA_2 * read(slots["square"]) + ((1 - _BETA_2) * scale**2) * values * values
            size = tf.sqrt(write(slots["square"], square)) + _EPSILON
            change = rate / (1 - _BETA_1**steps) * write(slots["mean"], mean) / size
            write(variable, read(variable) - change)
        update.step_size = scale * rate / (tf.sqrt(read(slots["square"])) + _EPSILON)

    def _move_in_place(
        self,
        variable: tf.Variable,
        mean: tf.Variable,
        square: tf.Variable,
        gradient: tf.Tensor,
        steps: tf.Tensor,
    ) -> None:
        """The same for a whole variable, whose rows have one count, without temporary copies."""
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=mean.handle,
            v=square.handle,
            beta1_power=_BETA_1**steps,
            beta2_power=_BETA_2**steps,
            lr=self.learning_rate,
            beta1=_BETA_1,
            beta2=_BETA_2,
            epsilon=_EPSILON,
            grad=gradient,
        )
