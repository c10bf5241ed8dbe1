"""The linear path of a captioner: kernel ridge regression from a clip to its references' n-grams.

With x the direction of a clip's mean features, and a the directions of the training clips:

    k = exp(sharpness * (x·a - 1))      expected = mean + k (K + ridge)⁻¹ (targets - mean)

The training clips are called anchors. If there are too many, similar clips share an anchor.
"""

import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from casmas_tf.kinds.captions.description import CaptionDescription
from casmas_tf.kinds.captions.ensemble.parts import Opinion, Part
from casmas_tf.kinds.captions.ensemble.space import GRAMS_AN_ANCHOR
from casmas_tf.kinds.captions.model.fast_cider import ORDERS
from casmas_tf.kinds.captions.model.grams import Grams, Vectors
from casmas_tf.kinds.captions.model.network import END, UNKNOWN

# CIDEr hardly changes near these values, on clips and on photos. They are fixed, because choosing
# them by leave-one-out squared error gave a lower CIDEr.
_SHARPNESS, _RIDGE = 2.0, 0.5
_CANDIDATES, _MOST_CONSIDERED, _BATCH = 16, 20_000, 2048


class Examples(NamedTuple):
    """Training clips: their `directions`, all their `captions`, and each caption's clip."""

    directions: np.ndarray
    captions: np.ndarray
    owners: np.ndarray


class KernelPath(Part):
    """Its candidates come from a bank of training captions, which has one for each anchor."""

    def __init__(self, description: CaptionDescription, anchors: int) -> None:
        self._mean, steps = (
            tf.constant(description["feature_mean"], tf.float32),
            description["max_words"],
        )
        shapes = {
            "anchors": ([anchors, description["feature_width"]], tf.float32),
            # An anchor's share in the expected vector is `k @ mixing + prior`.
            "mixing": ([anchors, anchors], tf.float32),
            "prior": ([anchors], tf.float32),
            "target_numbers": ([anchors, GRAMS_AN_ANCHOR], tf.int32),
            "target_values": ([anchors, GRAMS_AN_ANCHOR], tf.float32),
            "bank": ([anchors, steps], tf.int32),
            "bank_numbers": ([anchors, ORDERS * steps], tf.int32),
            "bank_values": ([anchors, ORDERS * steps], tf.float32),
        }
        self._own = {
            name: tf.Variable(tf.zeros(*spec), trainable=False, name=name)
            for name, spec in shapes.items()
        }

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return self._own

    def __call__(self, features: tf.Tensor, lengths: tf.Tensor, grams: Grams) -> Opinion:
        own, clips = self._own, tf.size(lengths)
        sums = tf.math.unsorted_segment_sum(
            features - self._mean, tf.repeat(tf.range(clips), lengths), clips
        )
        cosines = tf.matmul(tf.math.l2_normalize(sums, 1), own["anchors"], transpose_b=True)
        shares = tf.exp(_SHARPNESS * (cosines - 1)) @ own["mixing"] + own["prior"]
        targets = Vectors(own["target_numbers"], own["target_values"])
        expected = _product(targets, tf.transpose(shares), grams.size, transposed=True)
        bank = Vectors(own["bank_numbers"], own["bank_values"])
        scores = tf.transpose(_product(bank, expected, grams.size)) * grams.scale(own["bank"])
        best = tf.math.top_k(scores, min(_CANDIDATES, own["bank"].shape[0])).indices
        vectors = Vectors(*(tf.gather(one, best) for one in bank))
        return Opinion(tf.gather(own["bank"], best), vectors, tf.transpose(expected))

    def fit(self, examples: Examples, grams: Grams) -> None:
        count = self._own["prior"].shape[0]
        anchors, groups = _anchors(examples.directions, count)
        by_clip = mean_rows(examples.owners, len(groups)) @ as_matrix(examples.captions, grams)
        # A clip whose captions agree has a long vector, which would outvote its neighbours.
        norms = np.sqrt((by_clip**2).sum(axis=1))
        by_clip = sparse.diags_array(norms.mean() / np.maximum(norms, 1e-6)) @ by_clip
        numbers, values = _largest(mean_rows(groups, count) @ by_clip)

        # An anchor of several clips is less noisy, so it gets less of the ridge.
        sizes = np.bincount(groups)
        kernel, prior = np.exp(_SHARPNESS * (anchors @ anchors.T - 1)), sizes / sizes.sum()
        mixing = np.linalg.solve(kernel + np.diag(_RIDGE / sizes), np.eye(count) - prior)

        targets = _matrix(numbers, values, grams.size)
        bank = _bank(examples.captions, kernel @ mixing + prior, targets, grams)
        found = (anchors, mixing, prior, numbers, values, bank, *grams.vectors(bank))
        for variable, value in zip(self._own.values(), found, strict=True):
            variable.assign(tf.cast(value, variable.dtype))


def as_matrix(captions: np.ndarray, grams: Grams) -> sparse.csr_array:
    """Returns the n-gram vectors of many captions, [captions, grams]."""
    batches = (captions[start : start + _BATCH] for start in range(0, len(captions), _BATCH))
    return sparse.vstack(
        [
            _matrix(one.numbers.numpy(), one.values.numpy(), grams.size)
            for one in map(grams.vectors, batches)
        ]
    )


def mean_rows(groups: np.ndarray, count: int) -> sparse.csr_array:
    """Returns the matrix that averages the rows of each of `count` groups."""
    shares, rows = 1 / np.bincount(groups)[groups], np.arange(len(groups))
    return sparse.csr_array((shares.astype(np.float32), (groups, rows)), (count, len(groups)))


def _matrix(numbers: np.ndarray, values: np.ndarray, size: int) -> sparse.csr_array:
    places = np.nonzero(values)
    return sparse.csr_array((values[places], (places[0], numbers[places])), (len(values), size))


def _product(rows: Vectors, dense: tf.Tensor, size: int, transposed: bool = False) -> tf.Tensor:
    """Multiplies the matrix [rows, size] with these sparse `rows`, or its transpose, by `dense`."""
    count, entries = rows.numbers.shape
    indices = tf.stack([tf.range(count * entries) // entries, tf.reshape(rows.numbers, [-1])], 1)
    return tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=indices,
        a_values=tf.reshape(rows.values, [-1]),
        a_shape=[count, size],
        b=dense,
        adjoint_a=transposed,
    )


def _anchors(directions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` directions and each clip's anchor, after one step of k-means."""
    firsts = np.arange(count) * len(directions) // count
    groups = (directions @ directions[firsts].T).argmax(axis=1)
    groups[firsts] = np.arange(count)
    return np.array(tf.math.l2_normalize(mean_rows(groups, count) @ directions, 1)), groups


def _largest(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the columns and the values of each row's largest entries."""
    shape = [matrix.shape[0], GRAMS_AN_ANCHOR]
    numbers, values = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    for row, (start, end) in enumerate(itertools.pairwise(matrix.indptr)):
        kept = start + np.argsort(-matrix.data[start:end], kind="stable")[:GRAMS_AN_ANCHOR]
        numbers[row, : len(kept)], values[row, : len(kept)] = (
            matrix.indices[kept],
            matrix.data[kept],
        )
    return numbers, values


def _bank(
    captions: np.ndarray, shares: np.ndarray, targets: sparse.csr_array, grams: Grams
) -> np.ndarray:
    """Takes the best caption for each anchor's own `shares`, then the second best, and so on."""
    whole = captions[(captions != UNKNOWN).all(axis=1)]
    if not len(whole):  # Each caption has a rare word, so those words are left out.
        known = np.where(captions == UNKNOWN, END, captions)
        known = np.take_along_axis(known, np.argsort(known == END, axis=1, kind="stable"), axis=1)
        whole = known[known[:, 0] != END]
    distinct, counts = np.unique(whole, axis=0, return_counts=True)
    order = np.random.default_rng(0).permutation(len(distinct))
    distinct = distinct[order[np.argsort(-counts[order], kind="stable")][:_MOST_CONSIDERED]]
    products = (targets @ as_matrix(distinct, grams).T).toarray()
    scores = shares.astype(np.float32) @ products * grams.scale(distinct).numpy()
    ranked = tf.math.top_k(scores, min(len(shares), len(distinct))).indices.numpy().T.ravel()
    firsts = np.sort(np.unique(ranked, return_index=True)[1])
    return distinct[np.resize(ranked[firsts], len(shares))]
