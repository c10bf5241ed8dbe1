"""Batches whose memory stays bounded, however long the texts are."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

_Item = TypeVar("_Item")

MOST_LETTERS = 600_000
"""The characters of a batch, with every example counted as long as the longest."""


def batches_of(
    items: Iterable[_Item], texts_of: Callable[[_Item], Sequence[str]], most: int
) -> Iterator[list[_Item]]:
    """Yields at most `most` consecutive items at a time, and fewer if their texts are long.

    >>> [len(one) for one in batches_of(["a", "b", "c", "d" * 400_000], lambda text: [text], 2)]
    [2, 1, 1]
    """
    batch, longest = list[_Item](), 0
    for item in items:
        length = sum(map(len, texts_of(item)))
        longest = max(longest, length)
        if batch and (len(batch) == most or (len(batch) + 1) * longest > MOST_LETTERS):
            yield batch
            batch, longest = [], length
        batch.append(item)
    if batch:
        yield batch


def even_batches(rows: np.ndarray, texts: Iterable[Sequence[str]], most: int) -> list[np.ndarray]:
    """Splits rows, whose `texts` need no padding, into batches of the same size."""
    letters = sum(len(text) for own in texts for text in own)
    count = math.ceil(max(len(rows) / most, letters / MOST_LETTERS))
    return np.array_split(rows, min(count, len(rows)))


def shuffled(size: int) -> np.ndarray:
    """Returns all positions below `size`, in a fixed random order."""
    return np.random.default_rng(0).permutation(size)
