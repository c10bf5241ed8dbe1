"""One step of the decoder, with additive attention (Bahdanau et al. 2015)."""

from typing import NamedTuple

import tensorflow as tf

from casmas_tf.cells.decoders import Stepper


class Frames(NamedTuple):
    """Encoded clips, as attention reads them: two tensors [clips, steps, size] and their mask."""

    keys: tf.Tensor
    values: tf.Tensor
    real: tf.Tensor


class Attention(NamedTuple):
    """With s the decoder's previous state and h the encoded frames:

    e = w·tanh(Wa·h + Ua·s + b)      context = sum(softmax(e) * Wv·h)
    """

    query_kernel: tf.Tensor
    vector: tf.Tensor

    def weights(self, frames: Frames, state: tf.Tensor) -> tf.Tensor:
        """Maps [rows, state] to [clips, rows of a clip, steps]. Padding gets no weight."""
        units, size = self.query_kernel.shape
        queries = state[:, :units] @ self.query_kernel
        queries = tf.reshape(queries, [tf.shape(frames.keys)[0], -1, 1, size])
        energies = tf.reduce_sum(tf.tanh(frames.keys[:, None] + queries) * self.vector, 3)
        return tf.nn.softmax(tf.where(frames.real[:, None], energies, tf.float32.min))

    def context(self, frames: Frames, state: tf.Tensor) -> tf.Tensor:
        """Returns [rows, size]. Each clip has equally many rows."""
        context = self.weights(frames, state) @ frames.values
        return tf.reshape(context, [-1, frames.values.shape[-1]])


class Reader(NamedTuple):
    """A step of the decoder, as tensors."""

    cell: Stepper
    attention: Attention

    def __call__(
        self, frames: Frames, vectors: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the cell's output, the context and the next state."""
        context = self.attention.context(frames, state)
        output, state = self.cell(tf.concat([vectors, context], axis=1), state)
        return output, context, state
