"""Hashed n-grams and overlap figures, in TensorFlow's core ops, so exports can compute them."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from casmas_tf.cells.alignment import stems_of
from casmas_tf.data.words import UNSPACED
from casmas_tf.preprocessing.subwords import character_ngrams

OVERLAP_FIGURES = 13
GROUPS = 4
"""A key's remainder by this number is its group, such as words or character n-grams."""

WORD_GROUP = 3
"""The group of the keys that only weigh a pair's words for `overlap`, and are no features."""

_CHARACTER_WIDTHS = (2, 3, 4, 5)
_HASHES = 2**36  # So many that two n-grams of a task hardly ever share one.
_KEYS = 16 * _HASHES


class Bag(NamedTuple):
    """Hashed items, such as words or n-grams, each with the row that it belongs to."""

    rows: tf.Tensor
    keys: tf.Tensor


class Pairs:
    """Compares text `i` with text `i + count / 2`, by their words, stems and bigrams."""

    def __init__(self, owners: tf.Tensor, words: tf.Tensor, count: tf.Tensor) -> None:
        self._owners, self._size = owners, count // 2
        stems = stems_of(words)
        views = [Bag(owners, _hash(words)), Bag(owners, _hash(stems)), _bigrams(owners, words)]
        texts = tf.concat([view.rows for view in views], axis=0)
        keys = tf.concat([3 * view.keys + n for n, view in enumerate(views)], axis=0)
        distinct, places = tf.unique(texts % self._size * _KEYS + keys)
        sides = 1 + texts // self._size
        low = tf.math.unsorted_segment_min(sides, places, tf.size(distinct))
        high = tf.math.unsorted_segment_max(sides, places, tf.size(distinct))
        # For each distinct item of a pair: 0 if both texts have it, or else 1 or 2.
        self._sides = tf.where(low == high, low, 0)
        self._rows, self._views = distinct // _KEYS, distinct % _KEYS % 3
        self._hashes = distinct % _KEYS // 3

    def items(self) -> Bag:
        """Returns the words and the bigrams of each pair, told apart by which texts have them."""
        kept = tf.where(self._views != 1)[:, 0]
        keys = GROUPS * (3 * self._hashes + self._sides) + self._views // 2
        return Bag(tf.gather(self._rows, kept), tf.gather(keys, kept))

    def words(self) -> Bag:
        """Returns the distinct words of each pair."""
        kept = tf.where(self._views == 0)[:, 0]
        return Bag(tf.gather(self._rows, kept), GROUPS * tf.gather(self._hashes, kept) + WORD_GROUP)

    def overlap(self, word_idf: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        """Returns figures about how much the texts share, [pairs, OVERLAP_FIGURES].

        They are the two lengths, the number of shared words, stems and bigrams, and the shared part
        of each text by each of those three and by words weighted with `word_idf`.
        """
        weights = tf.where(self._views == 0, word_idf(GROUPS * self._hashes + WORD_GROUP), 0.0)
        columns = tf.concat([tf.one_hot(self._views, 3), weights[:, None]], axis=1)
        sums = tf.math.unsorted_segment_sum(columns, 3 * self._rows + self._sides, 3 * self._size)
        shared, first, second = tf.unstack(tf.reshape(sums, [-1, 3, 4]), axis=1)
        ones = tf.ones_like(self._owners, tf.float32)
        lengths = tf.math.unsorted_segment_sum(ones, self._owners, 2 * self._size)
        counts = tf.concat([tf.transpose(tf.reshape(lengths, [2, -1])), shared[:, :3]], axis=1)
        shares = [tf.math.divide_no_nan(shared, shared + rest) for rest in (first, second)]
        return tf.concat([tf.math.log1p(counts), *shares], axis=1)


def text_items(owners: tf.Tensor, words: tf.Tensor) -> Bag:
    """Returns the words and bigrams of each text, and the character n-grams of its words."""
    bigrams = _bigrams(owners, words)
    # In a script without spaces each letter is a token, so the two before it are added.
    doubles = tf.strings.join([_previous(owners, words), words])
    triples = tf.strings.join([_previous(owners, doubles), words])
    runs = tf.where(tf.strings.regex_full_match(words, f"[{UNSPACED}]+"), triples, words)
    places, hashes = character_ngrams(runs, _CHARACTER_WIDTHS, _HASHES)
    return Bag(
        tf.concat([owners, bigrams.rows, tf.gather(owners, places)], axis=0),
        tf.concat([GROUPS * _hash(words), GROUPS * bigrams.keys, GROUPS * hashes + 1], axis=0),
    )


def counted(items: Bag) -> tuple[Bag, tf.Tensor]:
    """Returns each row's distinct items, and how often each occurs in the row."""
    distinct, _, counts = tf.unique_with_counts(items.rows * _KEYS + items.keys)
    return Bag(distinct // _KEYS, distinct % _KEYS), tf.cast(counts, tf.float32)


def _hash(items: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(items, _HASHES)


def _bigrams(owners: tf.Tensor, words: tf.Tensor) -> Bag:
    return Bag(owners, _hash(tf.strings.join([_previous(owners, words), words], " ")))


def _previous(owners: tf.Tensor, words: tf.Tensor) -> tf.Tensor:
    """Returns the word before each word. Before a text's first word there is an empty one."""
    follows = owners == tf.concat([tf.constant([-1], tf.int64), owners], axis=0)[:-1]
    return tf.where(follows, tf.concat([[""], words], axis=0)[:-1], "")
