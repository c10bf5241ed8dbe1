"""Encoders for the recurrent reference cells, and a decoder for AWD-LSTM."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from casmas_tf.cells.decoders import PlainDecoder, Stepper
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.encoders import Deferred, PlainEncoder, RecurrentEncoder, Vectors, spelled_out

WEIGHT_DROP = 0.5


class Schedule(NamedTuple):
    """`tokens` lists all tokens in reading order. `rows` is the batch size at each time step."""

    tokens: tf.Tensor
    rows: tf.Tensor


def schedules(lengths: tf.Tensor) -> tuple[Schedule, Schedule]:
    """Returns the schedules for reading concatenated sequences forwards and backwards.

    >>> [(one.tokens.numpy().tolist(), one.rows.numpy().tolist()) for one in schedules([1, 3])]
    [([1, 0, 2, 3], [2, 1, 1]), ([3, 0, 2, 1], [2, 1, 1])]
    """
    with tf.device("CPU:0"):
        ranked = tf.argsort(lengths, direction="DESCENDING", stable=True)
        steps = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
        lasts = steps[:, None] < tf.gather(lengths, ranked)
        step, rank = tf.unstack(tf.cast(tf.where(lasts), tf.int32), 2, axis=1)
        sequence, rows = tf.gather(ranked, rank), tf.reduce_sum(tf.cast(lasts, tf.int64), axis=1)
        return (
            Schedule(tf.gather(tf.cumsum(lengths, exclusive=True), sequence) + step, rows),
            Schedule(tf.gather(tf.cumsum(lengths), sequence) - 1 - step, rows),
        )


def shrinking_unroll(cell: keras.layers.Layer, inputs: tf.Tensor, schedule: Schedule) -> tf.Tensor:
    """Maps [tokens, width] to [tokens, cell.output_size] from states of zeros, without padding.

    The sequences are sorted from longest to shortest. At each time step, those that are still
    running are then the first rows, and the batch shrinks as sequences end.
    """
    steps, sizes = tf.size(schedule.rows), tf.nest.flatten(cell.state_size)
    ordered = _moved(inputs, tf.math.invert_permutation(schedule.tokens))
    batches = _array(steps, inputs.shape[1]).split(ordered, schedule.rows)

    def step(index: tf.Tensor, states: Sequence[tf.Tensor], outputs: tf.TensorArray) -> Any:
        batch = tf.ensure_shape(batches.read(index), [None, inputs.shape[1]])
        output, states = cell(batch, [state[: tf.shape(batch)[0]] for state in states])
        return index + 1, list(states), outputs.write(index, output)

    *_, outputs = tf.while_loop(
        lambda index, *_: index < steps,
        step,
        (0, [tf.zeros([schedule.rows[0], n]) for n in sizes], _array(steps, cell.output_size)),
        shape_invariants=(tf.TensorShape([]), [tf.TensorShape([None, n]) for n in sizes], None),
    )
    return _moved(outputs.concat(), schedule.tokens)


def _array(steps: tf.Tensor, width: int) -> tf.TensorArray:
    return tf.TensorArray(tf.float32, steps, infer_shape=False, element_shape=[None, width])


def _moved(rows: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Row i goes to `places[i]`. Unlike a gather, this has a dense gradient."""
    moved = tf.scatter_nd(places[:, None], rows, tf.shape(rows))
    return tf.ensure_shape(moved, [None, rows.shape[1]])


class ReferenceEncoder(RecurrentEncoder):
    """Runs two Keras cells with `shrinking_unroll`.

    An export pads instead, which is quicker for a request of a few rows.
    """

    def bind(self, inputs: Vectors, lengths: tf.Tensor, seed: tf.Tensor | None = None) -> Deferred:
        vectors = tf.ensure_shape(spelled_out(inputs), [None, self.input_size])
        halves = map(
            self.unroll, self.cells, [vectors] * 2, schedules(lengths), split_seed(seed, 2)
        )
        outputs = tf.concat(list(halves), axis=1)
        return lambda: outputs

    def unroll(
        self, cell: keras.layers.Layer, vectors: tf.Tensor, order: Schedule, seed: tf.Tensor | None
    ) -> tf.Tensor:
        return shrinking_unroll(cell, vectors, order)

    def extract(self) -> PlainEncoder:
        return PlainEncoder(self.cells, self.input_size)


class WeightDroppedEncoder(ReferenceEncoder):
    """The LSTM of AWD-LSTM (Merity et al. 2018).

    In training its recurrent kernel loses entries, the same for all steps and rows of a batch.
    """

    def unroll(
        self, cell: keras.layers.Layer, vectors: tf.Tensor, order: Schedule, seed: tf.Tensor | None
    ) -> tf.Tensor:
        dropped = dropout(tf.convert_to_tensor(cell.recurrent_kernel.value), WEIGHT_DROP, seed)
        with keras.StatelessScope([(cell.recurrent_kernel, dropped)]):
            return shrinking_unroll(cell, vectors, order)


class WeightDroppedDecoder(PlainDecoder):
    def stepper(self, seed: tf.Tensor | None = None) -> Stepper:
        stepper = super().stepper()
        kernel, recurrent, bias = stepper.weights
        return stepper._replace(weights=[kernel, dropout(recurrent, WEIGHT_DROP, seed), bias])


class QuasiRecurrentEncoder(ReferenceEncoder):
    def extract(self) -> PlainEncoder:
        return _PooledEncoder(self.cells, self.input_size)


class _PooledEncoder(PlainEncoder):
    """A QRNN encoder. It computes the gates of all steps at once, and only pools step by step."""

    def unroll(self, direction: int, rows: tf.Tensor) -> tf.Tensor:
        steps = tf.transpose(rows, [1, 0, 2])
        previous = tf.pad(steps[:-1], [[1, 0], [0, 0], [0, 0]])
        keep, added, show = self.cells[direction].gates(previous, steps)

        def pool(memory: tf.Tensor, gates: Sequence[tf.Tensor]) -> tf.Tensor:
            return gates[0] * memory + gates[1]

        memories = tf.scan(pool, (keep, added), tf.zeros_like(keep[0]))
        return tf.transpose(show * memories, [1, 0, 2])
