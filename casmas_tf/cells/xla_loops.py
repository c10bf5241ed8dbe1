"""What the loops inside XLA programs, and those that call them, have in common."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

compiled = functools.partial(tf.function, jit_compile=True, autograph=False)

Body = Callable[[tf.Tensor, Any], tuple[Any, Sequence[tf.Tensor]]]
"""Maps a step's index and what the loop carries to what it carries on, and to further results."""


def scan(
    body: Body,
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
    arrays = [tf.TensorArray(tf.float32, size) for _ in range(results)]
    carried, arrays = collect(body, carried, steps, arrays, tf.TensorArray.write, reverse=reverse)
    return carried, [array.stack() for array in arrays]


def collect(
    body: Body,
    carried: Any,
    steps: tf.Tensor | int,
    stores: list[Any],
    write: Callable[[Any, tf.Tensor, tf.Tensor], Any],
    *,
    reverse: bool,
) -> tuple[Any, list[Any]]:
    """Like `scan`. Each result goes into one of the `stores`, by `write(store, index, result)`."""

    def iterate(done: tf.Tensor, carried: Any, stores: list[Any]) -> tuple[Any, ...]:
        index = steps - 1 - done if reverse else done
        result, values = body(index, carried)
        # If the lengths are constants, the first state has a static shape, which must be kept.
        carried = tf.nest.map_structure(lambda a, b: tf.ensure_shape(a, b.shape), result, carried)
        written = [write(store, index, value) for store, value in zip(stores, values, strict=True)]
        return done + 1, carried, written

    return tf.while_loop(lambda done, *_: done < steps, iterate, (0, carried, stores))[1:]


def at_step(index: tf.Tensor, stacks: Any) -> Any:
    """Returns one time step of each tensor. None stays None.

    With `tensor[index]`, XLA would compile again for each number of steps.
    """
    return tf.nest.map_structure(lambda one: None if one is None else tf.gather(one, index), stacks)


def barrier(values: tf.Tensor) -> tf.Tensor:
    """Makes XLA compute these values once, and not again inside each loop that reads them."""
    return xla.optimization_barrier(values)[0]
