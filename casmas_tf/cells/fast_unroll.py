"""Runs a cell over packed rows, with XLA and a backward pass of its own.

XLA compiles one chunk of steps, and a plain loop calls it as often as the batch needs. Inside a
chunk the backward loop carries only the state's gradient; each kernel's gradient is one large
product afterwards. The two directions of an encoder are separate loops, so they run side by side.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from casmas_tf.cells.packing import CHUNK_STEPS, Layout
from casmas_tf.cells.wiring import NodeRecord, Wiring

_compiled = functools.partial(tf.function, jit_compile=True, autograph=False)
_RECORD_FIELDS = len(NodeRecord._fields)
# From this width on, XLA's CPU product of a few rows is faster with the kernel transposed: 1.5
# times at 1024 units and 20 rows. At 64 units it is slower.
FLIPPED_UNITS = 512


def fast_unroll(
    projected: tf.Tensor,
    kernels: tf.Tensor,
    architecture: tf.Tensor,
    layout: Layout,
    *,
    training: bool,
) -> tf.Tensor:
    """The cell's output at every token, [tokens, units].

    Args:
        projected: The input's part of node 0's products, [tokens, 2 * units].
        kernels: The state's, then one for each of the cell's edges, [nodes, units, 2 * units].
        architecture: [nodes, 4].
        layout: The order in which the tokens are read.
        training: Whether to keep what the backward pass needs. Without it the forward pass is
            faster, and a backward pass has to repeat it.
    """

    @tf.custom_gradient
    def unroll(projected: tf.Tensor, kernels: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        # An enclosing tape would otherwise prepare to differentiate the loops itself.
        projected, parts = tf.stop_gradient(projected), tf.unstack(tf.stop_gradient(kernels))
        forward = functools.partial(_forward, projected, parts, architecture, layout)
        outputs, records = forward(record=training)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            kept = records if training else forward(record=True)[1]
            return _backward(tf.convert_to_tensor(upstream), kept, parts, architecture, layout)

        return outputs, gradients

    return unroll(projected, kernels)


def _forward(
    projected: tf.Tensor,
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
        inputs = tf.gather(projected, layout.tokens[index])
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
    units = kernels[0].shape[0]
    chunks, _, rows = tf.unstack(tf.shape(layout.tokens))
    upstream = _with_spare_row(upstream)
    if units >= FLIPPED_UNITS:
        halves = [half for kernel in kernels for half in tf.split(kernel, 2, axis=1)]
    else:
        halves = [half for kernel in kernels for half in tf.split(tf.transpose(kernel), 2)]

    def chunk(index: tf.Tensor, carried: Any) -> Any:
        return _backward_chunk(
            tf.gather(upstream, layout.tokens[index]),
            layout.carry[index],
            layout.steps[index],
            [record.read(index) for record in records],
            *carried,
            halves,
            architecture,
        )

    initial = tf.zeros([rows, units]), [tf.zeros_like(half) for half in halves]
    (_, to_halves), to_projected = _scan(chunk, initial, chunks, _arrays(2, chunks), reverse=True)
    to_projected = tf.concat([half.stack() for half in to_projected], axis=-1)
    to_kernels = tf.concat([tf.stack(to_halves[::2]), tf.stack(to_halves[1::2])], axis=-1)
    return tf.gather(tf.reshape(to_projected, [-1, 2 * units]), layout.slots), to_kernels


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
    wiring = Wiring(architecture, flipped=state.shape[1] >= FLIPPED_UNITS)

    def step(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        inputs, carried = _at(index, (projected, carry))
        state = tf.where(carried[:, None], state, 0.0)
        output, state, records = wiring.step(inputs, state, kernels)
        return state, [output, *tf.nest.flatten(records if record else [])]

    state, results = _scan(step, state, steps, _arrays(_result_count(kernels, record), CHUNK_STEPS))
    return state, [result.stack() for result in results]


@_compiled
def _backward_chunk(
    upstream: tf.Tensor,
    carry: tf.Tensor,
    steps: tf.Tensor,
    records: list[tf.Tensor],
    to_state: tf.Tensor,
    to_kernels: list[tf.Tensor],
    halves: list[tf.Tensor],
    architecture: tf.Tensor,
) -> tuple[tuple[tf.Tensor, list[tf.Tensor]], list[tf.Tensor]]:
    wiring = Wiring(architecture, flipped=to_state.shape[1] >= FLIPPED_UNITS)
    nodes = [
        NodeRecord(*records[start : start + _RECORD_FIELDS])
        for start in range(0, len(records), _RECORD_FIELDS)
    ]

    def step(index: tf.Tensor, to_state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        to_output, carried, current = _at(index, (upstream, carry, nodes))
        to_state, to_products = wiring.step_back(to_output, to_state, current, halves)
        return tf.where(carried[:, None], to_state, 0.0), to_products

    to_state, results = _scan(
        step, to_state, steps, _arrays(2 * wiring.nodes, CHUNK_STEPS), reverse=True
    )
    to_products = [result.stack() for result in results]
    to_kernels = [
        total + tf.einsum("tri,tro->io", nodes[half // 2].source, gradient)
        for half, (total, gradient) in enumerate(zip(to_kernels, to_products, strict=True))
    ]
    return (to_state, to_kernels), to_products[:2]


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
        carried, values = body(index, carried)
        written = [array.write(index, value) for array, value in zip(arrays, values, strict=True)]
        return done + 1, carried, written

    _, carried, arrays = tf.while_loop(
        lambda done, *_: done < count, iterate, (tf.constant(0), carried, arrays)
    )
    return carried, arrays


def _at(index: tf.Tensor, steps: Any) -> Any:
    """One step of each tensor. With `tensor[index]`, XLA would compile for each number of steps."""
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, index), steps)


def _arrays(count: int, size: tf.Tensor | int) -> list[tf.TensorArray]:
    """Under XLA, the entries that are never written read as zeros."""
    return [tf.TensorArray(tf.float32, size, clear_after_read=False) for _ in range(count)]


def _result_count(kernels: Sequence[tf.Tensor], record: bool) -> int:
    return 1 + (_RECORD_FIELDS * len(kernels) if record else 0)


def _with_spare_row(tokens: tf.Tensor) -> tf.Tensor:
    """Appends the zeros that spare slots read."""
    return tf.concat([tokens, tf.zeros([1, tokens.shape[1]])], axis=0)
