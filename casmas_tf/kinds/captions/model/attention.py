"""One step of the decoder, with additive attention (Bahdanau et al. 2015)."""

from typing import NamedTuple

import tensorflow as tf

from casmas_tf.cells.decoders import Stepper


class Encoded(NamedTuple):
    """Sequences as attention reads them: two tensors [sequences, steps, size] and their mask."""

    keys: tf.Tensor
    values: tf.Tensor
    real: tf.Tensor

    def at(self, rows: tf.Tensor) -> "Encoded":
        return Encoded(*(tf.gather(part, rows) for part in self))


class Attention(NamedTuple):
    """With s the decoder's previous state and h the encoder's outputs:

    e = w·tanh(Wa·h + Ua·s + b)      context = sum(softmax(e) * Wv·h)
    """

    query_kernel: tf.Tensor
    vector: tf.Tensor

    def weights(self, encoded: Encoded, state: tf.Tensor) -> tf.Tensor:
        """Maps [rows, state] to [sequences, rows of each, steps]. Padding gets no weight."""
        units, size = self.query_kernel.shape
        queries = state[:, :units] @ self.query_kernel
        queries = tf.reshape(queries, [tf.shape(encoded.keys)[0], -1, 1, size])
        energies = tf.reduce_sum(tf.tanh(encoded.keys[:, None] + queries) * self.vector, 3)
        return tf.nn.softmax(tf.where(encoded.real[:, None], energies, tf.float32.min))

    def context(self, encoded: Encoded, state: tf.Tensor) -> tf.Tensor:
        """Returns [rows, size]. Each sequence has equally many rows."""
        context = self.weights(encoded, state) @ encoded.values
        return tf.reshape(context, [-1, encoded.values.shape[-1]])


class Reader(NamedTuple):
    """A step of the decoder, as tensors."""

    cell: Stepper
    attention: Attention

    def __call__(
        self, encoded: Encoded, vectors: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the cell's output, the context and the next state."""
        context = self.attention.context(encoded, state)
        output, state = self.cell(tf.concat([vectors, context], axis=1), state)
        return output, context, state
