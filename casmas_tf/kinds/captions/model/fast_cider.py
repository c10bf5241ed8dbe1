"""CIDEr inside the graph, on word ids, as the search's reward."""

import collections
import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import tensorflow as tf

ORDERS = 4
SIGMA = 6.0

Gram = tuple[Hashable, ...]


class FastCider:
    """Gives a caption the score that pycocoevalcap would, among all the clips of `references`.

    Each n-gram of the references has a number, which is found from that of its first n - 1 words.
    Weights and norms of the references are computed once.

    Args:
        references: The words of each reference of each clip.
        ids: The words that a caption can have. Others count in the references all the same.
    """

    def __init__(
        self, references: Sequence[Sequence[Sequence[str]]], ids: Mapping[str, int]
    ) -> None:
        counts = [[_grams(words) for words in clip] for clip in references]
        clips_with = collections.Counter(gram for clip in counts for gram in set().union(*clip))
        weight = {gram: math.log(len(counts) / count) for gram, count in clips_with.items()}
        possible = [gram for gram in weight if all(word in ids for word in gram)]
        # 0 is for an n-gram that no reference has, and 1 for the empty one.
        numbers = {gram: number for number, gram in enumerate([(), *possible], start=1)}
        self._words = max(ids.values(), default=0) + 1
        self._extend = _table(
            {
                numbers[gram[:-1]] * self._words + ids[str(gram[-1])]: numbers[gram]
                for gram in possible
            }
        )
        self._weights = tf.constant([math.log(len(counts)), 0.0, *map(weight.get, possible)])

        flat = [grams for clip in counts for grams in clip]
        self._stride = len(flat)
        self._counts = _table(
            {
                numbers[gram] * self._stride + reference: count
                for reference, grams in enumerate(flat)
                for gram, count in grams.items()
                if gram in numbers
            }
        )
        squares = np.zeros([len(flat), ORDERS], np.float32)
        for reference, grams in enumerate(flat):
            for gram, count in grams.items():
                squares[reference, len(gram) - 1] += (count * weight[gram]) ** 2
        self._norms = tf.constant(np.sqrt(squares))
        self._lengths = tf.constant([float(len(words)) for clip in references for words in clip])
        self._references = tf.RaggedTensor.from_row_lengths(
            tf.range(len(flat), dtype=tf.int64), [len(clip) for clip in references]
        )

    def __call__(self, clips: tf.Tensor, words: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Maps the clips' numbers, and `words` [clips, steps] of these `lengths`, to [clips]."""
        numbers, repeats, real = grams_at(tf.cast(words, tf.int64), lengths, self._extended)
        squares = real * tf.square(tf.gather(self._weights, numbers))
        # An n-gram is met at each of its places, so a place counts for one of its repeats.
        norms = tf.sqrt(tf.reduce_sum(repeats * squares, axis=2))

        own = tf.gather(self._references, clips)
        reference, clip = own.values, own.value_rowids()
        keys = tf.gather(numbers, clip) * self._stride + reference[:, None, None]
        theirs, ours = tf.cast(self._counts.lookup(keys), tf.float32), tf.gather(repeats, clip)
        products = tf.minimum(ours, theirs) * theirs * tf.gather(squares, clip) / ours
        cosines = tf.math.divide_no_nan(
            tf.reduce_sum(products, axis=2),
            tf.gather(norms, clip) * tf.gather(self._norms, reference),
        )
        # pycocoevalcap measures a length in bigrams, which differs only for an empty text.
        length = tf.maximum(tf.cast(tf.gather(lengths, clip), tf.float32), 1.0)
        closeness = tf.exp(
            -tf.square(length - tf.gather(self._lengths, reference)) / (2 * SIGMA**2)
        )
        scores = 10 * closeness * tf.reduce_mean(cosines, axis=1)
        return tf.math.unsorted_segment_mean(scores, clip, tf.size(clips))

    def _extended(self, prefixes: tf.Tensor | None, words: tf.Tensor) -> tf.Tensor:
        return self._extend.lookup((1 if prefixes is None else prefixes) * self._words + words)


def grams_at(
    words: tf.Tensor,
    lengths: tf.Tensor,
    extended: Callable[[tf.Tensor | None, tf.Tensor], tf.Tensor],
) -> list[tf.Tensor]:
    """Of the n-gram at each place: its number, how often it occurs, and whether there is one.

    Each is [captions, orders, steps].

    Args:
        extended: Gives an n-gram's number from that of its first n - 1 words, and its last word.
    """
    steps = tf.shape(words)[1]
    number, same, orders = None, True, []
    for order in range(ORDERS):
        last = tf.pad(words, [[0, 0], [0, order]])[:, order:]
        real = tf.sequence_mask(lengths - order, steps)
        number = extended(number, last)
        same &= tf.equal(last[:, :, None], last[:, None, :]) & real[:, None, :]
        repeats = tf.maximum(tf.reduce_sum(tf.cast(same, tf.float32), axis=2), 1.0)
        orders.append((number, repeats, tf.cast(real, tf.float32)))
    return [tf.stack(column, axis=1) for column in zip(*orders, strict=True)]


def _grams(words: Sequence[str]) -> collections.Counter[Gram]:
    return collections.Counter(
        tuple(words[start : start + order])
        for order in range(1, ORDERS + 1)
        for start in range(len(words) - order + 1)
    )


def _table(entries: Mapping[int, int]) -> tf.lookup.StaticHashTable:
    """Other keys give 0. The key -1 only keeps the table from being empty."""
    keys, values = (np.array([-1, *column], np.int64) for column in (entries, entries.values()))
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), 0)
