"""Runs the decoder over captions that are given, compiled by XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from casmas_tf.cells.chunks import Form
from casmas_tf.cells.decoders import SearchedWeights
from casmas_tf.cells.gradients import custom_gradient
from casmas_tf.cells.xla_loops import compiled
from casmas_tf.kinds.captions.model.attention import Encoded, Reader
from casmas_tf.kinds.captions.model.searched_decoder import unroll_searched


def unroll_captions(
    reader: Reader, encoded: Encoded, vectors: tf.Tensor, lengths: tf.Tensor
) -> list[tf.Tensor]:
    """Maps each previous word's vector to the output and context, all [steps, captions, size].

    The results past each caption's length must not be used.

    A reference cell is differentiated automatically. What its loop keeps for the backward pass
    cannot leave XLA, so that pass repeats the forward one.
    """
    if isinstance(reader.cell.weights, SearchedWeights):
        return unroll_searched(reader.attention, reader.cell.weights, encoded, vectors, lengths)
    arguments = (reader, encoded, vectors, tf.reduce_max(lengths))

    @custom_gradient
    def read(*values: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        stopped = map(tf.stop_gradient, values)
        own = tf.nest.map_structure(lambda x: next(stopped) if _is_float(x) else x, arguments)
        return _forward(*own), lambda *upstream: _backward(
            own, [*map(tf.convert_to_tensor, upstream)]
        )

    return read(*filter(_is_float, tf.nest.flatten(arguments)))


def _is_float(value: Any) -> bool:
    return tf.is_tensor(value) and value.dtype.is_floating


def _unroll(
    reader: Reader, encoded: Encoded, vectors: tf.Tensor, longest: tf.Tensor
) -> list[tf.Tensor]:
    steps = vectors.shape[0]

    def step(index: tf.Tensor, state: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        *read, state = reader(encoded, words.read(index), state)
        return index + 1, state, [a.write(index, one) for a, one in zip(arrays, read, strict=True)]

    words = tf.TensorArray(tf.float32, steps).unstack(vectors)
    state = tf.zeros([tf.shape(vectors)[1], reader.cell.state_size])
    initial = (0, state, [tf.TensorArray(tf.float32, steps) for _ in range(2)])
    trips = Form.for_width(reader.cell.state_size).trips(longest, steps)
    loop = tf.while_loop(lambda index, *_: index < trips, step, initial, maximum_iterations=steps)
    return [array.stack() for array in loop[2]]


_forward = compiled(_unroll)


@compiled
def _backward(arguments: Sequence[Any], upstream: list[tf.Tensor]) -> list[tf.Tensor]:
    values = list(filter(_is_float, tf.nest.flatten(arguments)))
    with tf.GradientTape() as tape:
        tape.watch(values)
        results = _unroll(*arguments)
    return tape.gradient(results, values, upstream)
