"""Captions as the n-gram vectors by which CIDEr compares them.

CIDEr is nearly an inner product of two such vectors. So the CIDEr that a caption can expect is
one inner product with the expected vector of the clip's references, however that is estimated.
`FastCider` computes the exact score, but needs the references themselves.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from casmas_tf.kinds.captions.model.fast_cider import ORDERS, SIGMA, grams_at
from casmas_tf.writing.decoding import Decoded
from casmas_tf.writing.marks import END, MARKS

_MOST_GRAMS, _CAPTIONS_A_CALL = 30_000, 2048


class Vectors(NamedTuple):
    """Sparse vectors: the `numbers` of some n-grams and their `values`, both [..., entries]."""

    numbers: tf.Tensor
    values: tf.Tensor

    def matrix(self, size: int) -> sparse.csr_array:
        numbers, values = map(np.asarray, self)
        places = np.nonzero(values)
        return sparse.csr_array((values[places], (places[0], numbers[places])), (len(values), size))


class Grams:
    """The n-grams that the captions of at least two training clips have.

    They are numbered from 1, and 0 stands for all others. A caption is a row of word ids, which is
    filled up with `END`.

    Args:
        size: The number of n-grams, including 0.
        words: The size of the vocabulary.
    """

    def __init__(self, size: int, words: int, max_words: int) -> None:
        self.size, self.words, self.max_words = size, words, max_words
        self.variables = {
            # In rising order: the number of the first n - 1 words, times `words`, plus the last.
            "keys": tf.Variable(tf.range(-1, size - 1, dtype=tf.int64), trainable=False),
            # How many clips have each n-gram. Place 0 has the number of all clips.
            "clips": tf.Variable(tf.ones([size], tf.int32), trainable=False),
            # How many captions have each length.
            "lengths": tf.Variable(tf.ones([max_words + 1], tf.int32), trainable=False),
        }

    @classmethod
    def of_captions(cls, captions: np.ndarray, owners: np.ndarray, words: int) -> "Grams":
        """Collects the n-grams of training captions. If there are too many, the rarest are dropped.

        Args:
            owners: The number of each caption's clip.
        """
        least = 2
        while len((found := _shared_grams(captions, owners, words, least))[0]) > _MOST_GRAMS:
            least += max(least // 2, 1)
        grams = cls(len(found[0]), words, captions.shape[1])
        lengths = np.bincount((captions != END).sum(axis=1), minlength=captions.shape[1] + 1)
        for variable, values in zip(grams.variables.values(), (*found, lengths), strict=True):
            variable.assign(values)
        return grams

    def vectors(self, captions: tf.Tensor) -> Vectors:
        """Maps [..., steps] to tf-idf vectors, whose part for each order has a length of 1.

        An n-gram that a caption repeats counts only once, as CIDEr clips it.
        """
        steps = captions.shape[-1]
        flat = tf.reshape(tf.cast(captions, tf.int64), [-1, steps])
        numbers, repeats, real = grams_at(*Decoded.of(flat), self.extended)
        numbers = tf.cast(tf.maximum(numbers, 0), tf.int32)
        rarity = real * self.rarity(numbers)
        norms = tf.sqrt(tf.reduce_sum(repeats * rarity**2, axis=2, keepdims=True))
        values = tf.where(numbers > 0, tf.math.divide_no_nan(rarity, repeats * norms), 0)
        shape = tf.concat([tf.shape(captions)[:-1], [ORDERS * steps]], axis=0)
        return Vectors(tf.reshape(numbers, shape), tf.reshape(values, shape))

    def in_batches(self, captions: np.ndarray) -> Iterator[Vectors]:
        """Yields the `vectors` of many captions."""
        for start in range(0, len(captions), _CAPTIONS_A_CALL):
            yield self.vectors(captions[start : start + _CAPTIONS_A_CALL])

    def matrix(self, captions: np.ndarray) -> sparse.csr_array:
        """Returns the vectors of many captions, [captions, size]."""
        return sparse.vstack([batch.matrix(self.size) for batch in self.in_batches(captions)])

    def rarity(self, numbers: tf.Tensor) -> tf.Tensor:
        """Returns inverse document frequencies. An unknown n-gram counts as that of one clip."""
        clips = tf.cast(self.variables["clips"], tf.float32)
        return tf.math.log(clips[0] / tf.where(numbers > 0, tf.gather(clips, numbers), 1))

    def product(self, rows: Vectors, dense: tf.Tensor, transposed: bool = False) -> tf.Tensor:
        """Maps [clips, size] to the inner products with the `rows`, [clips, rows].

        If `transposed`, it maps [clips, rows] to the weighted sums of the rows, [clips, size].
        """
        count, entries = rows.numbers.shape
        places = [tf.range(count * entries) // entries, tf.reshape(rows.numbers, [-1])]
        return tf.transpose(
            tf.raw_ops.SparseTensorDenseMatMul(
                a_indices=tf.stack(places, 1),
                a_values=tf.reshape(rows.values, [-1]),
                a_shape=[count, self.size],
                b=tf.transpose(dense),
                adjoint_a=transposed,
            )
        )

    def summed(self, vectors: Vectors, weights: tf.Tensor | float) -> tf.Tensor:
        """Adds up each clip's vectors, [clips, captions, entries], into [clips, size]."""
        clips = tf.shape(vectors.values)[0]
        places = vectors.numbers + tf.range(clips)[:, None, None] * self.size
        sums = tf.math.unsorted_segment_sum(weights * vectors.values, places, clips * self.size)
        return tf.reshape(sums, [clips, self.size])

    def scale(self, captions: tf.Tensor) -> tf.Tensor:
        """What turns a caption's inner product into CIDEr, with the usual penalty on its length."""
        counts = tf.cast(self.variables["lengths"], tf.float32)
        lengths = tf.range(counts.shape[0], dtype=tf.float32)
        closeness = tf.exp(-((lengths[:, None] - lengths) ** 2) / (2 * SIGMA**2))
        usual = tf.reduce_sum(closeness * counts, axis=1) / tf.reduce_sum(counts)
        return 1000 / ORDERS * tf.gather(usual, Decoded.of(captions).lengths)

    def scores(
        self, captions: tf.Tensor, expected: tf.Tensor, vectors: Vectors | None = None
    ) -> tf.Tensor:
        """Returns the expected CIDEr of each caption, [clips, candidates].

        Args:
            captions: The candidates, [clips, candidates, steps].
            expected: The expected vector of each clip's references, [clips, size].
            vectors: Those of the `captions`, if they are known already.
        """
        numbers, values = vectors or self.vectors(captions)
        products = tf.reduce_sum(tf.gather(expected, numbers, batch_dims=1) * values, axis=2)
        return products * self.scale(captions)

    def best(
        self, captions: tf.Tensor, expected: tf.Tensor, vectors: Vectors | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each clip's caption with the highest of the `scores`, and that score."""
        score, place = tf.math.top_k(self.scores(captions, expected, vectors))
        return tf.gather(captions, place[:, 0], batch_dims=1), score[:, 0]

    def extended(self, prefixes: tf.Tensor | None, words: tf.Tensor) -> tf.Tensor:
        """Returns the numbers of the n-grams that these `words` end, or -2 for an unknown one.

        Args:
            prefixes: The number of the n-gram before each word, or 0 if there is none.
        """
        keys, known = tf.cast(words, tf.int64), self.variables["keys"]
        keys += 0 if prefixes is None else tf.cast(prefixes, tf.int64) * self.words
        places = tf.searchsorted(known, tf.reshape(keys, [-1]), out_type=tf.int64)
        places = tf.reshape(tf.minimum(places, self.size - 1), tf.shape(keys))
        return tf.where(tf.equal(tf.gather(known, places), keys), places, tf.constant(-2, tf.int64))


def mean_rows(groups: np.ndarray, count: int) -> sparse.csr_array:
    """Returns the matrix that averages the rows of each of `count` groups."""
    shares, rows = 1 / np.bincount(groups)[groups], np.arange(len(groups))
    return sparse.csr_array((shares.astype(np.float32), (groups, rows)), (count, len(groups)))


def _shared_grams(
    captions: np.ndarray, owners: np.ndarray, words: int, least: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the "keys" and the "clips" of the n-grams that at least `least` clips have."""
    total = int(owners.max()) + 1
    keys, clips = np.array([-1], np.int64), np.array([total], np.int64)
    prefixes = np.zeros(captions.shape, np.int64)
    for order in range(ORDERS):
        last = np.pad(captions, [(0, 0), (0, order)])[:, order:]
        own = np.where((prefixes >= 0) & (last >= len(MARKS)), prefixes * words + last, -1)
        by_clip = np.unique((own * total + owners[:, None])[own >= 0])
        found, counts = np.unique(by_clip // total, return_counts=True)
        keys = np.concatenate([keys, found[counts >= least]])
        clips = np.concatenate([clips, counts[counts >= least]])
        prefixes = np.where((own >= 0) & np.isin(own, keys), np.searchsorted(keys, own), -1)
    return keys, clips
