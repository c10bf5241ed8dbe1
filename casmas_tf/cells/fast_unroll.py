"""Runs a cell over packed sequences, with XLA and a custom backward pass.

XLA compiles one chunk of time steps, and an ordinary loop calls that chunk as often as the batch
needs. Inside a chunk, the backward loop carries only the state's gradient. Each kernel's gradient
is computed afterwards as one large matrix product. That happens outside XLA, because XLA would
first copy a factor to transpose it. The two directions of an encoder are separate loops, so they
run in parallel.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from casmas_tf.cells.gradients import custom_gradient
from casmas_tf.cells.packing import CHUNK_STEPS, Layout
from casmas_tf.cells.products import narrowed
from casmas_tf.cells.wiring import NodeRecord, Wiring, masked

_compiled = functools.partial(tf.function, jit_compile=True, autograph=False)
_FIELDS = len(NodeRecord._fields)
# From this width on, XLA's CPU product of a few rows is faster with the kernel transposed: 1.5
# times at 1024 units and 20 rows. At 64 units it is slower.
FLIPPED_UNITS = 512


class PerSequence(NamedTuple):
    """Optional inputs with a row for each sequence, [sequences, units].

    Attributes:
        initial: The state before the first token. The default is zeros.
        mask: The recurrent dropout mask, as in `Wiring.step`.
    """

    initial: tf.Tensor | None = None
    mask: tf.Tensor | None = None

    def at(self, rows: tf.Tensor) -> "PerSequence":
        return PerSequence(*(None if one is None else tf.gather(one, rows) for one in self))


class _Run(NamedTuple):
    """What the forward and the backward pass both read."""

    kernels: list[tf.Tensor]
    architecture: tf.Tensor
    layout: Layout
    own: PerSequence
    with_states: bool


def fast_unroll(
    projected: tf.Tensor,
    places: tf.Tensor | None,
    kernels: tf.Tensor,
    architecture: tf.Tensor,
    layout: Layout,
    *,
    training: bool,
    initial: tf.Tensor | None = None,
    mask: tf.Tensor | None = None,
    with_states: bool = False,
) -> tf.Tensor:
    """The cell's output at every token, [tokens, units].

    Args:
        projected: The input's part of node 0's products, [tokens, 2 * units].
        places: Each token's row of `projected`, if tokens share rows.
        kernels: The state's, then one for each of the cell's edges, [nodes, units, 2 * units].
        architecture: [nodes, 4].
        layout: The order in which the tokens are read.
        training: Whether to keep what the backward pass needs. Without it the forward pass is
            faster, and a backward pass has to repeat it.
        initial, mask: See `PerSequence`.
        with_states: Whether each token's output is followed by its state, [tokens, 2 * units].
    """

    sources, mask = tf.shape(projected)[0], None if mask is None else tf.stop_gradient(mask)
    # The row of `projected` that each slot reads.
    reads = (
        layout.tokens
        if places is None
        else tf.gather(tf.concat([places, [sources]], 0), layout.tokens)
    )

    @custom_gradient
    def unroll(*arguments: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        # An enclosing tape would otherwise prepare to differentiate the loops itself.
        projected, kernels, *initial = map(tf.stop_gradient, arguments)
        own = PerSequence(initial[0] if initial else None, mask)
        run = _Run(tf.unstack(narrowed(kernels)), architecture, layout, own, with_states)
        outputs, records = _forward(projected, reads, run, record=training)

        def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
            kept = records if training else _forward(projected, reads, run, record=True)[1]
            to_slots, *others = _backward(tf.convert_to_tensor(upstream), kept, run)
            real = tf.where(reads < sources, reads, -1)
            return [tf.math.unsorted_segment_sum(to_slots, real, sources), *others]

        return outputs, gradients

    return unroll(projected, kernels, *([] if initial is None else [initial]))


def _forward(
    projected: tf.Tensor, reads: tf.Tensor, run: _Run, *, record: bool
) -> tuple[tf.Tensor, list[tf.TensorArray]]:
    kernels, architecture, layout, own, with_states = run
    units = kernels[0].shape[0]
    chunks, _, rows = tf.unstack(tf.shape(layout.tokens))
    projected = _with_spare_row(projected)
    if units >= FLIPPED_UNITS:
        kernels = [tf.transpose(kernel) for kernel in kernels]

    def chunk(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        slots = tf.gather(projected, reads[index]), layout.carry[index], layout.steps[index]
        return _forward_chunk(
            *slots,
            state,
            kernels,
            architecture,
            own.at(layout.sequences[index]),
            with_states,
            record,
        )

    arrays = _arrays(_result_count(kernels, record), chunks)
    _, (outputs, *records) = _scan(chunk, tf.zeros([rows, units]), chunks, arrays)
    flat = tf.reshape(outputs.stack(), [-1, 2 * units if with_states else units])
    return tf.gather(flat, layout.slots), records


def _backward(upstream: tf.Tensor, records: Sequence[tf.TensorArray], run: _Run) -> list[tf.Tensor]:
    """The gradients of each slot's products in node 0, of the kernels, and of any initial state."""
    kernels, architecture, layout, own, _ = run
    units, precision = kernels[0].shape[0], kernels[0].dtype
    chunks, _, rows = tf.unstack(tf.shape(layout.tokens))
    upstream = _with_spare_row(upstream)
    turned = kernels if units >= FLIPPED_UNITS else [tf.transpose(kernel) for kernel in kernels]
    has_initial = own.initial is not None

    def chunk(index: tf.Tensor, carried: Any) -> Any:
        (to_state, to_kernels), steps = carried, layout.steps[index]
        kept = [record.read(index) for record in records]
        nodes = [NodeRecord(*kept[at : at + _FIELDS]) for at in range(0, len(kept), _FIELDS)]
        slots = tf.gather(upstream, layout.tokens[index]), layout.carry[index], steps
        mask = PerSequence(mask=own.mask).at(layout.sequences[index]).mask
        to_state, results = _backward_chunk(
            *slots, nodes, to_state, turned, architecture, mask, has_initial
        )
        to_products, to_initial = results[: len(kernels)], results[len(kernels) :]

        def over_slots(*factors: tf.Tensor) -> tf.Tensor:
            flat = [tf.reshape(one[:steps], [-1, one.shape[-1]]) for one in factors]
            product = tf.matmul(*(tf.cast(one, precision) for one in flat), transpose_a=True)
            return tf.cast(product, tf.float32)

        to_kernels = [
            total + over_slots(masked(node.source, mask), gradient)
            for total, node, gradient in zip(to_kernels, nodes, to_products, strict=True)
        ]
        return (to_state, to_kernels), [to_products[0], *to_initial]

    zeros = tf.zeros([rows, units]), [tf.zeros(kernel.shape) for kernel in kernels]
    arrays = _arrays(2 if has_initial else 1, chunks)
    (_, to_kernels), (to_slots, *to_states) = _scan(chunk, zeros, chunks, arrays, reverse=True)
    gradients = [to_slots.stack(), tf.stack(to_kernels)]
    if has_initial:  # A spare slot counts for the first sequence, but its gradient is zero.
        starts, count = tf.where(layout.carry, -1, layout.sequences), tf.shape(own.initial)[0]
        gradients.append(tf.math.unsorted_segment_sum(to_states[0].stack(), starts, count))
    return gradients


@_compiled
def _forward_chunk(
    projected: tf.Tensor,
    carry: tf.Tensor,
    steps: tf.Tensor,
    state: tf.Tensor,
    kernels: list[tf.Tensor],
    architecture: tf.Tensor,
    own: PerSequence,
    with_states: bool,
    record: bool,
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    wiring = Wiring(architecture, flipped=state.shape[1] >= FLIPPED_UNITS, keep=_keep)

    def step(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        inputs, carried = _at(index, (projected, carry))
        initial, mask = own.at(index)
        state = tf.where(carried[:, None], state, 0.0 if initial is None else initial)
        # Fused into node 0, these two would keep XLA from vectorising it.
        output, state, records = wiring.step(_keep(inputs), _keep(state), kernels, mask)
        output = tf.concat([_keep(output), _keep(state)], 1) if with_states else output
        return state, [output, *tf.nest.flatten(records if record else [])]

    state, results = _scan(step, state, steps, _arrays(_result_count(kernels, record), CHUNK_STEPS))
    return state, [result.stack() for result in results]


@_compiled
def _backward_chunk(
    upstream: tf.Tensor,
    carry: tf.Tensor,
    steps: tf.Tensor,
    records: list[NodeRecord],
    to_state: tf.Tensor,
    kernels: list[tf.Tensor],
    architecture: tf.Tensor,
    mask: tf.Tensor | None,
    with_states: bool,
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Returns the gradients of each node's products and, `with_states`, of each earlier state."""
    units = to_state.shape[1]
    wiring = Wiring(architecture, flipped=units >= FLIPPED_UNITS, keep=_keep)

    def step(index: tf.Tensor, to_state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        to_output, carried, current = _at(index, (upstream, carry, records))
        if to_output.shape[1] > units:  # The states were returned too.
            to_output, to_state = to_output[:, :units], to_state + to_output[:, units:]
        own_mask = PerSequence(mask=mask).at(index).mask
        to_state, to_products = wiring.step_back(to_output, to_state, current, kernels, own_mask)
        results = [*to_products, to_state] if with_states else to_products
        return tf.where(carried[:, None], to_state, 0.0), results

    arrays = _arrays(wiring.nodes + with_states, CHUNK_STEPS)
    to_state, results = _scan(step, to_state, steps, arrays, reverse=True)
    return to_state, [result.stack() for result in results]


def _scan(
    body: Callable[[tf.Tensor, Any], tuple[Any, Sequence[tf.Tensor]]],
    carried: Any,
    count: tf.Tensor,
    arrays: list[tf.TensorArray],
    *,
    reverse: bool = False,
) -> tuple[Any, list[tf.TensorArray]]:
    """Calls `body(index, carried)` for each index, and writes its other results into `arrays`."""

    def iterate(done: tf.Tensor, carried: Any, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        index = count - 1 - done if reverse else done
        result, values = body(index, carried)
        # If the lengths are constants, the first state has a static shape, which must be kept.
        carried = tf.nest.map_structure(lambda a, b: tf.ensure_shape(a, b.shape), result, carried)
        written = [array.write(index, value) for array, value in zip(arrays, values, strict=True)]
        return done + 1, carried, written

    _, carried, arrays = tf.while_loop(
        lambda done, *_: done < count, iterate, (tf.constant(0), carried, arrays)
    )
    return carried, arrays


def _keep(values: tf.Tensor) -> tf.Tensor:
    """Without a barrier, XLA computes all earlier nodes again inside each later node's loop.

    That costs a CPU a tenth of the step. On a GPU it saves launches, so it is left alone.
    """
    return values if tf.config.get_visible_devices("GPU") else xla.optimization_barrier(values)[0]


def _at(index: tf.Tensor, steps: Any) -> Any:
    """Returns one time step of each tensor.

    With `tensor[index]`, XLA would compile again for each number of steps.
    """
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, index), steps)


def _arrays(count: int, size: tf.Tensor | int) -> list[tf.TensorArray]:
    """Under XLA, the entries that are never written read as zeros."""
    return [tf.TensorArray(tf.float32, size, clear_after_read=False) for _ in range(count)]


def _result_count(kernels: Sequence[tf.Tensor], record: bool) -> int:
    return 1 + (_FIELDS * len(kernels) if record else 0)


def _with_spare_row(tokens: tf.Tensor) -> tf.Tensor:
    """Appends a row of zeros, which the unused slots of the layout read."""
    return tf.concat([tokens, tf.zeros([1, tokens.shape[1]])], axis=0)
