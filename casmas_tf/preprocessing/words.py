"""Raw strings to word ids, in TensorFlow's core ops: training and exports run the same code."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.data.words import COMPOSING, FULL_WIDTH, OWN_TOKENS, SPACES, TO_ORDINARY_WIDTH
from casmas_tf.preprocessing.composing import composed
from casmas_tf.tracing import shared_in_exports

UNKNOWN = 0


@shared_in_exports
def tokenize(
    texts: tf.Tensor | Sequence[str], *, lower: bool = True, version: int = 3
) -> tf.RaggedTensor:
    """Splits into words and marks.

    >>> tokenize(["A dog isn't here."]).to_list()
    [[b'a', b'dog', b'is', b"n't", b'here', b'.']]
    """
    texts = tf.convert_to_tensor(texts, tf.string)
    texts = composed(texts) if version >= COMPOSING else texts
    texts = _in_ordinary_width(texts) if version > 1 else texts
    texts = tf.strings.lower(texts, encoding="utf-8") if lower else texts
    texts = tf.strings.regex_replace(texts, "\u2019", "'")
    texts = tf.strings.regex_replace(texts, SPACES[version], " ")
    return tf.strings.split(tf.strings.regex_replace(texts, OWN_TOKENS[version], r" \0 "))


def _in_ordinary_width(texts: tf.Tensor) -> tf.Tensor:
    decoded = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")
    codes = tf.maximum(decoded.char_values, 1)  # `lower` would end a text at a null character.
    codes += TO_ORDINARY_WIDTH * tf.cast(
        (codes >= FULL_WIDTH[0]) & (codes <= FULL_WIDTH[1]), tf.int32
    )
    narrow = tf.raw_ops.UnicodeEncode(
        input_values=codes, input_splits=decoded.row_splits, output_encoding="UTF-8"
    )
    return tf.reshape(narrow, tf.shape(texts))


def numbered(keys: Sequence[str], *, first: int = 0, default: int = 0) -> tf.lookup.StaticHashTable:
    """Returns a table that numbers the keys from `first` on, and gives any other the `default`."""
    numbers = tf.lookup.KeyValueTensorInitializer(keys, tf.range(first, first + len(keys)))
    return tf.lookup.StaticHashTable(numbers, default)


class Vocabulary:
    """Known words, with ids from 1. Every other word has the id `UNKNOWN`."""

    def __init__(self, words: Sequence[str], *, max_tokens: int, tokenizer: int = 3) -> None:
        self.words = tuple(words)
        self.max_tokens, self.tokenizer = max_tokens, tokenizer
        # No token is empty, so the empty key only keeps the table from being empty.
        self.table = numbered(["", *self.words], default=UNKNOWN)

    @classmethod
    def learn(
        cls,
        texts: Sequence[str],
        *,
        size: int,
        max_tokens: int,
        tokenizer: int = 3,
        rows: Sequence[int] | None = None,
    ) -> "Vocabulary":
        """The `size` most frequent words. Of equally frequent ones, the earliest come first.

        Args:
            rows: The row of each text. If it is given, a word must occur in more than one row.
        """
        tokens = tokenize(texts, version=tokenizer)[:, :max_tokens]
        words, places, counts = tf.unique_with_counts(tokens.flat_values)
        order = np.argsort(-counts.numpy(), kind="stable")
        if rows is not None:
            owners = tf.gather(np.array(rows), tokens.value_rowids())
            first = tf.math.unsorted_segment_min(owners, places, len(order))
            last = tf.math.unsorted_segment_max(owners, places, len(order))
            order = order[(first < last).numpy()[order]]
        kept = words.numpy()[order[:size]]
        return cls([word.decode() for word in kept], max_tokens=max_tokens, tokenizer=tokenizer)

    def __len__(self) -> int:
        return len(self.words) + 1

    def __call__(self, texts: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        return self.lookup(tokenize(texts, version=self.tokenizer)[:, : self.max_tokens])

    def lookup(self, tokens: tf.RaggedTensor) -> tf.RaggedTensor:
        return tokens.with_flat_values(self.table.lookup(tokens.flat_values))
