"""Packs sequences one after another into rows, so that the unroll computes almost no padding.

Rows are cut into chunks of `CHUNK_STEPS` steps. XLA compiles a single chunk, so longer sequences
never cause another compilation. Only a new number of rows does, and that number comes from a short
fixed list, the ladder.
"""

from typing import NamedTuple

import tensorflow as tf

CHUNK_STEPS = 16
# On a CPU, products are no faster per row beyond about 40 rows, and few rows are easier to
# fill. A GPU waits on the number of steps, not on their width.
CPU_ROWS = (10, 20, 40)
GPU_ROWS = (32, 128, 512)
_TIGHT_ROWS = (10, 14, 20, 28, 40)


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


def pack(lengths: tf.Tensor, rows: tf.Tensor | None = None) -> tuple[Layout, Layout]:
    """Returns the layouts for reading sequences of these `lengths` forwards and backwards.

    Args:
        rows: The number of rows, if the ladder is not to choose it. Sequences of one length waste
            nothing with a row each.
    """
    with tf.device("CPU:0"):
        rows = _choose_rows(lengths) if rows is None else rows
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


def tight_rows(lengths: tf.Tensor) -> tf.Tensor:
    """Returns the fewest rows that add next to no steps, from a finer ladder.

    That leaves fewer spare slots, which pays for the further compilations if the cell is wide.
    """
    if tf.config.get_visible_devices("GPU"):
        return _choose_rows(lengths)
    ladder = tf.constant(_TIGHT_ROWS)
    suffices = 11 * ladder * tf.reduce_max(lengths) >= 10 * tf.reduce_sum(lengths)
    return tf.reduce_min(tf.where(suffices, ladder, ladder[-1]))


def _choose_rows(lengths: tf.Tensor) -> tf.Tensor:
    """The most rows on the ladder that the tokens can fill to at least a quarter.

    It never goes past the first size that gives every sequence a row of its own.
    """
    ladder = tf.constant(GPU_ROWS if tf.config.get_visible_devices("GPU") else CPU_ROWS)
    filled = ladder * tf.maximum(tf.reduce_max(lengths), 1) <= 4 * tf.reduce_sum(lengths)
    enough = tf.reduce_min(tf.where(ladder >= tf.size(lengths), ladder, ladder[-1]))
    return tf.minimum(tf.reduce_max(tf.where(filled, ladder, ladder[0])), enough)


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
