"""Runs the decoder over captions that are given, compiled by XLA."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.chunks import Form
from casmas_tf.cells.decoders import SearchedWeights
from casmas_tf.cells.gradients import custom_gradient
from casmas_tf.cells.products import times
from casmas_tf.cells.wiring import CellWeights, Wiring, record_widths
from casmas_tf.cells.xla_loops import at_step, compiled, scan
from casmas_tf.kinds.captions.model.attention import Attention, Encoded, Reader


def unroll_captions(
    reader: Reader, encoded: Encoded, vectors: tf.Tensor, lengths: tf.Tensor
) -> list[tf.Tensor]:
    """Maps each previous word's vector to the output and context, all [steps, captions, size].

    The results past each caption's length must not be used.

    A cell outside the paper's space is differentiated automatically. What its loop keeps for the
    backward pass cannot leave XLA, so that pass repeats the forward one.
    """
    weights = reader.cell.weights
    if isinstance(weights, SearchedWeights) and not weights.steps.shape.equations:
        return _unroll_searched(reader.attention, weights, encoded, vectors, lengths)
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


class _Loop(NamedTuple):
    """What both compiled loops read."""

    attention: Attention
    encoded: Encoded
    context_kernel: tf.Tensor
    cell: CellWeights
    longest: tf.Tensor
    form: Form


def _unroll_searched(
    attention: Attention,
    cell: SearchedWeights,
    encoded: Encoded,
    vectors: tf.Tensor,
    lengths: tf.Tensor,
) -> list[tf.Tensor]:
    """The backward pass of a searched cell is written out.

    As in `fast_unroll`, the forward pass keeps each node's values, and each kernel's gradient is
    one large product. That product covers only the captions' real words.
    """
    word_kernel, context_kernel = tf.split(cell.input_kernel, [vectors.shape[2], -1])
    real = tf.where(tf.transpose(tf.sequence_mask(lengths, vectors.shape[0])))
    shape = tf.cast([vectors.shape[0], tf.size(lengths), cell.bias.shape[0]], tf.int64)
    projected = tf.scatter_nd(
        real, times(tf.gather_nd(vectors, real), word_kernel) + cell.bias, shape
    )
    projected = tf.ensure_shape(projected, [*vectors.shape[:2], cell.bias.shape[0]])

    @custom_gradient
    def unroll(*arguments: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        projected, query_kernel, vector, keys, values, *kernels = map(tf.stop_gradient, arguments)
        loop = _Loop(
            Attention(query_kernel, vector),
            Encoded(keys, values, encoded.real),
            kernels[0],
            cell.steps._replace(kernels=kernels[1:]),
            tf.reduce_max(lengths),
            Form.for_width(cell.steps.shape.units),
        )
        outputs, contexts, *records = _searched_forward(projected, loop)

        def gradients(*upstream: tf.Tensor) -> list[tf.Tensor]:
            to_read, to_products = _searched_backward(
                [*map(tf.convert_to_tensor, upstream)], records, loop
            )
            of_nodes, to_kernels = Wiring(loop.cell).factors(records, to_products), []
            for factors in [(contexts, to_products[0]), *of_nodes]:
                narrow = (tf.cast(tf.gather_nd(one, real), kernels[0].dtype) for one in factors)
                to_kernels.append(tf.matmul(*narrow, transpose_a=True))
            return [to_products[0], *to_read, *to_kernels]

        return [outputs, contexts], gradients

    return unroll(
        projected, *attention, encoded.keys, encoded.values, context_kernel, *cell.steps.kernels
    )


@compiled
def _searched_forward(projected: tf.Tensor, loop: _Loop) -> list[tf.Tensor]:
    """Returns the outputs, the contexts, and the steps' records."""
    wiring = Wiring(loop.cell, keep=loop.form.keep)

    def step(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        context = loop.attention.context(loop.encoded, state)
        inputs = loop.form.keep(at_step(index, projected) + times(context, loop.context_kernel))
        output, state, record = wiring.step(inputs, state)
        return state, [output, context, *record]

    size, state = projected.shape[0], tf.zeros([tf.shape(projected)[1], loop.cell.shape.units])
    steps, count = loop.form.trips(loop.longest, size), 2 + len(record_widths(loop.cell))
    return scan(step, state, steps, results=count, size=size)[1]


@compiled
def _searched_backward(
    upstream: list[tf.Tensor], records: list[tf.Tensor], loop: _Loop
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Returns the gradients of the attention's weights, keys and values, and of the products."""
    read = [*loop.attention, loop.encoded.keys, loop.encoded.values]

    def step(index: tf.Tensor, carried: Any) -> tuple[Any, list[tf.Tensor]]:
        (to_state, to_read), (to_output, to_context) = carried, at_step(index, upstream)
        # In here, XLA folds each transpose into its product.
        wiring = Wiring(loop.cell.transposed(), keep=loop.form.keep)
        current = at_step(index, records)
        to_state, to_products = wiring.step_back(to_output, to_state, current)
        with tf.GradientTape() as tape:
            tape.watch([state := current[0], *read])  # A record begins with node 0's source.
            context = loop.attention.context(loop.encoded, state)
        to_context += times(to_products[0], tf.transpose(loop.context_kernel))
        through_query, *added = tape.gradient(context, [state, *read], to_context)
        return (to_state + through_query, list(map(tf.add, to_read, added))), to_products

    size, zeros = upstream[0].shape[0], (tf.zeros_like(upstream[0][0]), [*map(tf.zeros_like, read)])
    steps = loop.form.trips(loop.longest, size)
    (_, to_read), to_products = scan(
        step, zeros, steps, results=loop.cell.architecture.shape[0], size=size, reverse=True
    )
    return to_read, to_products
