"""The trainable step from what a reader gives to the vectors that the cell reads."""

import abc
import math
from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Lookup, Vectors
from casmas_tf.cells.products import multiply
from casmas_tf.cells.variables import uniform_variable


class Inputs(abc.ABC):
    variables: dict[str, tf.Variable]
    axes: dict[str, Axes]

    @abc.abstractmethod
    def __call__(
        self, values: tf.RaggedTensor, examples: tf.Tensor, rate: float, seed: tf.Tensor | None
    ) -> Vectors:
        """The vectors of all tokens, end to end, with dropout at this `rate`.

        Independent masks would make two equal texts look unequal in training, and equal afterwards.

        Args:
            examples: The batch size. Texts `i` and `i + examples` belong to the same example.
        """


class LearnedVectors(Inputs):
    def __init__(self, words: Sequence[str], width: int, seed: int) -> None:
        self.word_vectors = uniform_variable("word_vectors", [len(words) + 1, width], 0.2, seed)
        self.variables = {"word_vectors": self.word_vectors}
        self.axes = {"word_vectors": (["", *words], Role.FIXED)}

    def __call__(
        self, values: tf.RaggedTensor, examples: tf.Tensor, rate: float, seed: tf.Tensor | None
    ) -> Lookup:
        """All occurrences of a word in the batch share one dropout mask."""
        with tf.device("CPU:0"):
            distinct, places = tf.unique(values.flat_values)
        return Lookup(dropout(tf.gather(self.word_vectors, distinct), rate, seed), places)


class MixedLayers(Inputs):
    """A softmax mix of a frozen encoder's layers, times a scale, projected to the cell's input."""

    def __init__(self, layers: int, frozen_width: int, width: int, seed: int) -> None:
        limit = 0.5 / math.sqrt(frozen_width)
        self.variables = {
            "layer_mix": tf.Variable(tf.zeros([layers]), name="layer_mix"),
            "layer_scale": tf.Variable(tf.ones([1]), name="layer_scale"),
            "projection": uniform_variable("projection", [frozen_width, width], limit, seed),
        }
        self.axes = {name: [Role.FIXED] * one.shape.rank for name, one in self.variables.items()}

    def __call__(
        self, values: tf.RaggedTensor, examples: tf.Tensor, rate: float, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """All tokens of an example share one dropout mask."""
        mix, scale, projection = self.variables.values()
        weights = scale * tf.nn.softmax(mix)
        mixed = tf.reduce_sum(tf.cast(values.flat_values, tf.float32) * weights[:, None], axis=1)
        if seed is not None:
            masks = dropout(tf.ones([examples, projection.shape[0]]), rate, seed)
            mixed *= tf.gather(masks, values.value_rowids() % examples)
        return multiply(mixed, projection)
