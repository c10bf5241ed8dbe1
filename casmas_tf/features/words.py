"""Raw strings to word ids, in TensorFlow's core ops: training and exports run the same code."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

UNKNOWN = 0

# "n't", each character of a script without spaces, and each mark that is not part of a word.
_OWN_TOKEN = r"n't\b|[\p{Han}\p{Hiragana}]|[^\p{L}\p{N}\p{M} ]"


def tokenize(texts: tf.Tensor | Sequence[str], *, lower: bool = True) -> tf.RaggedTensor:
    """Splits into words and marks.

    >>> tokenize(["A dog isn't here."]).to_list()
    [[b'a', b'dog', b'is', b"n't", b'here', b'.']]
    """
    texts = tf.convert_to_tensor(texts, tf.string)
    texts = tf.strings.lower(texts, encoding="utf-8") if lower else texts
    texts = tf.strings.regex_replace(texts, "\u2019", "'")
    texts = tf.strings.regex_replace(texts, r"[\p{Z}\p{Cc}]", " ")
    return tf.strings.split(tf.strings.regex_replace(texts, _OWN_TOKEN, r" \0 "))


class Vocabulary:
    """Known words, with ids from 1. Every other word has the id `UNKNOWN`."""

    def __init__(self, words: Sequence[str], *, max_tokens: int) -> None:
        self.words = tuple(words)
        self.max_tokens = max_tokens
        # No token is empty, so the empty key only keeps the table from being empty.
        keys = tf.constant(["", *self.words])
        initializer = tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(self)))
        self.table = tf.lookup.StaticHashTable(initializer, UNKNOWN)

    @classmethod
    def learn(cls, texts: Sequence[str], *, size: int, max_tokens: int) -> "Vocabulary":
        """The `size` most frequent words. Of equally frequent ones, the earliest come first."""
        words, _, counts = tf.unique_with_counts(tokenize(texts)[:, :max_tokens].flat_values)
        kept = words.numpy()[np.argsort(-counts.numpy(), kind="stable")[:size]]
        return cls([word.decode() for word in kept], max_tokens=max_tokens)

    def __len__(self) -> int:
        return len(self.words) + 1

    def __call__(self, texts: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        return self.lookup(tokenize(texts)[:, : self.max_tokens])

    def lookup(self, tokens: tf.RaggedTensor) -> tf.RaggedTensor:
        return tokens.with_flat_values(self.table.lookup(tokens.flat_values))
