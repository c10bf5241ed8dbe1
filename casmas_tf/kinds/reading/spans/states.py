"""The pretrained encoder's frozen states of the words of windows and questions."""

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.layers import normalized
from casmas_tf.backbone.model import Backbone
from casmas_tf.backbone.words import WordSequences, word_pieces
from casmas_tf.cells.pieces import in_pieces
from casmas_tf.cells.products import in_precision
from casmas_tf.kinds.reading.spans.matching import READ_LAYERS

_MOST_KEPT_VALUES = 200_000_000  # Of two bytes each.


def word_states(backbone: Backbone, texts: tf.Tensor) -> tf.RaggedTensor:
    """Returns [texts, words, READ_LAYERS, width] for texts with tabs between their words.

    Each text is encoded alone, so its states are the same to the bit in any batch. They are rounded
    to the half precision in which a search keeps them.
    """
    words = tf.strings.split(texts, "\t")
    pieces, splits = word_pieces(backbone, words.values), tf.cast(words.row_splits, tf.int32)
    depths = [-(-len(backbone.layers) * (at + 1) // READ_LAYERS) for at in range(READ_LAYERS)]
    width = backbone.architecture["width"]

    def encode(one: slice) -> tf.Tensor:
        first, end = splits[one.start], splits[one.stop]
        read = WordSequences(backbone, pieces[first:end], tf.reshape(end - first, [1]))
        layers = (read.by_word(read.sequences.states(depth)) for depth in depths)
        scaled = [normalized(layer, tf.ones([width]), tf.zeros([width]), 1e-6) for layer in layers]
        return tf.cast(tf.stack(scaled, axis=1), tf.float16)

    with in_precision("float32"):
        empty = tf.zeros([0, READ_LAYERS, width], tf.float16)
        return words.with_values(in_pieces(encode, tf.size(texts), 1, empty))


class KeptStates:
    """Encodes a text when a member first reads it, and keeps its states while there is room.

    Attributes:
        most_words: How many words there is room for.
    """

    def __init__(self, backbone: Backbone) -> None:
        self._shape = [None, READ_LAYERS, backbone.architecture["width"]]
        self.most_words = _MOST_KEPT_VALUES // (READ_LAYERS * backbone.architecture["width"])
        self._kept, self._words = dict[bytes, np.ndarray](), 0
        self._encoded = tf.function(
            lambda texts: word_states(backbone, texts).values,
            input_signature=[tf.TensorSpec([None], tf.string)],
            autograph=False,
        )

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        """Returns the states of all the texts' words in a row."""
        missing = tf.ensure_shape(tf.numpy_function(self._missing, [texts], tf.string), [None])
        found = tf.numpy_function(self._read, [texts, missing, self._encoded(missing)], tf.float16)
        return tf.ensure_shape(found, self._shape)

    def _missing(self, texts: np.ndarray) -> np.ndarray:
        return np.array([text for text in dict.fromkeys(texts) if text not in self._kept], object)

    def _read(self, texts: np.ndarray, missing: np.ndarray, states: np.ndarray) -> np.ndarray:
        ends = np.cumsum([text.count(b"\t") + 1 for text in missing], dtype=int)
        new = dict(zip(missing, np.split(states, ends)[:-1], strict=True))
        for text, own in new.items():
            if self._words < self.most_words and text not in self._kept:
                self._kept[text] = own.copy()
                self._words += len(own)
        return np.concatenate([new[text] if text in new else self._kept[text] for text in texts])
