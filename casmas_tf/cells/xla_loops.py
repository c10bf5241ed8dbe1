"""What the loops inside XLA programs have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from casmas_tf.tracing import forgettable


def compiled(function: Callable[..., Any]) -> Any:
    return forgettable(tf.function(function, jit_compile=True, autograph=False))


def scan(
    body: Callable[[tf.Tensor, Any], tuple[Any, Sequence[tf.Tensor]]],
    carried: Any,
    steps: tf.Tensor | int,
    *,
    results: int,
    size: int,
    reverse: bool = False,
) -> tuple[Any, list[tf.Tensor]]:
    """Calls `body(index, carried)` for each of `steps`, and stacks each of its other `results`.

    A stack has `size` entries. Those of the steps that are not taken are zeros.
    """

    def iterate(done: tf.Tensor, carried: Any, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        index = steps - 1 - done if reverse else done
        result, values = body(index, carried)
        carried = tf.nest.map_structure(lambda a, b: tf.ensure_shape(a, b.shape), result, carried)
        written = [array.write(index, value) for array, value in zip(arrays, values, strict=True)]
        return done + 1, carried, written

    arrays = [tf.TensorArray(tf.float32, size) for _ in range(results)]
    _, carried, arrays = tf.while_loop(lambda done, *_: done < steps, iterate, (0, carried, arrays))
    return carried, [array.stack() for array in arrays]


def at_step(index: tf.Tensor, stacks: Any) -> Any:
    """Returns one time step of each tensor. None stays None.

    With `tensor[index]`, XLA would compile again for each number of steps.
    """
    return tf.nest.map_structure(lambda one: None if one is None else tf.gather(one, index), stacks)


def barrier(values: tf.Tensor) -> tf.Tensor:
    """Makes XLA compute these values once, and not again inside each loop that reads them."""
    return xla.optimization_barrier(values)[0]
