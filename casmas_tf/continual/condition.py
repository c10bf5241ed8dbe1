"""What the conditions have in common: they work in our loop, and in a user's `model.fit`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import keras
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.training.updates import Updates

Weight = Any
"""A `keras.Variable` or a `tf.Variable`."""
Hook = Callable[[tf.Tensor], tf.Tensor]


class Condition(keras.callbacks.Callback):
    """A callback that constrains one training.

    casmas's optimizer calls `adjust`, `project` and `observe` inside the graph. Under `model.fit`,
    the callback attaches itself to its weights as a regularizer or a constraint, and detaches
    itself when training ends.
    """

    def __init__(self, weights: Iterable[Weight]) -> None:
        super().__init__()
        self.weights = list(weights)
        if not self.weights:
            raise UserError(
                f"{type(self).__name__} was given no weights. Build the model first, then pass "
                "a list such as layer.trainable_weights."
            )
        self.variables = [
            weight.value if isinstance(weight, keras.Variable) else weight
            for weight in self.weights
        ]

    @property
    def state(self) -> dict[str, tf.Variable]:
        """The variables that a checkpoint must hold.

        Copies of the initial weights are not among them, because a resumed run takes those again
        before it restores the checkpoint.
        """
        return {}

    def adjust(self, updates: Updates) -> dict[str, tf.Tensor]:
        return {}

    def project(self, updates: Updates) -> None:
        pass

    def observe(self, loss: tf.Tensor) -> None:
        pass

    @property
    def in_fit(self) -> bool:
        return isinstance(self.model, keras.Model)

    def attach(self, kind: str, hooks: Iterable[Hook]) -> None:
        """Gives each weight a "regularizer" or a "constraint", in addition to any that it has."""
        stack_type = {"regularizer": _Regularizers, "constraint": _Constraints}[kind]
        own = {id(weight) for weight in self.model.weights}
        for weight, hook in zip(self.weights, hooks, strict=True):
            if id(weight) not in own:
                raise UserError(
                    f"{type(self).__name__} was given {weight.name}, which is not one of the "
                    "weights of the model that is being fitted."
                )
            if not isinstance(getattr(weight, kind), _Stack):
                setattr(weight, kind, stack_type(getattr(weight, kind)))
            getattr(weight, kind).hooks[id(self)] = hook
        self._trace_again()

    def detach(self, kind: str) -> None:
        for weight in self.weights:
            stack = getattr(weight, kind)
            if isinstance(stack, _Stack):
                stack.hooks.pop(id(self), None)
                if not stack.hooks:
                    setattr(weight, kind, stack.original)
        self._trace_again()

    def _trace_again(self) -> None:
        self.model.make_train_function(force=True)
        self.model.make_test_function(force=True)


def checked_strength(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise UserError(f"{name} must be a number of at least 0, such as 0.001, but is {value!r}.")
    return float(value)


class _Stack:
    def __init__(self, original: Hook | None) -> None:
        self.original = original
        self.hooks: dict[int, Hook] = {}

    def all_hooks(self) -> list[Hook]:
        return [hook for hook in (self.original, *self.hooks.values()) if hook is not None]


class _Regularizers(_Stack, keras.regularizers.Regularizer):
    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        return sum(hook(tf.convert_to_tensor(values)) for hook in self.all_hooks())


class _Constraints(_Stack, keras.constraints.Constraint):
    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        for hook in self.all_hooks():
            values = hook(tf.convert_to_tensor(values))
        return values
