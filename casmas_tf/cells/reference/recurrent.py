"""Encoders for the recurrent reference cells, and a decoder for AWD-LSTM."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from casmas_tf.cells.decoders import PlainDecoder, Stepper
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred, PlainEncoder, RecurrentEncoder, Vectors, spelled_out
from casmas_tf.cells.reference.shrinking import Schedule, schedules, shrinking_unroll

WEIGHT_DROP = 0.5


class ReferenceEncoder(RecurrentEncoder):
    """Runs two Keras cells with `shrinking_unroll`.

    An export pads instead, which is quicker for a request of a few rows.
    """

    def bind(self, inputs: Vectors, lengths: tf.Tensor, seed: tf.Tensor | None = None) -> Deferred:
        vectors = tf.ensure_shape(spelled_out(inputs), [None, self.input_size])
        seeds = [None] * 2 if seed is None else tf.unstack(tf.random.split(seed, 2))
        halves = map(self.unroll, self.cells, [vectors] * 2, schedules(lengths), seeds)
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
