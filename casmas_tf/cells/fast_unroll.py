"""Runs a cell over packed sequences, with XLA and a custom backward pass.

XLA compiles one chunk of time steps, and an ordinary loop calls that chunk as often as the batch
needs. The two directions of an encoder are separate loops, so they run in parallel.

The cell is an argument, so neither a new cell nor a longer batch compiles again. Each distinct word
of a batch is projected once. What is left beyond the matrix products is memory traffic: every
node's values are recorded for the backward pass, in arrays that XLA first fills with zeros.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.chunks import Form, Slots, backward_chunk, forward_chunk
from casmas_tf.cells.gradients import custom_gradient
from casmas_tf.cells.packing import CHUNK_STEPS, Layout
from casmas_tf.cells.products import narrowed
from casmas_tf.cells.wiring import CellWeights, Wiring, record_widths
from casmas_tf.tracing import traced_once


class _Run(NamedTuple):
    """What the forward and the backward pass both read. `fast_unroll` describes the fields."""

    projected: tf.Tensor
    places: tf.Tensor | None
    cell: CellWeights
    layout: Layout
    initial: tf.Tensor | None
    mask: tf.Tensor | None
    with_states: bool
    form: Form

    def reads(self, spare: tf.Tensor | int) -> tf.Tensor:
        """Returns each slot's row of `projected`. With `places`, a spare slot gets `spare`."""
        if self.places is None:
            return self.layout.tokens
        return tf.gather(tf.concat([self.places, [spare]], 0), self.layout.tokens)

    def slots(self, chunk: tf.Tensor) -> Slots:
        carry, steps = (tf.gather(one, chunk) for one in (self.layout.carry, self.layout.steps))
        per_sequence = (
            None if one is None else tf.gather(one, tf.gather(self.layout.sequences, chunk))
            for one in (self.initial, self.mask)
        )
        return Slots(carry, steps, *per_sequence)


def fast_unroll(
    projected: tf.Tensor,
    places: tf.Tensor | None,
    cell: CellWeights,
    layout: Layout,
    *,
    training: bool,
    initial: tf.Tensor | None = None,
    mask: tf.Tensor | None = None,
    with_states: bool = False,
) -> tf.Tensor:
    """The cell's output at every token, [tokens, units].

    Args:
        projected: What `projected_input` gives, [tokens, width].
        places: Each token's row of `projected`, if tokens share rows.
        layout: The order in which the tokens are read.
        training: Whether to keep what the backward pass needs. Without it the forward pass is
            faster, and a backward pass has to repeat it.
        initial: The state before each sequence's first token, [sequences, state_size], or zeros.
        mask: Each sequence's recurrent dropout mask, [sequences, units], as in `Wiring.step`.
        with_states: Whether each token's output is followed by its state.
    """
    form, mask = Form.for_width(cell.shape.units), None if mask is None else tf.stop_gradient(mask)

    @custom_gradient
    def unroll(*arguments: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        # An enclosing tape would otherwise prepare to differentiate the loops itself.
        projected, *kernels = map(tf.stop_gradient, arguments)
        first = None if initial is None else kernels.pop()
        narrow = cell._replace(kernels=list(map(narrowed, kernels)))
        run = _Run(projected, places, narrow, layout, first, mask, with_states, form)
        outputs, records = _forward(run, record=training)

        def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
            kept = records if training else _forward(run, record=True)[1]
            return _backward(tf.convert_to_tensor(upstream), kept, run)

        return outputs, gradients

    return unroll(projected, *cell.kernels, *([] if initial is None else [initial]))


@traced_once
def _forward(run: _Run, *, record: bool) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Returns the outputs, and a tensor list of chunks for each value of a step's record."""
    layout, shape = run.layout, run.cell.shape
    cell = run.cell.transposed() if run.form.in_columns else run.cell
    projected, reads = _with_spare_row(run.projected), run.reads(spare=tf.shape(run.projected)[0])

    def chunk(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        inputs = tf.gather(projected, tf.gather(reads, index))
        return forward_chunk(
            inputs,
            run.slots(index),
            state,
            cell,
            run.form,
            with_states=run.with_states,
            record=record,
        )

    state = tf.zeros([tf.shape(layout.tokens)[2], shape.state_size])
    count = len(record_widths(cell)) if record else 0
    _, (outputs, *records) = _over_chunks(chunk, state, layout, 1 + count)
    outputs = _flat(outputs, shape.units + run.with_states * shape.state_size)
    return tf.gather(outputs, layout.slots), records


@traced_once
def _backward(upstream: tf.Tensor, records: list[tf.Tensor], run: _Run) -> list[tf.Tensor]:
    """Returns the gradients of `projected`, of the kernels, and of any initial state."""
    layout, form, state_size = run.layout, run.form, run.cell.shape.state_size
    cell = run.cell if form.in_columns else run.cell.transposed()
    upstream, has_initial = _with_spare_row(upstream), run.initial is not None
    shapes = [
        [CHUNK_STEPS, width, None] if form.in_columns else [CHUNK_STEPS, None, width]
        for width in record_widths(cell)
    ]

    def chunk(index: tf.Tensor, carried: Any) -> Any:
        (to_state, to_kernels), slots = carried, run._replace(initial=None).slots(index)
        kept = list(map(tf.ensure_shape, (_item(one, index) for one in records), shapes))
        to_state, to_slots, rest = backward_chunk(
            tf.gather(upstream, tf.gather(layout.tokens, index)),
            slots,
            kept,
            to_state,
            cell,
            form,
            with_states=has_initial,
        )

        def over_slots(factors: Sequence[tf.Tensor]) -> tf.Tensor:
            flat = [tf.reshape(one[: slots.steps], [-1, one.shape[-1]]) for one in factors]
            narrow = (tf.cast(one, cell.kernels[0].dtype) for one in flat)
            return tf.cast(tf.matmul(*narrow, transpose_a=True), tf.float32)

        if not form.in_columns:  # Out here, TensorFlow drops a product whose result nobody uses.
            factors = Wiring(cell).factors(kept, [to_slots[0], *rest], slots.mask)
            rest = list(map(over_slots, factors))
        return (to_state, list(map(tf.add, to_kernels, rest))), to_slots

    to_state = tf.zeros([tf.shape(layout.tokens)[2], state_size])
    zeros = to_state, [tf.zeros(kernel.shape) for kernel in run.cell.kernels]
    (_, to_kernels), lists = _over_chunks(chunk, zeros, layout, 1 + has_initial, reverse=True)
    to_slots = _flat(lists[0], run.projected.shape[1])
    if run.places is None:
        to_projected = tf.gather(to_slots, layout.slots)
    else:
        reads, sources = tf.reshape(run.reads(spare=-1), [-1]), tf.shape(run.projected)[0]
        to_projected = tf.math.unsorted_segment_sum(to_slots, reads, sources)
    gradients = [to_projected, *to_kernels]
    if has_initial:  # A spare slot counts for the first sequence, but its gradient is zero.
        starts = tf.reshape(tf.where(layout.carry, -1, layout.sequences), [-1])
        count = tf.shape(run.initial)[0]
        gradients.append(tf.math.unsorted_segment_sum(_flat(lists[1], state_size), starts, count))
    return gradients


def _over_chunks(
    body: Callable[[tf.Tensor, Any], tuple[Any, Sequence[tf.Tensor]]],
    carried: Any,
    layout: Layout,
    results: int,
    *,
    reverse: bool = False,
) -> tuple[Any, list[tf.Tensor]]:
    """Calls `body(index, carried)` for each chunk, and keeps its other `results` in tensor lists.

    Unlike a `tf.TensorArray`, a tensor list can be passed from one traced function to another.
    """
    count = tf.size(layout.steps)

    def iterate(done: tf.Tensor, carried: Any, lists: list[tf.Tensor]) -> tuple[Any, ...]:
        index = count - 1 - done if reverse else done
        result, values = body(index, carried)
        # If the lengths are constants, the first state has a static shape, which must be kept.
        carried = tf.nest.map_structure(lambda a, b: tf.ensure_shape(a, b.shape), result, carried)
        written = [
            tf.raw_ops.TensorListSetItem(input_handle=own, index=index, item=value)
            for own, value in zip(lists, values, strict=True)
        ]
        return done + 1, carried, written

    lists = [
        tf.raw_ops.TensorListReserve(element_shape=-1, num_elements=count, element_dtype=tf.float32)
        for _ in range(results)
    ]
    return tf.while_loop(lambda done, *_: done < count, iterate, (0, carried, lists))[1:]


def _item(chunks: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.TensorListGetItem(
        input_handle=chunks, index=index, element_shape=-1, element_dtype=tf.float32
    )


def _flat(chunks: tf.Tensor, width: int) -> tf.Tensor:
    """Joins a tensor list of chunks to [slots, width]."""
    grid = tf.raw_ops.TensorListStack(
        input_handle=chunks, element_shape=-1, element_dtype=tf.float32
    )
    return tf.reshape(grid, [-1, width])


def _with_spare_row(tokens: tf.Tensor) -> tf.Tensor:
    """Appends a row of zeros, which the unused slots of the layout read."""
    return tf.concat([tokens, tf.zeros([1, tokens.shape[1]])], axis=0)
