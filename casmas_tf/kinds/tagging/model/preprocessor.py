"""Turns sentences into the `Words` that a tagger's members read."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from casmas_tf.backbone.frozen_encoders import encoder_of
from casmas_tf.kinds.tagging.data.sentences import Sentence, with_tabs
from casmas_tf.kinds.tagging.data.splits import TaggingData
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.models.preprocessor import Examples, Preprocessor
from casmas_tf.preprocessing.pretrained.by_word import ByWord
from casmas_tf.preprocessing.word_forms import Words
from casmas_tf.preprocessing.words import numbered


class SentencePreprocessor(Preprocessor):
    """Leaves the tokens as strings, because each member looks them up in its own way.

    Attributes:
        vocabulary: Maps a plain word to its place in the description's words, counting from 1.
        frozen: The encoder of `--embeddings`, if there is one.
    """

    def __init__(self, description: TaggingDescription) -> None:
        super().__init__(description)
        record = description.get("encoder")
        self.vocabulary = numbered(description["words"], first=1)
        self.frozen = ByWord(encoder_of(record)) if record else None

    def prepare(self, data: TaggingData) -> dict[str, Examples]:
        return {split: self._examples(sentences) for split, sentences in data.splits.items()}

    def _examples(self, sentences: Sequence[Sentence]) -> Examples:
        tokens_at = by_sentence([sentence.tokens for sentence in sentences], tf.string)
        states_at = None
        if self.frozen:
            states_at = self.frozen.cached_states([with_tabs(row.tokens) for row in sentences])

        def words(indices: tf.Tensor) -> Words:
            return Words(*tokens_at(indices), states_at(indices) if states_at else None)

        return Examples(len(sentences), words)


def by_sentence(
    rows: Sequence[Sequence[object]], dtype: tf.DType
) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    """Returns the function from some sentences' positions to their values in a row, and lengths."""
    with tf.device("CPU:0"):
        values = tf.constant([value for row in rows for value in row], dtype)
        all_lengths = tf.constant(list(map(len, rows)), tf.int32)
        all_ends = tf.cumsum(all_lengths)

    def gathered(indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lengths, ends = tf.gather(all_lengths, indices), tf.gather(all_ends, indices)
        return tf.gather(values, tf.ragged.range(ends - lengths, ends).values), lengths

    return gathered
