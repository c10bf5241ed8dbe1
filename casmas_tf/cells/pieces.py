"""Works through many rows inside a graph, with the memory that a few of them need."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def in_pieces(compute: Callable[[slice], Any], rows: tf.Tensor, at_once: int, empty: Any) -> Any:
    """Calls `compute` with one slice of the `rows` after another, and concatenates its results.

    Args:
        empty: The result for no rows: a tensor, or a structure of them.
    """

    def turn(first: tf.Tensor, earlier: Any) -> tuple[tf.Tensor, Any]:
        end = first + at_once
        piece = compute(slice(first, end))
        return end, tf.nest.map_structure(lambda *two: tf.concat(two, 0), earlier, piece)

    shapes = tf.nest.map_structure(lambda part: tf.TensorShape([None, *part.shape[1:]]), empty)
    return tf.while_loop(
        lambda first, _: first < rows,
        turn,
        (tf.constant(0), empty),
        shape_invariants=(tf.TensorShape([]), shapes),
        parallel_iterations=1,
    )[1]
