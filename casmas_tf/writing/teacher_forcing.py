"""Runs the decoder over sequences that are given. XLA compiles it once for each shape."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.chunks import Form
from casmas_tf.cells.decoders import SearchedWeights
from casmas_tf.cells.equation_node import CellShape, projected_input
from casmas_tf.cells.equations import Equations
from casmas_tf.cells.gradients import custom_gradient
from casmas_tf.cells.products import times
from casmas_tf.cells.wiring import CellWeights, Wiring, record_widths
from casmas_tf.cells.xla_loops import at_step, compiled, scan
from casmas_tf.writing.attention import Attention, Encoded, Reader


def unroll_words(
    reader: Reader, encoded: Encoded, vectors: tf.Tensor, lengths: tf.Tensor
) -> list[tf.Tensor]:
    """Maps each previous word's vector to the output and context, all [steps, rows, size].

    The results past each row's length must not be used.

    A reference cell is differentiated automatically. What its loop keeps for the
    backward pass cannot leave XLA, so that pass repeats the forward one.
    """
    if isinstance(reader.cell.weights, SearchedWeights):
        return _unroll_searched(reader, encoded, vectors, lengths)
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
    steps = tf.shape(vectors)[0]

    def step(index: tf.Tensor, state: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        *read, _, state = reader(encoded, words.read(index), state)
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
    word_queries: tf.Tensor
    context_kernel: tf.Tensor | None
    cell: CellWeights
    longest: tf.Tensor
    form: Form

    def attend(self, state: tf.Tensor, word_query: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the context, and what it adds to the cell's `projected_input`."""
        context, _ = self.attention(self.encoded, state, word_query)
        return context, _projected(self.cell.shape, context, self.context_kernel, is_first=False)


def _projected(
    shape: CellShape, part: tf.Tensor, kernel: tf.Tensor | None, *, is_first: bool
) -> tf.Tensor:
    """Returns the `projected_input`, without a bias, of the first or the last part of an input."""
    products = None if kernel is None else times(part, kernel)
    if not shape.equations:
        return products
    equations, rest = Equations.parse(shape.equations), shape.input_size - part.shape[1]
    no_bias = tf.zeros([sum(equations.widths(equations.layers, shape.input_size, shape.units))])
    inputs = tf.pad(part, [[0, 0], [0, rest] if is_first else [rest, 0]])
    return projected_input(shape, inputs, products, no_bias)


def _unroll_searched(
    reader: Reader, encoded: Encoded, vectors: tf.Tensor, lengths: tf.Tensor
) -> list[tf.Tensor]:
    """The backward pass of a searched cell is written out.

    As in `fast_unroll`, the forward pass keeps each node's values, and each kernel's gradient is
    one large product. That product covers only the real words.
    """
    (input_kernel, bias, cell), steps = reader.cell.weights, tf.shape(vectors)[0]
    word_kernel, context_kernels = None, list[tf.Tensor]()
    if input_kernel is not None:  # It is None if the cell gates its input before any product.
        word_kernel, *context_kernels = tf.split(input_kernel, [vectors.shape[2], -1])
    real = tf.where(tf.transpose(tf.sequence_mask(lengths, steps)))
    words = tf.gather_nd(vectors, real)

    def by_step(values: tf.Tensor) -> tf.Tensor:
        shape = tf.cast([steps, tf.size(lengths), values.shape[1]], tf.int64)
        scattered = tf.scatter_nd(real, values, shape)
        return tf.ensure_shape(scattered, [*vectors.shape[:2], values.shape[1]])

    projected = _projected(cell.shape, words, word_kernel, is_first=True)
    projected += tf.pad(bias, [[0, projected.shape[1] - bias.shape[0]]])

    @custom_gradient
    def unroll(*arguments: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        projected, word_queries, *read = map(tf.stop_gradient, arguments)
        query_kernel, vector, keys, values, *kernels = read
        loop = _Loop(
            Attention(query_kernel, vector),
            Encoded(keys, values, encoded.real),
            word_queries,
            kernels[0] if context_kernels else None,
            cell._replace(kernels=kernels[len(context_kernels) :]),
            tf.reduce_max(lengths),
            Form.for_width(cell.shape.units),
        )
        outputs, contexts, states, *records = _searched_forward(projected, loop)

        def gradients(*upstream: tf.Tensor) -> list[tf.Tensor]:
            to_read, (to_queries, *to_products) = _searched_backward(
                [*map(tf.convert_to_tensor, upstream)], states, records, loop
            )
            of_context = [(contexts, to_products[0][..., : k.shape[1]]) for k in context_kernels]
            to_kernels = []
            for factors in [*of_context, *Wiring(loop.cell).factors(records, to_products)]:
                narrow = (tf.cast(tf.gather_nd(one, real), kernels[0].dtype) for one in factors)
                to_kernels.append(tf.matmul(*narrow, transpose_a=True))
            return [to_products[0], to_queries, *to_read, *to_kernels]

        return [outputs, contexts], gradients

    stacks = map(by_step, (projected, reader.word_query(words)))
    return unroll(*stacks, *reader.attention, *encoded[:2], *context_kernels, *cell.kernels)


@compiled
def _searched_forward(projected: tf.Tensor, loop: _Loop) -> list[tf.Tensor]:
    """Returns the outputs, the contexts, the states that chose those, and the steps' records."""
    wiring, shape = Wiring(loop.cell, keep=loop.form.keep), loop.cell.shape

    def step(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        asking = state[:, : shape.units]
        context, added = loop.attend(asking, at_step(index, loop.word_queries))
        output, state, record = wiring.step(
            loop.form.keep(at_step(index, projected) + added), state
        )
        return state, [output, context, asking, *record]

    size, rows, _ = tf.unstack(tf.shape(projected))
    steps, count = loop.form.trips(loop.longest, size), 3 + len(record_widths(loop.cell))
    return scan(step, tf.zeros([rows, shape.state_size]), steps, results=count, size=size)[1]


@compiled
def _searched_backward(
    upstream: list[tf.Tensor], states: tf.Tensor, records: list[tf.Tensor], loop: _Loop
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Returns the gradients of the attention's weights, keys and values, and then the steps'.

    Those are the gradients of the word queries and of each node's products.
    """
    read, shape = [*loop.attention, loop.encoded.keys, loop.encoded.values], loop.cell.shape

    def step(index: tf.Tensor, carried: Any) -> tuple[Any, list[tf.Tensor]]:
        (to_state, to_read), (to_output, to_context) = carried, at_step(index, upstream)
        # In here, XLA folds each transpose into its product.
        wiring = Wiring(loop.cell.transposed(), keep=loop.form.keep)
        to_state, to_products = wiring.step_back(to_output, to_state, at_step(index, records))
        with tf.GradientTape() as tape:
            tape.watch([*(asking := at_step(index, [states, loop.word_queries])), *read])
            attended = loop.attend(*asking)
        through_query, to_query, *added = tape.gradient(
            list(attended), [*asking, *read], [to_context, to_products[0]]
        )
        to_state += tf.pad(through_query, [[0, 0], [0, shape.state_size - shape.units]])
        return (to_state, list(map(tf.add, to_read, added))), [to_query, *to_products]

    size, rows, _ = tf.unstack(tf.shape(states))
    zeros = tf.zeros([rows, shape.state_size]), [*map(tf.zeros_like, read)]
    steps, count = loop.form.trips(loop.longest, size), 1 + loop.cell.architecture.shape[0]
    (_, to_read), by_step = scan(step, zeros, steps, results=count, size=size, reverse=True)
    return to_read, by_step
