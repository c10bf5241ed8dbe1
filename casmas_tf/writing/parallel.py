"""A non-autoregressive decoder, which writes all words at once (Libovický and Helcl 2018)."""

import tensorflow as tf

from casmas_tf.cells.products import multiply
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.writing.attention import Encoded
from casmas_tf.writing.decoding import Beams
from casmas_tf.writing.marks import END, UNKNOWN
from casmas_tf.writing.transformer import Block, Stack

_IMPOSSIBLE = 10.0  # The loss of each word of a target that is too long for its slots.


class ParallelWriter:
    """An encoder gives each source word some `slots`, and each of those a word or a blank.

    Equal neighbours are merged and blanks dropped, as in connectionist temporal classification.
    `END` serves as the blank. The other arguments are a `Transformer`'s.
    """

    def __init__(self, block: Block, read: int, written: int, seed: int, slots: int) -> None:
        self._encoder, self._slots = Stack("encoder", block, seed, is_decoder=False), slots
        width = block.width
        shapes = {"word_vectors": [read, width], "slot_kernel": [width, slots * width]}
        shapes["word_kernel"] = [width, written]
        self.variables = self._encoder.variables | {
            name: uniform_variable(name, shape, width**-0.5 if "kernel" in name else 1.0, seed)
            for name, shape in shapes.items()
        }

    def encoded(self, ids: tf.Tensor, real: tf.Tensor, seed: tf.Tensor | None = None) -> Encoded:
        """Its values are each slot's logits."""
        weights, (width, written) = self.variables, self.variables["word_kernel"].shape
        outputs, *_ = self._encoder(tf.gather(weights["word_vectors"], ids), real, seed=seed)
        slots = tf.nn.relu(multiply(tf.reshape(outputs, [-1, width]), weights["slot_kernel"]))
        logits = multiply(tf.reshape(slots, [-1, width]), weights["word_kernel"])
        logits = tf.reshape(logits, [tf.shape(ids)[0], -1, written])
        real = tf.reshape(tf.stack([real] * self._slots, axis=2), tf.shape(logits)[:2])
        return Encoded(logits, logits, real)

    def losses(
        self, encoded: Encoded, words: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Each row's negative log-probability, summed over all ways to fill the slots."""
        places = tf.where(words != END)
        shape = tf.shape(words, tf.int64)
        # TensorFlow's op takes the last class for the blank.
        losses = tf.compat.v1.nn.ctc_loss(
            tf.SparseTensor(places, tf.gather_nd(words, places) - 1, shape),
            tf.roll(encoded.values, -1, axis=2),
            slots := tf.reduce_sum(tf.cast(encoded.real, tf.int32), axis=1),
            ignore_longer_outputs_than_inputs=True,
            time_major=False,
        )
        repeats = tf.cast((words[:, 1:] == words[:, :-1]) & (words[:, 1:] != END), tf.int32)
        fits = lengths - 1 + tf.reduce_sum(repeats, axis=1) <= slots
        return tf.where(fits, losses, _IMPOSSIBLE * tf.cast(lengths, tf.float32))

    def beams(self, encoded: Encoded, count: int) -> Beams:
        """Each further answer has the runner-up in one of the least certain slots.

        An answer has `END` wherever a slot adds no word.
        """
        barred = tf.one_hot(UNKNOWN, encoded.values.shape[2], -1e9, 0.0)
        gains, options = tf.math.top_k(tf.nn.log_softmax(encoded.values) + barred, 2)
        real, steps = encoded.real, tf.shape(encoded.real)[1]
        costs = tf.where(real, gains[..., 1] - gains[..., 0], -1e30)
        costs = tf.pad(costs, [[0, 0], [0, count]], constant_values=-1e30)
        costs, places = tf.math.top_k(costs, count - 1)
        places = tf.pad(places, [[0, 0], [1, 0]], constant_values=-1)
        is_changed = places[..., None] == tf.range(steps)
        words = tf.where(is_changed, options[:, None, :, 1], options[:, None, :, 0])
        is_new = words != tf.pad(words[..., :-1], [[0, 0], [0, 0], [1, 0]])
        best = tf.reduce_sum(tf.where(real, gains[..., 0], 0.0), axis=1, keepdims=True)
        scores = best + tf.pad(costs, [[0, 0], [1, 0]])
        return Beams(tf.where(is_new & real[:, None], words, END), scores)
