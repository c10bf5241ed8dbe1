"""The programs that XLA compiles for the fast unroll: `CHUNK_STEPS` steps forwards or backwards.

The backward loop carries only the state's gradient. Each kernel's gradient is one large matrix
product over all steps of the chunk.
"""

import functools
from typing import Any, NamedTuple, Self

import tensorflow as tf

from casmas_tf.cells.packing import CHUNK_STEPS, WIDE_UNITS, has_gpu
from casmas_tf.cells.wiring import CellWeights, Wiring, record_widths
from casmas_tf.cells.xla_loops import at_step, barrier, compiled, scan


class Form(NamedTuple):
    """How a chunk is computed. All forms give the same result, up to rounding.

    Attributes:
        in_columns: The loop holds each value as [units, rows], and the kernel is the left factor
            of each product. XLA's CPU products copy their right factor at every call, which costs
            a wide cell a fifth to a half of the product.
        for_gpu: The loop always takes all its steps. With a count that is known only at run
            time, the host would wait for the GPU after every step, to read the loop's condition.
    """

    in_columns: bool
    for_gpu: bool

    @classmethod
    def for_width(cls, units: int) -> Self:
        return cls(in_columns=units >= WIDE_UNITS and not has_gpu(), for_gpu=has_gpu())

    def keep(self, values: tf.Tensor) -> tf.Tensor:
        """Without a barrier, XLA computes all earlier nodes again inside each later node's loop.

        That costs a CPU a tenth of the step. On a GPU it saves launches, so it is left alone.
        """
        return values if self.for_gpu else barrier(values)

    def trips(self, needed: tf.Tensor, most: int) -> tf.Tensor | int:
        """Returns how many steps a loop takes."""
        return most if self.for_gpu else needed

    def turned(self, values: Any) -> Any:
        """Converts [..., rows, width] to the layout of the loop, or back. None stays None."""
        if not self.in_columns or values is None:
            return values
        return self.keep(tf.linalg.matrix_transpose(values))

    def per_row(self, values: tf.Tensor) -> tf.Tensor:
        """Reshapes [rows] so that it applies to all units of each row."""
        return values[None] if self.in_columns else values[:, None]


class Slots(NamedTuple):
    """What a chunk reads, in both passes.

    Attributes:
        carry: [CHUNK_STEPS, rows], as in `Layout`.
        steps: How many of the steps hold a token.
        initial: [CHUNK_STEPS, rows, state_size], the state before a first token, or else zeros.
        mask: [CHUNK_STEPS, rows, units], the recurrent dropout mask, as in `Wiring.step`.
    """

    carry: tf.Tensor
    steps: tf.Tensor
    initial: tf.Tensor | None = None
    mask: tf.Tensor | None = None


@compiled
def forward_chunk(
    projected: tf.Tensor,
    slots: Slots,
    state: tf.Tensor,
    cell: CellWeights,
    form: Form,
    *,
    with_states: bool,
    record: bool,
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Returns the last state, the outputs, and with `record` the steps' records.

    `state` is [rows, state_size]. The kernels and the records are in the layout of the `form`.
    """
    wiring = Wiring(cell, in_columns=form.in_columns, keep=form.keep)
    projected, initial, mask = map(form.turned, (projected, slots.initial, slots.mask))

    def step(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        inputs, carried, first, own_mask = at_step(index, (projected, slots.carry, initial, mask))
        state = tf.where(form.per_row(carried), state, 0.0 if first is None else first)
        # Fused into node 0, these two would keep XLA from vectorising it.
        output, state, records = wiring.step(form.keep(inputs), form.keep(state), own_mask)
        if with_states:
            output = tf.concat([form.keep(output), form.keep(state)], wiring.axis)
        return state, [output, *(records if record else [])]

    steps = form.trips(slots.steps, CHUNK_STEPS)
    count = len(record_widths(cell)) if record else 0
    state, (outputs, *records) = scan(
        step, form.turned(state), steps, results=1 + count, size=CHUNK_STEPS
    )
    return form.turned(state), [form.turned(outputs), *records]


@compiled
def backward_chunk(
    upstream: tf.Tensor,
    slots: Slots,
    records: list[tf.Tensor],
    to_state: tf.Tensor,
    cell: CellWeights,
    form: Form,
    *,
    with_states: bool,
) -> tuple[tf.Tensor, list[tf.Tensor], list[tf.Tensor]]:
    """Runs the steps in reverse. The kernels are the transposes of those of `forward_chunk`.

    Returns:
        The gradient of the state before the chunk.
        For each slot, the gradient of node 0's products and, `with_states`, of the state before it.
        In columns, each kernel's gradient. Otherwise, the gradients of the later nodes' products.
    """
    wiring, units = Wiring(cell, in_columns=form.in_columns, keep=form.keep), cell.shape.units
    has_states = upstream.shape[2] > units
    upstream, mask = map(form.turned, (upstream, slots.mask))

    def step(index: tf.Tensor, to_state: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        to_output, carried, current, own_mask = at_step(
            index, (upstream, slots.carry, records, mask)
        )
        if has_states:
            to_output, to_own_state = tf.split(to_output, [units, -1], wiring.axis)
            to_state += to_own_state
        to_state, to_products = wiring.step_back(to_output, to_state, current, own_mask)
        results = [*to_products, to_state] if with_states else to_products
        return tf.where(form.per_row(carried), to_state, 0.0), results

    steps, count = form.trips(slots.steps, CHUNK_STEPS), wiring.nodes + with_states
    to_state, results = scan(
        step, form.turned(to_state), steps, results=count, size=CHUNK_STEPS, reverse=True
    )
    to_slots = [form.turned(one) for one in (results[0], *results[wiring.nodes :])]
    if not form.in_columns:
        return to_state, to_slots, results[1 : wiring.nodes]

    def kernel_gradients(steps: int) -> list[tf.Tensor]:
        gradients = []
        for factors, kernel in zip(
            wiring.factors(records, results, mask), cell.kernels, strict=True
        ):
            narrow = (tf.cast(one[:steps], kernel.dtype) for one in factors)
            gradients.append(tf.cast(tf.einsum("tur,tpr->up", *narrow), tf.float32))
        return gradients

    half, whole = (functools.partial(kernel_gradients, CHUNK_STEPS // n) for n in (2, 1))
    return form.turned(to_state), to_slots, tf.cond(2 * slots.steps <= CHUNK_STEPS, half, whole)
