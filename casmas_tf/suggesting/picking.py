"""Picks rows by their vectors, and by a model's doubts if there is one."""

import itertools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min

from casmas_tf.data.suggestions import RANDOM, TYPICAL, UNCERTAIN

_CANDIDATES_A_PICK = 10
_MOST_EXACT_WORK, _MOST_SPREAD_CENTRES = 10_000_000, 1000  # Rows times clusters, and clusters.


class Pick(NamedTuple):
    """The `place` of a text, and why it is picked.

    Attributes:
        stands_for: How many rows of the pile are in its cluster. A random row has none.
    """

    place: int
    reason: str
    stands_for: int | None = None


def pick(
    counts: np.ndarray,
    wanted: int,
    vectors_at: Callable[[np.ndarray], np.ndarray],
    *,
    doubts: np.ndarray | None = None,
    labelled: np.ndarray | None = None,
    random_share: float,
    seed: int,
) -> list[Pick]:
    """Picks some texts at random, and one from the middle of each cluster of the others.

    With `doubts`, only the most doubtful texts are clustered (Zhdanov 2019). The largest clusters
    come first, and the random texts are spread evenly among them. So any beginning of the list is a
    good choice too.

    Args:
        counts: How many rows have each of the distinct texts.
        vectors_at: Returns the vectors of the texts at some places.
        doubts: How unsure a model is of each text, from 0 to 1.
        labelled: The vectors of texts that have labels. Texts near them count less.
    """
    generator, wanted = np.random.default_rng(seed), min(wanted, len(counts))
    drawn = generator.choice(
        len(counts), int(random_share * wanted + 0.5), replace=False, p=counts / counts.sum()
    )
    places, clusters = np.setdiff1d(np.arange(len(counts)), drawn), wanted - len(drawn)
    if doubts is not None:
        places = places[np.argsort(-doubts[places], kind="stable")[: _CANDIDATES_A_PICK * clusters]]
    picks = list[Pick]()
    if clusters:
        vectors, weights = vectors_at(places), counts[places].astype(float)
        if labelled is not None and len(labelled):
            weights *= 1e-6 + pairwise_distances_argmin_min(vectors, labelled)[1] ** 2
        middles, owners = _clusters(vectors, weights, clusters, seed)
        sizes = np.bincount(owners, counts[places], clusters).round().astype(int)
        reason = TYPICAL if doubts is None else UNCERTAIN
        order = np.argsort(-sizes, kind="stable")
        picks = [Pick(int(places[middles[at]]), reason, int(sizes[at])) for at in order]
    lists = [picks, [Pick(int(place), RANDOM) for place in drawn]]
    ranked = ([((at + 0.5) / len(own), one) for at, one in enumerate(own)] for own in lists)
    return [one for _, one in sorted(itertools.chain(*ranked), key=lambda pair: pair[0])]


def _clusters(
    vectors: np.ndarray, weights: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row in the middle of each cluster of k-means, and the cluster of each row."""
    init = "k-means++" if count <= _MOST_SPREAD_CENTRES else "random"
    if len(vectors) * count <= _MOST_EXACT_WORK:
        means = KMeans(count, init=init, n_init=1, max_iter=30, random_state=seed)
    else:
        means = MiniBatchKMeans(
            count, init=init, n_init=1, batch_size=4096, max_iter=5, random_state=seed
        )
    with warnings.catch_warnings(action="ignore"):  # Of empty clusters, which are filled below.
        owners = means.fit_predict(vectors, sample_weight=weights)
    distances = np.concatenate(
        [
            np.linalg.norm(vectors[part] - means.cluster_centers_[owners[part]], axis=1)
            for part in np.array_split(np.arange(len(vectors)), 1 + len(vectors) // 10_000)
        ]
    )
    order, middles = np.argsort(distances, kind="stable"), np.full(count, -1)
    filled, firsts = np.unique(owners[order], return_index=True)
    middles[filled] = order[firsts]
    empty = np.flatnonzero(middles < 0)
    middles[empty] = order[::-1][~np.isin(order[::-1], middles)][: len(empty)]
    owners[middles] = np.arange(count)
    return middles, owners
