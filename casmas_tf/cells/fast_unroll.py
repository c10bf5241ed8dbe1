"""Runs a cell over packed sequences, with XLA and a custom backward pass.

XLA compiles one chunk of time steps, and an ordinary loop calls that chunk as often as the batch
needs. Inside a chunk, the backward loop carries only the state's gradient. Each kernel's gradient
is computed afterwards as one large matrix product. That happens outside XLA, because XLA would
first copy a factor to transpose it. The two directions of an encoder are separate loops, so they
run in parallel.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from casmas_tf.cells.gradients import custom_gradient
from casmas_tf.cells.packing import CHUNK_STEPS, Layout
from casmas_tf.cells.products import narrowed
from casmas_tf.cells.wiring import NodeRecord, Wiring

_compiled = functools.partial(tf.function, jit_compile=True, autograph=False)
_FIELDS = len(NodeRecord._fields)
# From this width on, XLA's CPU product of a few rows is faster with the kernel transposed: 1.5
# times at 1024 units and 20 rows. At 64 units it is slower.
FLIPPED_UNITS = 512


def fast_unroll(
    projected: tf.Tensor,
    places: tf.Tensor | None,
    kernels: tf.Tensor,
    architecture: tf.Tensor,
    layout: Layout,
    *,
    training: bool,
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
    """

    sources = tf.shape(projected)[0]
    # The row of `projected` that each slot reads.
    reads = (
        layout.tokens
        if places is None
        else tf.gather(tf.concat([places, [sources]], 0), layout.tokens)
    )

    @custom_gradient
    def unroll(projected: tf.Tensor, kernels: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        # An enclosing tape would otherwise prepare to differentiate the loops itself.
        projected = tf.stop_gradient(projected)
        parts = tf.unstack(narrowed(tf.stop_gradient(kernels)))
        forward = functools.partial(_forward, projected, reads, parts, architecture, layout)
        outputs, records = forward(record=training)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            kept = records if training else forward(record=True)[1]
            upstream = tf.convert_to_tensor(upstream)
            to_slots, to_kernels = _backward(upstream, kept, parts, architecture, layout)
            real = tf.where(reads < sources, reads, -1)
            return tf.math.unsorted_segment_sum(to_slots, real, sources), to_kernels

        return outputs, gradients

    return unroll(projected, kernels)


def _forward(
    projected: tf.Tensor,
    reads: tf.Tensor,
    kernels: list[tf.Tensor],
    architecture: tf.Tensor,
    layout: Layout,
    *,
    record: bool,
) -> tuple[tf.Tensor, list[tf.TensorArray]]:
    units = kernels[0].shape[0]
    chunks, _, rows = tf.unstack(tf.shape(layout.tokens))
    projected = _with_spare_row(projected)
    if units >= FLIPPED_UNITS:
        kernels = [tf.transpose(kernel) for kernel in kernels]

    def chunk(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        inputs = tf.gather(projected, reads[index])
        return _forward_chunk(
            inputs, layout.carry[index], layout.steps[index], state, kernels, architecture, record
        )

    arrays = _arrays(_result_count(kernels, record), chunks)
    _, (outputs, *records) = _scan(chunk, tf.zeros([rows, units]), chunks, arrays)
    return tf.gather(tf.reshape(outputs.stack(), [-1, units]), layout.slots), records


def _backward(
    upstream: tf.Tensor,
    records: Sequence[tf.TensorArray],
    kernels: list[tf.Tensor],
    architecture: tf.Tensor,
    layout: Layout,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The gradients of each slot's products in node 0, and of the kernels."""
    units, precision = kernels[0].shape[0], kernels[0].dtype
    chunks, _, rows = tf.unstack(tf.shape(layout.tokens))
    upstream = _with_spare_row(upstream)
    turned = kernels if units >= FLIPPED_UNITS else [tf.transpose(kernel) for kernel in kernels]

    def chunk(index: tf.Tensor, carried: Any) -> Any:
        (to_state, to_kernels), steps = carried, layout.steps[index]
        kept = [record.read(index) for record in records]
        nodes = [NodeRecord(*kept[at : at + _FIELDS]) for at in range(0, len(kept), _FIELDS)]
        to_outputs = tf.gather(upstream, layout.tokens[index])
        to_state, to_products = _backward_chunk(
            to_outputs, layout.carry[index], steps, nodes, to_state, turned, architecture
        )

        def over_slots(*factors: tf.Tensor) -> tf.Tensor:
            flat = [tf.reshape(one[:steps], [-1, one.shape[-1]]) for one in factors]
            product = tf.matmul(*(tf.cast(one, precision) for one in flat), transpose_a=True)
            return tf.cast(product, tf.float32)

        parts = zip(to_kernels, nodes, to_products, strict=True)
        to_kernels = [total + over_slots(node.source, gradient) for total, node, gradient in parts]
        return (to_state, to_kernels), to_products[:1]

    initial = tf.zeros([rows, units]), [tf.zeros(kernel.shape) for kernel in kernels]
    (_, to_kernels), (to_slots,) = _scan(chunk, initial, chunks, _arrays(1, chunks), reverse=True)
    return to_slots.stack(), tf.stack(to_kernels)


@_compiled
def _forward_chunk(
    projected: tf.Tensor,
    carry: tf.Tensor,
    steps: tf.Tensor,
    state: tf.Tensor,
    kernels: list[tf.Tensor],
    architecture: tf.Tensor,
    record: bool,
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    wiring = Wiring(architecture, flipped=state.shape[1] >= FLIPPED_UNITS, keep=_keep)

    def step(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        inputs, carried = _at(index, (projected, carry))
        # Fused into node 0, these two would keep XLA from vectorising it.
        inputs, state = _keep(inputs), _keep(tf.where(carried[:, None], state, 0.0))
        output, state, records = wiring.step(inputs, state, kernels)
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
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    wiring = Wiring(architecture, flipped=to_state.shape[1] >= FLIPPED_UNITS, keep=_keep)

    def step(index: tf.Tensor, to_state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        to_output, carried, current = _at(index, (upstream, carry, records))
        to_state, to_products = wiring.step_back(to_output, to_state, current, kernels)
        return tf.where(carried[:, None], to_state, 0.0), to_products

    arrays = _arrays(wiring.nodes, CHUNK_STEPS)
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
