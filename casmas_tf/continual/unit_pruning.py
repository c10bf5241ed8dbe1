"""Learns how many units a task needs."""

import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.continual.condition import Condition, Weight, checked_strength
from casmas_tf.errors import UserError
from casmas_tf.training.updates import Update, Updates

SHARE = 0.5
# By these steps a model has learned how frequent each answer is, which takes no unit.
_REFERENCE_STEPS = range(10, 30)
_LOSS_DECAY = 0.95


class _LossFall:
    """How far a moving average of the loss lies below the loss of the first steps."""

    def __init__(self) -> None:
        self.state = tf.Variable(tf.zeros([3], tf.float64), trainable=False)

    @property
    def value(self) -> tf.Tensor:
        _, reference, recent = tf.unstack(self.state)
        return tf.maximum(reference - recent, 0.0)

    def add(self, loss: tf.Tensor | float) -> None:
        loss = tf.cast(loss, tf.float64)
        steps, reference, recent = tf.unstack(self.state)
        later = steps >= _REFERENCE_STEPS.stop
        counted = (steps >= _REFERENCE_STEPS.start) & ~later
        reference = tf.where(counted, reference + loss / len(_REFERENCE_STEPS), reference)
        recent = tf.where(later, _LOSS_DECAY * recent + (1 - _LOSS_DECAY) * loss, reference)
        self.state.assign(
            tf.where(tf.math.is_finite(loss), [steps + 1, reference, recent], self.state)
        )


class UnitPruning(Condition):
    """Sets the outgoing weights of unhelpful units to exactly zero, during training.

    A unit's group w is its outgoing rows in all `consumers`. After each update, a proximal step
    on `c * log |w|` shrinks it. With a the step size that Adam has for each entry:

        w = 0                         if |w| * |w / a| < c
        w = w / (1 + c * a / |w|^2)   otherwise

    A plain norm would shrink all groups alike. The logarithm presses hardest on the smallest, and
    leaves the useful ones nearly alone. A group that has reached zero stays there.

    c is `cost` times how far the training loss has fallen since its first steps. A fixed c would
    empty a model that has not yet begun to learn. This one is zero then, eases when pruning does
    harm, and does not depend on the scale of the loss.

    Args:
        consumers: Every kernel that reads the units along its first axis, or pairs of a kernel
            and that axis. The axis may hold several runs of the units, as after `Bidirectional`.
        units: The number of units.
        protected: The number of leading units that are never pruned. If it is 0, the strongest
            unit is never pruned.
        share: The share of the training that prunes. The rest fine-tunes the remaining units.
    """

    def __init__(
        self,
        consumers: Iterable[Weight | tuple[Weight, int]],
        units: int,
        cost: float = 0.005,
        *,
        protected: int = 0,
        share: float = SHARE,
    ) -> None:
        pairs = [entry if isinstance(entry, tuple) else (entry, 0) for entry in consumers]
        super().__init__(weight for weight, _ in pairs)
        for weight, axis in pairs:
            if units < 1 or weight.shape[axis] % units:
                raise UserError(
                    f"Axis {axis} of {weight.name} has {weight.shape[axis]} entries, which is not "
                    f"a multiple of units={units}. Give only kernels that read the units."
                )
        self._axes = [axis % len(weight.shape) for weight, axis in pairs]
        self.units, self.protected, self.share = units, protected, share
        self.cost = checked_strength("cost", cost)
        self._alive = tf.Variable(tf.ones([units], tf.bool), trainable=False)
        self._steps_left = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._fall = _LossFall()
        self._epoch, self._epoch_loss = 0, 0.0
        self._after_keras_step: Any = None

    @property
    def survivors(self) -> np.ndarray:
        """The indices of the units that have not been pruned, including the protected ones."""
        return np.flatnonzero(self._alive.numpy())

    @property
    def state(self) -> dict[str, tf.Variable]:
        return {"alive": self._alive, "losses": self._fall.state}

    def project(self, updates: Updates) -> None:
        parts = [
            (variable, axis, update, update.read(variable))
            for variable, axis in zip(self.variables, self._axes, strict=True)
            if (update := updates.get(variable.ref()))
        ]
        size = sum(self._group_sums(tf.square(values), axis) for _, axis, _, values in parts)
        pull = sum(
            self._group_sums(tf.square(tf.math.divide_no_nan(values, update.step_size)), axis)
            for _, axis, update, values in parts
        )
        unit = tf.range(self.units)
        largest = tf.argmax(tf.where(self._alive, size, -1.0), output_type=tf.int32)
        safe = unit < self.protected if self.protected else tf.equal(unit, largest)
        shrinks = (unit >= self.protected) & (self._steps_left > 0)
        cost = tf.where(shrinks, tf.cast(self.cost * self._fall.value, tf.float32), 0.0)
        alive = self._alive & (safe | (size * pull >= cost**2))
        self._alive.assign(alive)
        pressure = tf.math.divide_no_nan(cost, size)
        for variable, axis, update, values in parts:
            shrunk = values / (1 + self._spread(pressure, variable, axis) * update.step_size)
            update.write(variable, tf.where(self._spread(alive, variable, axis), shrunk, 0.0))

    def observe(self, loss: tf.Tensor) -> None:
        self._fall.add(loss)
        self._steps_left.assign_sub(1)

    def on_train_begin(self, logs: Any = None) -> None:
        self._alive.assign(tf.ones_like(self._alive))
        self._fall.state.assign(tf.zeros_like(self._fall.state))
        if not self.params.get("steps"):
            raise UserError("UnitPruning needs to know an epoch's length. Give steps_per_epoch.")
        if self.in_fit:
            if not isinstance(self._adam, keras.optimizers.Adam):
                raise UserError(
                    "UnitPruning scales its step by Adam's. Compile the model with Adam or AdamW, "
                    f"not {type(self._adam).__name__}."
                )
            self._after_keras_step = tf.function(
                lambda: self.project(self._keras_updates()), autograph=False
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        steps = self.params["steps"]
        pruning_steps = math.ceil(self.share * self.params["epochs"] * steps)
        self._steps_left.assign(pruning_steps - self._epoch * steps - batch)

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        if self.in_fit:
            if int(self._adam.iterations):  # Loss scaling may skip the first steps.
                # A Keras constraint sees one weight, but a group spans several.
                self._after_keras_step()
            mean = float(logs["loss"])  # Keras logs the mean of the epoch so far.
            self._fall.add((batch + 1) * mean - batch * self._epoch_loss)
            self._epoch_loss = mean

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        logs["units"] = len(self.survivors)

    @property
    def _adam(self) -> Any:
        """The model's optimizer. Under mixed_float16, Keras wraps it in a LossScaleOptimizer."""
        return getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)

    def _keras_updates(self) -> Updates:
        adam = self._adam
        steps = tf.cast(adam.iterations, tf.float32)
        rate = adam.learning_rate * tf.sqrt(1 - adam.beta_2**steps)
        updates = {}
        for weight, variable in zip(self.weights, self.variables, strict=True):
            # Keras has no public way from a weight to its moments.
            square = adam._velocities[adam._get_variable_index(weight)]
            step_size = rate / (tf.sqrt(square) + adam.epsilon)
            updates[variable.ref()] = Update(None, tf.zeros([]), step_size)
        return updates

    def _group_sums(self, values: tf.Tensor, axis: int) -> tf.Tensor:
        others = [other for other in range(values.shape.rank) if other != axis]
        return tf.reduce_sum(tf.reshape(tf.reduce_sum(values, others), [-1, self.units]), axis=0)

    def _spread(self, per_unit: tf.Tensor, variable: tf.Variable, axis: int) -> tf.Tensor:
        runs = tf.tile(per_unit, [variable.shape[axis] // self.units])
        return tf.reshape(runs, [-1] + [1] * (variable.shape.rank - 1 - axis))
