"""What the members of a converted tagger read of one sentence through the pretrained encoder."""

import functools
from collections.abc import Mapping

import tensorflow as tf

from casmas_tf.backbone.model import Backbone
from casmas_tf.backbone.words import MOST_PIECES, WordSequences
from casmas_tf.export.portable.sequences import GivenSequences, sequence_inputs
from casmas_tf.kinds.tagging.model.encoded import EncodedWords

ENCODER_INPUTS = {
    **sequence_inputs("windows", None),
    "word_pieces": tf.TensorSpec([None, MOST_PIECES], tf.int32),
    "piece_words": tf.TensorSpec([None], tf.int32),
}
"""The results of the client's `encoder_inputs`."""


class GivenWords(EncodedWords):
    """Words that a client has split into pieces."""

    def __init__(self, backbone: Backbone, given: Mapping[str, tf.Tensor]) -> None:
        self._backbone, self._given, self._kept = backbone, given, None
        self.shape_keys = given["shapes"]

    @functools.cached_property
    def windows(self) -> WordSequences:
        return _GivenWindows(self._backbone, self._given)


class _GivenWindows(WordSequences):
    """ONNX has no sums of segments, so the client says which rows to gather."""

    def __init__(self, backbone: Backbone, given: Mapping[str, tf.Tensor]) -> None:
        self.sequences, self._given = GivenSequences(backbone, given, "windows"), given

    def by_word(self, states: tf.Tensor) -> tf.Tensor:
        places = self._given["word_pieces"]
        counts = tf.reduce_sum(tf.cast(places >= 0, tf.float32), axis=1, keepdims=True)
        return tf.reduce_sum(_rows_or_zeros(states, places), axis=1) / counts

    def by_token(self, vectors: tf.Tensor) -> tf.Tensor:
        return _rows_or_zeros(vectors, self._given["piece_words"])


def _rows_or_zeros(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    is_row = tf.expand_dims(tf.cast(rows >= 0, tf.float32), rows.shape.rank)
    return tf.gather(values, tf.maximum(rows, 0)) * is_row
