"""Packs sequences one after another into rows, so that the unroll computes almost no padding.

Rows are cut into chunks of `CHUNK_STEPS` steps. XLA compiles a single chunk, so longer sequences
never cause another compilation. Only a new number of rows does, and that number comes from a short
fixed list, the ladder.
"""

from typing import NamedTuple

import tensorflow as tf

from casmas_tf.tracing import traced_once

CHUNK_STEPS = 16
WIDE_UNITS = 128
"""A cell of this width spends most of its time in matrix products."""


class Ladder(NamedTuple):
    """The numbers of `rows` to choose from. A step costs as much as `overhead` further rows."""

    rows: tuple[int, ...]
    overhead: int


# On a CPU, products are no faster per row beyond about 48 rows, and few rows are easier to fill.
NARROW_LADDER = Ladder((10, 20, 40), overhead=14)
# Spare slots cost a wide cell more than further compilations. Its rows fill vectors of 8 floats.
WIDE_LADDER = Ladder((8, 16, 24, 32, 48), overhead=8)
# A GPU waits on the number of steps, and hardly on their width.
GPU_LADDER = Ladder((32, 128, 512), overhead=1024)


class Layout(NamedTuple):
    """Where the tokens of a batch lie in a grid of [chunks, CHUNK_STEPS, rows] slots.

    Attributes:
        tokens: The grid, holding each slot's token. A spare slot points one past the last token.
        carry: The grid, holding False where the state is reset: at first tokens and spare slots.
        slots: For each token, its slot in the flattened grid.
        sequences: The grid, holding each slot's sequence. A spare slot has the first one.
        steps: For each chunk, how many of its steps hold a token. Only the last is not full.
    """

    tokens: tf.Tensor
    carry: tf.Tensor
    slots: tf.Tensor
    sequences: tf.Tensor
    steps: tf.Tensor


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def ladder_for(units: int) -> Ladder:
    return GPU_LADDER if has_gpu() else WIDE_LADDER if units >= WIDE_UNITS else NARROW_LADDER


@traced_once
def pack(lengths: tf.Tensor, rows: Ladder | tf.Tensor) -> tuple[Layout, Layout]:
    """Returns the layouts for reading sequences of these `lengths` forwards and backwards.

    Args:
        rows: The ladder to choose the number of rows from, or that number. Sequences of one length
            waste nothing with a row each.
    """
    with tf.device("CPU:0"):
        rows = _quickest_rows(lengths, rows) if isinstance(rows, Ladder) else rows
        row, start = _place(lengths, rows)
        longest_row = tf.maximum(tf.reduce_max(start + lengths), 1)
        steps = tf.minimum(tf.range(longest_row, 0, -CHUNK_STEPS), CHUNK_STEPS)
        shape = tf.stack([tf.size(steps), CHUNK_STEPS, rows])
        size = tf.reduce_prod(shape)

        ends = tf.cumsum(lengths)
        total = tf.reduce_sum(lengths)
        token = tf.range(total)
        sequence = tf.searchsorted(ends, token, side="right")
        position = token - tf.gather(ends - lengths, sequence)
        slots = (tf.gather(start, sequence) + position) * rows + tf.gather(row, sequence)

        def grid(values: tf.Tensor, spare: tf.Tensor | int) -> tf.Tensor:
            flat = tf.math.unsorted_segment_sum(values - spare, slots, size) + spare
            return tf.ensure_shape(tf.reshape(flat, shape), [None, CHUNK_STEPS, None])

        carry, sequences = grid(position, 0) > 0, grid(sequence, 0)
        mirrored = tf.gather(ends, sequence) - 1 - position
        return (
            Layout(grid(token, total), carry, slots, sequences, steps),
            Layout(grid(mirrored, total), carry, tf.gather(slots, mirrored), sequences, steps),
        )


def _quickest_rows(lengths: tf.Tensor, ladder: Ladder) -> tf.Tensor:
    """Estimates the time that the batch takes with each number of rows, and returns the best."""
    rows = tf.constant(ladder.rows)
    # Of the longest n * rows + 1 sequences, some row gets n + 1.
    descending = tf.sort(tf.pad(lengths, [[0, 1]]), direction="DESCENDING")
    full_rounds = tf.range(4)
    shortest = tf.gather(descending, tf.minimum(rows[:, None] * full_rounds, tf.size(lengths)))
    crowded = tf.reduce_max((full_rounds + 1) * shortest, axis=1)
    steps = tf.maximum(crowded, (tf.reduce_sum(lengths) + rows - 1) // rows)
    return tf.gather(rows, tf.argmin(steps * (rows + ladder.overhead)))


def _place(lengths: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each sequence's row and first step.

    The longest sequence is placed first, and each goes into the emptiest row.
    """
    count = tf.size(lengths)
    # Few distinct sizes, so that batches of any size share a handful of compiled programs.
    padded = tf.pad(lengths, [[0, -count % 1024]])
    row, start = _fill_rows(padded, count, tf.zeros([rows], tf.int32))
    return row[:count], start[:count]


@tf.function(
    jit_compile=True,
    autograph=False,
    input_signature=[tf.TensorSpec(shape, tf.int32) for shape in ([None], [], [None])],
)
def _fill_rows(
    lengths: tf.Tensor, count: tf.Tensor, loads: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    order = tf.argsort(lengths, direction="DESCENDING", stable=True)

    def place(rank: tf.Tensor, loads: tf.Tensor, places: tf.Tensor) -> tuple[tf.Tensor, ...]:
        sequence = tf.gather(order, rank)
        row = tf.argmin(loads, output_type=tf.int32)
        places = tf.tensor_scatter_nd_update(places, [[sequence]], [[row, tf.gather(loads, row)]])
        loads = tf.tensor_scatter_nd_add(loads, [[row]], [tf.gather(lengths, sequence)])
        return rank + 1, loads, places

    nowhere = tf.zeros([tf.size(lengths), 2], tf.int32)
    places = tf.while_loop(lambda rank, *_: rank < count, place, (0, loads, nowhere))[2]
    return places[:, 0], places[:, 1]
