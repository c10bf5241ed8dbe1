"""The model of texts: token vectors, an encoder, max-pooling and a linear head."""

import abc
import copy
import math
from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred, Encoder, spelled_out
from casmas_tf.cells.inputs import Inputs
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.features.readers import Tokens


class TextModel(abc.ABC):
    """Maps tokens to [batch, outputs]. A batch has all first texts, then all second texts.

    Attributes:
        texts: How many an example has.
    """

    texts: int
    encoders: Sequence[Encoder] = ()

    def __call__(
        self, tokens: Tokens, architecture: tf.Tensor | None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Returns the outputs. Passing a `seed` turns on training mode, and so dropout."""
        return self.bind(tokens, seed)(architecture)

    @abc.abstractmethod
    def bind(self, tokens: Tokens, seed: tf.Tensor | None = None) -> Deferred:
        """Does the work that all architectures share.

        Returns a function from an architecture to the outputs.
        """

    @abc.abstractmethod
    def bind_texts(self, tokens: Tokens) -> Deferred:
        """Like `bind`, but the function returns one vector for each text."""

    @abc.abstractmethod
    def extract(self, architecture: tf.Tensor | None) -> "TextModel":
        """The same model with only this architecture's weights, in ordinary ops."""

    @property
    @abc.abstractmethod
    def own_variables(self) -> dict[str, tf.Variable]: ...

    @property
    def weights(self) -> list[tf.Variable]:
        shared = [value for encoder in self.encoders for value in encoder.variables.values()]
        return [*shared, *self.own_variables.values()]


def head_variables(features: int, outputs: int, seed: int) -> dict[str, tf.Variable]:
    kernel = uniform_variable("head_kernel", [features, outputs], 1 / math.sqrt(features), seed)
    return {"head_kernel": kernel, "head_bias": tf.Variable(tf.zeros([outputs]), name="head_bias")}


class PoolingModel(TextModel):
    """Pools two texts to u and v, and reads [u; v; |u - v|; u * v]. Of a single text it reads u.

    In a choice, each alternative is paired with the first text, and gets one output.

    Args:
        encoders: One for all texts, or one for the first and one for the others.
        marked: Whether only the marked tokens are pooled.
    """

    def __init__(
        self,
        encoders: Sequence[Encoder],
        inputs: Inputs,
        *,
        texts: int,
        outputs: int,
        marked: bool,
        dropout: float,
        seed: int,
    ) -> None:
        self.encoders, self.inputs = tuple(encoders), inputs
        self.texts, self.marked, self.dropout = texts, marked, dropout
        features = (4 if texts > 1 else 1) * encoders[0].output_size
        self._head = head_variables(features, outputs, seed)

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return {**self.inputs.variables, **self._head}

    def bind(self, tokens: Tokens, seed: tf.Tensor | None = None) -> Deferred:
        seeds = [None] * 3 if seed is None else tf.unstack(tf.random.split(seed, 3))
        size = tokens.values.nrows() // self.texts
        sides = [tokens] if len(self.encoders) == 1 else [tokens.rows(0, size), tokens.rows(size)]
        encoders = [
            self.bind_texts(own, side=side, examples=size, seed=seeds[side])
            for side, own in enumerate(sides)
        ]

        return lambda architecture: self.head(
            tf.concat([encode(architecture) for encode in encoders], axis=0), seeds[2]
        )

    def head(self, pooled: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Maps the vectors of all texts to [examples, outputs]."""
        (kernel, bias), (u, *vs) = self._head.values(), tf.split(pooled, self.texts)
        features = [tf.concat([u, v, tf.abs(u - v), u * v], axis=1) for v in vs] or [u]
        outputs = [dropout(one, self.dropout, seed) @ kernel for one in features]
        return tf.concat(outputs, axis=1) + bias

    def bind_texts(
        self,
        tokens: Tokens,
        *,
        side: int = 0,
        examples: tf.Tensor | int = 1,
        seed: tf.Tensor | None = None,
    ) -> Deferred:
        """Pools each text to one vector. An empty text gets zeros."""
        values = tokens.values
        with tf.device("CPU:0"):
            lengths, owners = tf.cast(values.row_lengths(), tf.int32), values.value_rowids()
        vectors = self.inputs(values, examples, self.dropout, seed)
        if tokens.scales is not None:
            vectors = spelled_out(vectors) * tokens.scales.flat_values[:, None]
        read = self.encoders[side].bind(vectors, lengths, seed)
        if self.marked:
            places = tf.ragged.range(values.row_lengths()).flat_values
            starts, ends = tf.unstack(tf.gather(tokens.spans, owners), 2, axis=1)
            owners = tf.where((starts <= places) & (places < ends), owners, -1)
            lengths = tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, values.nrows())

        def encode(architecture: tf.Tensor | None) -> tf.Tensor:
            pooled = tf.math.unsorted_segment_max(read(architecture), owners, values.nrows())
            return tf.where(lengths[:, None] > 0, pooled, 0.0)

        return encode

    def extract(self, architecture: tf.Tensor | None) -> "PoolingModel":
        model = copy.copy(self)
        model.encoders = tuple(encoder.for_requests(architecture) for encoder in self.encoders)
        return model
