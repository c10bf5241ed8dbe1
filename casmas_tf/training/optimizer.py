"""Adam for shared weights. It updates only the weights that a step has used."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from casmas_tf.tracing import traced_once
from casmas_tf.training.updates import StepCondition, Update

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class _Pace(NamedTuple):
    """The factor that clips the gradients, and Adam's decays, which are 1 unless a step `moves`."""

    scale: tf.Tensor
    moves: tf.Tensor
    beta_1: tf.Tensor
    beta_2: tf.Tensor

    @classmethod
    def of(cls, scale: tf.Tensor, moves: tf.Tensor) -> "_Pace":
        return cls(scale, moves, tf.where(moves, _BETA_1, 1.0), tf.where(moves, _BETA_2, 1.0))


class SparseAdam:
    """Adam with a step count for each row, that is, each slice along a variable's first axis.

    Where a gradient is a `tf.IndexedSlices`, the other rows keep their values, moments and counts:
    momentum never drags along an edge that was not sampled, or a word that was not in the batch.
    Gradients are clipped to a global norm. A step with a non-finite loss or gradient changes
    nothing, and is counted. The order is: the conditions' penalties and masks, the finite check,
    clipping, the update, the conditions' projections.

    Args:
        plain_rates: The variables named here get plain gradient descent at these rates instead.
            Adam moves a rare word's vector as far as a common word's, which can overfit.
    """

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        *,
        learning_rate: float,
        gradient_norm: float,
        conditions: Sequence[StepCondition] = (),
        rate_scales: Mapping[str, float] = MappingProxyType({}),
        plain_rates: Mapping[str, float] = MappingProxyType({}),
    ) -> None:
        def zeros(shape: tf.TensorShape, dtype: tf.DType = tf.float32) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, dtype), trainable=False)

        self.variables, self._conditions = dict(variables), conditions
        self.learning_rate, self.gradient_norm = learning_rate, gradient_norm
        self._rates = {name: learning_rate * rate_scales.get(name, 1.0) for name in variables}
        self._slots = {
            name: {
                "mean": zeros(variable.shape),
                "square": zeros(variable.shape),
                "steps": zeros(variable.shape[:1], tf.int64),
            }
            for name, variable in variables.items()
            if name not in plain_rates
        }
        self._plain_rates = plain_rates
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

    def mean_squares(self, variable: tf.Variable) -> tf.Variable:
        """Returns the moving average of a variable's squared gradient."""
        name = next(name for name, own in self.variables.items() if own is variable)
        return self._slots[name]["square"]

    def apply(
        self,
        loss: tf.Tensor,
        gradients: Mapping[str, Gradient | None],
        thawed: Mapping[str, tf.Tensor] | None = None,
        rate_factor: tf.Tensor | float = 1.0,
    ) -> dict[str, tf.Tensor]:
        """Takes a step. Returns the conditions' logs, and the gradients' norm before clipping.

        Args:
            thawed: For some of Adam's variables, whether they take part in this step.
            rate_factor: What a schedule multiplies Adam's learning rates by.
        """
        updates = {name: Update.of(value) for name, value in gradients.items() if value is not None}
        by_variable = {self.variables[name].ref(): update for name, update in updates.items()}
        logs = {}
        for condition in self._conditions:
            logs.update(condition.adjust(by_variable))
        norm = tf.linalg.global_norm([update.gradient for update in updates.values()])
        finite = tf.math.is_finite(loss) & tf.math.is_finite(norm)

        # A skipped step is one that moves nothing. A branch would make a GPU wait for the host.
        scale = tf.where(finite, self.gradient_norm / tf.maximum(norm, self.gradient_norm), 0.0)
        pace = _Pace.of(scale, finite)
        for name, update in updates.items():
            if name in self._plain_rates:
                change = tf.math.multiply_no_nan(update.gradient, scale * self._plain_rates[name])
                update.write(self.variables[name], update.read(self.variables[name]) - change)
            else:
                own = _Pace.of(scale, finite & thawed[name]) if thawed and name in thawed else pace
                update.step_size = _adam(
                    self.variables[name],
                    self._slots[name],
                    update.rows,
                    update.gradient,
                    tf.convert_to_tensor(self._rates[name] * rate_factor, tf.float32),
                    own,
                    with_step_size=bool(self._conditions),
                )

        def project() -> None:
            for condition in self._conditions:
                condition.project(by_variable)

        if self._conditions:
            tf.cond(finite, project, lambda: None)
        for condition in self._conditions:
            condition.observe(loss)
        missed = tf.cast(~finite, tf.int64)
        self.skipped.assign_add(missed)
        self.skipped_in_a_row.assign(missed * (self.skipped_in_a_row + 1))
        return {**logs, "gradient_norm": norm}


@traced_once
def _adam(
    variable: tf.Variable,
    slots: Mapping[str, tf.Variable],
    rows: tf.Tensor | None,
    gradient: tf.Tensor,
    learning_rate: tf.Tensor,
    pace: _Pace,
    *,
    with_step_size: bool,
) -> tf.Tensor | None:
    """Updates some rows of a variable, or all of them. Returns the `Update.step_size`."""
    update, (scale, moves, beta_1, beta_2) = Update(rows, gradient), pace
    read, write = update.read, update.write
    gradient = tf.math.multiply_no_nan(gradient, scale)
    learning_rate = tf.where(moves, learning_rate, 0.0)
    steps = write(slots["steps"], read(slots["steps"]) + tf.cast(moves, tf.int64))
    # Unless there are `rows`, all rows have one count.
    steps = tf.reduce_max(steps) if rows is None else steps
    steps = tf.cast(tf.maximum(steps, 1), tf.float32)
    steps = steps if rows is None else tf.reshape(steps, [-1] + [1] * (variable.shape.rank - 1))
    first_power, second_power = _BETA_1**steps, _BETA_2**steps
    if rows is None:  # This op needs no temporary copies.
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=slots["mean"].handle,
            v=slots["square"].handle,
            beta1_power=first_power,
            beta2_power=second_power,
            lr=learning_rate,
            beta1=beta_1,
            beta2=beta_2,
            epsilon=_EPSILON,
            grad=gradient,
        )
        if not with_step_size:
            return None
        square = slots["square"]
    else:
        square = beta_2 * read(slots["square"]) + (1 - beta_2) * tf.square(gradient)
    step_size = learning_rate * tf.sqrt(1 - second_power) / (tf.sqrt(square) + _EPSILON)
    if rows is not None:
        write(slots["square"], square)
        mean = write(slots["mean"], beta_1 * read(slots["mean"]) + (1 - beta_1) * gradient)
        write(variable, read(variable) - step_size / (1 - first_power) * mean)
    return scale * step_size
