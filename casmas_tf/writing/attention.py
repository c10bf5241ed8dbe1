"""One step of the recurrent decoder, with additive attention (Bahdanau et al. 2015)."""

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
    """With s the decoder's previous state, h the encoder's outputs and q a `Reader.word_query`:

    e = w·tanh(Wa·h + Ua·s + q + b)      context = sum(softmax(e) * Wv·h)
    """

    query_kernel: tf.Tensor
    vector: tf.Tensor

    def __call__(
        self, encoded: Encoded, state: tf.Tensor, word_query: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the context, [rows, size], and the weights, [rows, steps].

        Each sequence has equally many rows. Padding gets no weight.
        """
        units, size = self.query_kernel.shape
        sequences, steps = tf.unstack(tf.shape(encoded.real))
        queries = state[:, :units] @ self.query_kernel + word_query
        queries = tf.reshape(queries, [sequences, -1, 1, size])
        energies = tf.reduce_sum(tf.tanh(encoded.keys[:, None] + queries) * self.vector, 3)
        weights = tf.nn.softmax(tf.where(encoded.real[:, None], energies, tf.float32.min))
        context = tf.reshape(weights @ encoded.values, [-1, encoded.values.shape[-1]])
        return context, tf.reshape(weights, [-1, steps])


class Read(NamedTuple):
    """The results of a step. `weights` are the attention's."""

    output: tf.Tensor
    context: tf.Tensor
    weights: tf.Tensor
    state: tf.Tensor


class Reader(NamedTuple):
    """A step of the decoder, as tensors.

    Attributes:
        word_kernel: If given, the previous word has a say in where the decoder attends.
    """

    cell: Stepper
    attention: Attention
    word_kernel: tf.Tensor | None = None

    def word_query(self, vectors: tf.Tensor) -> tf.Tensor:
        if self.word_kernel is None:
            return tf.zeros_like(vectors[..., :1])
        return vectors @ self.word_kernel

    def __call__(self, encoded: Encoded, vectors: tf.Tensor, state: tf.Tensor) -> Read:
        context, weights = self.attention(encoded, state, self.word_query(vectors))
        output, state = self.cell(tf.concat([vectors, context], axis=1), state)
        return Read(output, context, weights, state)
