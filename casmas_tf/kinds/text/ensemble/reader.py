"""Reads texts for an ensemble: as words, and also as a frozen encoder's tokens if it has one."""

from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.cells.choice import LINEAR_TOKENS
from casmas_tf.features.pretrained.choice import encoder_of
from casmas_tf.features.pretrained.reader import FrozenReader
from casmas_tf.features.readers import Prepared, Reader, Tokens
from casmas_tf.features.words import tokenize
from casmas_tf.kinds.text.description import TextDescription


class EnsembleReader(Reader):
    """Leaves words as strings, because each member looks them up in its own way.

    Attributes:
        frozen: The reader of the frozen encoder, or None.
    """

    def __init__(self, description: TextDescription) -> None:
        max_tokens, marked = description["max_tokens"], description["form"] == "marked"
        super().__init__(max_tokens if marked else max(max_tokens, LINEAR_TOKENS), marked=marked)
        self._tokenizer, self.frozen = description.get("tokenizer", 1), None
        if record := description.get("encoder"):
            self.frozen = FrozenReader(encoder_of(record), max_tokens, marked=marked)
        self.resources = self.frozen.resources if self.frozen else {}

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return tokenize(texts, version=self._tokenizer)

    def encode(self, tokens: Tokens) -> Tokens:
        return tokens

    def __call__(self, texts: tf.Tensor | Sequence[str]) -> Tokens:
        texts = tf.convert_to_tensor(texts, tf.string)
        if not self.frozen:
            return self.cut(texts)
        pieces = self.frozen.cut(texts)
        return _joined(self.cut(texts), pieces, self.frozen.encode(pieces))

    def prepare(self, texts: Sequence[str]) -> Prepared:
        if not self.frozen:
            return super().prepare(texts)
        with tf.device("CPU:0"):
            words, pieces = (one.cut(tf.constant(texts, tf.string)) for one in (self, self.frozen))
        states = self.frozen.prepare(texts)
        return lambda indices: _joined(words.at(indices), pieces.at(indices), states(indices))


def _joined(words: Tokens, pieces: Tokens, states: Tokens) -> Tokens:
    return words._replace(frozen=pieces._replace(states=states.values.flat_values))
