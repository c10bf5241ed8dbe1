"""The pair classifier: word vectors, an encoder, max-pooling and a linear head."""

import copy
import math
from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.cells.encoders import Encoder
from casmas_tf.seeds import derive_seed
from casmas_tf.tasks.dropout import dropout


class PairModel:
    """Pools the two texts to u and v, and classifies [u; v; |u - v|; u * v].

    Args:
        encoders: One for both texts, or one for each.
    """

    def __init__(
        self,
        encoders: Sequence[Encoder],
        *,
        vocabulary_size: int,
        classes: int,
        dropout: float,
        seed: int,
    ) -> None:
        def variable(name: str, shape: list[int], limit: float) -> tf.Variable:
            values = tf.random.stateless_uniform(shape, [derive_seed(seed, name), 0], -limit, limit)
            return tf.Variable(values, name=name)

        self.encoders = tuple(encoders)
        self.dropout = dropout
        features = 4 * encoders[0].output_size
        self.word_vectors = variable("word_vectors", [vocabulary_size, encoders[0].input_size], 0.2)
        self.head_kernel = variable("head_kernel", [features, classes], 1 / math.sqrt(features))
        self.head_bias = tf.Variable(tf.zeros([classes]), name="head_bias")

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        names = ("word_vectors", "head_kernel", "head_bias")
        return {name: getattr(self, name) for name in names}

    def logits(
        self,
        first: tf.RaggedTensor,
        second: tf.RaggedTensor,
        architecture: tf.Tensor | None,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Maps word ids to [batch, classes]. A `seed` turns training, and so dropout, on."""
        seeds = [None] * 3 if seed is None else tf.unstack(tf.random.split(seed, 3))
        if len(self.encoders) == 1:
            both = self.encode(tf.concat([first, second], axis=0), architecture, seed=seeds[0])
            u, v = tf.split(both, 2)
        else:
            u = self.encode(first, architecture, seed=seeds[0])
            v = self.encode(second, architecture, side=1, seed=seeds[1])
        features = dropout(tf.concat([u, v, tf.abs(u - v), u * v], axis=1), self.dropout, seeds[2])
        return features @ self.head_kernel + self.head_bias

    def encode(
        self,
        words: tf.RaggedTensor,
        architecture: tf.Tensor | None,
        *,
        side: int = 0,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Maps word ids to one vector a text. An empty text gets zeros."""
        lengths = tf.cast(words.row_lengths(), tf.int32)
        # A word loses the same features wherever it stands in the batch. Independent masks would
        # make two equal texts look unequal in training, and equal afterwards.
        distinct, places = tf.unique(words.flat_values)
        vectors = tf.gather(
            dropout(tf.gather(self.word_vectors, distinct), self.dropout, seed), places
        )
        outputs = self.encoders[side](vectors, lengths, architecture, training=seed is not None)
        pooled = tf.math.unsorted_segment_max(outputs, words.value_rowids(), words.nrows())
        return tf.where(lengths[:, None] > 0, pooled, 0.0)

    def extract(self, architecture: tf.Tensor | None) -> "PairModel":
        """The same model on plain encoders that hold only this architecture's weights."""
        model = copy.copy(self)
        model.encoders = tuple(encoder.extract(architecture) for encoder in self.encoders)
        return model
