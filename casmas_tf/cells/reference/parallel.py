"""Encoders without a recurrence. They are as wide as a cell's two directions together.

The convolution has no second, static channel. The Transformer has no dropout inside its blocks.
"""

import abc
import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from casmas_tf.cells.encoders import Deferred, Encoder, Vectors, on_padded, spelled_out
from casmas_tf.extras import import_extra
from casmas_tf.seeds import derive_seed


class ParallelEncoder(Encoder):
    def __init__(self, layers: Sequence[keras.layers.Layer], input_size: int, units: int) -> None:
        self.layers, self.input_size, self.output_size = layers, input_size, 2 * units
        self(tf.zeros([1, input_size]), tf.ones([1], tf.int32))
        weights = [weight for layer in layers for weight in layer.trainable_weights]
        self.variables = {
            f"{place}/{weight.name}": weight.value for place, weight in enumerate(weights)
        }

    @abc.abstractmethod
    def encode(self, vectors: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Maps [tokens, input_size] to [tokens, output_size]."""

    @abc.abstractmethod
    def encode_padded(self, rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Does the same for [batch, steps, input_size], whose padding is zeros."""

    def bind(self, inputs: Vectors, lengths: tf.Tensor, seed: tf.Tensor | None = None) -> Deferred:
        outputs = self.encode(
            tf.ensure_shape(spelled_out(inputs), [None, self.input_size]), lengths
        )
        return lambda: outputs


class ConvolutionalEncoder(ParallelEncoder):
    """Filters over 3, 4 and 5 tokens, and a ReLU (Kim 2014). The model takes their maximum."""

    WIDTHS = (3, 4, 5)

    def __init__(self, *, input_size: int, units: int, seed: int) -> None:
        layers = [
            keras.layers.Conv1D(
                filters,
                width,
                padding="same",
                activation="relu",
                kernel_initializer=keras.initializers.GlorotUniform(derive_seed(seed, str(width))),
            )
            for place, width in enumerate(self.WIDTHS)
            if (filters := len(range(place, 2 * units, len(self.WIDTHS))))
        ]
        super().__init__(layers, input_size, units)

    def encode(self, vectors: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Convolves all sequences as one row, with enough zeros between them to keep them apart."""
        gap, tokens = max(self.WIDTHS) // 2, tf.range(tf.shape(vectors)[0])
        places = tokens + gap * tf.searchsorted(tf.cumsum(lengths), tokens, side="right")
        row = tf.math.unsorted_segment_sum(
            vectors, places, tf.size(tokens) + gap * tf.size(lengths) + 1
        )
        filtered = self.encode_padded(row[None], tf.shape(row)[:1])
        return tf.gather_nd(filtered, tf.stack([tf.zeros_like(places), places], axis=1))

    def encode_padded(self, rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        return tf.concat([layer(rows) for layer in self.layers], axis=2)


class TransformerEncoder(ParallelEncoder):
    """Two blocks of Vaswani et al. 2017, with four heads and sines for the positions.

    Without warm-up, it collapses to the majority class at a learning rate that suits the other
    encoders. The wider it is, the lower the rate at which that happens.
    """

    BLOCKS, HEADS = 2, 4
    _UNITS_AT_FULL_RATE = 8

    def __init__(self, *, input_size: int, units: int, seed: int) -> None:
        hub, width = import_extra("keras_hub", "pretrained").layers, 2 * units
        blocks = [
            hub.TransformerEncoder(4 * width, min(self.HEADS, width)) for _ in range(self.BLOCKS)
        ]
        self.rate_scale = min(1.0, self._UNITS_AT_FULL_RATE / units)
        self._positions = hub.SinePositionEncoding()
        super().__init__([keras.layers.Dense(width, use_bias=False), *blocks], input_size, units)
        # A block would give all its kernels one seed, and so the same values.
        for name, variable in self.variables.items():
            if name.endswith("kernel"):
                limit = math.sqrt(3 / (4 * width if variable.shape[0] == 4 * width else width))
                seeds = [derive_seed(seed, name), 0]
                variable.assign(tf.random.stateless_uniform(variable.shape, seeds, -limit, limit))

    def encode(self, vectors: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        return on_padded(self.encode_padded, vectors, lengths, self.input_size)

    def encode_padded(self, rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        projection, *blocks = self.layers
        states = projection(rows) * math.sqrt(self.output_size)
        states += self._positions(states)
        real = tf.sequence_mask(lengths, tf.shape(rows)[1])
        for block in blocks:
            states = block(states, padding_mask=real)
        return states
