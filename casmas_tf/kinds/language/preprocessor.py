"""Turns raw text into token ids."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.data.words import composes
from casmas_tf.kinds.language.corpus import END, PUNCTUATION, SPACES, Corpus, tokens_of
from casmas_tf.kinds.language.description import LanguageDescription
from casmas_tf.models.preprocessor import Examples, Preprocessor
from casmas_tf.preprocessing.composing import composed
from casmas_tf.preprocessing.words import numbered

END_ID, UNKNOWN_ID = 0, 1


class TokenPreprocessor(Preprocessor):
    """An example is one token of a split's text.

    Attributes:
        table: Maps a token to its id.
    """

    description: LanguageDescription

    def __init__(self, description: LanguageDescription) -> None:
        super().__init__(description)
        self.table = numbered(description["tokens"], default=UNKNOWN_ID)

    def prepare(self, data: Corpus) -> dict[str, Examples]:
        return {split: self._examples(lines) for split, lines in data.splits.items()}

    def tokens(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Follows `corpus.tokens_of`, without the last `END`."""
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        texts = tf.strings.regex_replace(texts, "\r\n?", END)
        texts = composed(texts) if composes(self.description) else texts
        if self.description["unit"] == "characters":
            return tf.strings.unicode_split(texts, "UTF-8")
        apart = f"{PUNCTUATION}|{END}" if self.description["splits_punctuation"] else END
        texts = tf.strings.regex_replace(texts, apart, r" \0 ")
        pieces = tf.strings.split(tf.strings.regex_replace(texts, f"[{SPACES}]", " "), " ")
        return tf.ragged.boolean_mask(pieces, pieces != "")

    def _examples(self, lines: Sequence[str]) -> Examples:
        description = self.description
        places = {token: place for place, token in enumerate(description["tokens"])}
        tokens = tokens_of(END.join(lines), description["unit"], description["splits_punctuation"])
        with tf.device("CPU:0"):
            ids = tf.constant([places.get(token, UNKNOWN_ID) for token in tokens], tf.int32)
        return Examples(len(tokens), functools.partial(tf.gather, ids))
