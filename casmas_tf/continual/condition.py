"""What the conditions have in common: they work in our loop, and in a user's `model.fit`."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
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
    the callback is a regularizer or a constraint on its weights, but only while a batch runs. Keras
    tells no callback when `fit` is interrupted, and this way nothing is left on the model then.
    """

    def __init__(self, weights: Iterable[Weight]) -> None:
        super().__init__()
        self.weights = list(weights)
        self._kind, self._hooks = "", list[Hook]()
        self._functions: dict[str, Callable[[Any], Any]] = {}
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
        own = {id(weight) for weight in self.model.weights}
        for weight in self.weights:
            if id(weight) not in own:
                raise UserError(
                    f"{type(self).__name__} was given {weight.name}, which is not one of the "
                    "weights of the model that is being fitted."
                )
        self._kind, self._hooks, self._functions = kind, list(hooks), {}
        self.model.make_train_function(force=True)
        self.model.make_test_function(force=True)

    def detach(self, kind: str) -> None:
        """Takes back the regularizers or the constraints that `attach` has given."""
        if self._hooks and kind == self._kind:
            self._hooks, self._functions = [], {}

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._lend("train_function")

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._lend("test_function")

    def _lend(self, name: str) -> None:
        """Gives the model, for one batch, a step function that is traced with the hooks on."""
        if not self._hooks:
            return
        if name not in self._functions:
            model, inner = self.model, getattr(self.model, name)
            getattr(model, f"make_{name}")(force=True)
            plain = getattr(model, name)

            def step(iterator: Any) -> Any:
                try:
                    with self._hooked():
                        return inner(iterator)
                finally:
                    setattr(model, name, plain)

            self._functions[name] = step
        setattr(self.model, name, self._functions[name])

    @contextlib.contextmanager
    def _hooked(self) -> Iterator[None]:
        combined = {"regularizer": _Regularizers, "constraint": _Constraints}[self._kind]
        with contextlib.ExitStack() as stack:
            for weight, hook in zip(self.weights, self._hooks, strict=True):
                original = getattr(weight, self._kind)
                stack.callback(setattr, weight, self._kind, original)
                setattr(weight, self._kind, combined(original, hook))
            yield


def checked_strength(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise UserError(f"{name} must be a number of at least 0, such as 0.001, but is {value!r}.")
    return float(value)


class _Stack:
    def __init__(self, *hooks: Hook | None) -> None:
        self.hooks = [hook for hook in hooks if hook is not None]


class _Regularizers(_Stack, keras.regularizers.Regularizer):
    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        return sum(hook(tf.convert_to_tensor(values)) for hook in self.hooks)


class _Constraints(_Stack, keras.constraints.Constraint):
    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        for hook in self.hooks:
            values = hook(tf.convert_to_tensor(values))
        return values
