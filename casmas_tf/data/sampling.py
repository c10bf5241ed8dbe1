"""Picks rows or frames without random numbers."""

import numpy as np


def sample_evenly(count: int, limit: int) -> np.ndarray:
    """Returns at most `limit` of `count` positions: the middle one of each equal part.

    >>> sample_evenly(10, 4).tolist(), sample_evenly(3, 4).tolist()
    ([1, 3, 6, 8], [0, 1, 2])
    """
    kept = min(count, limit)
    return (2 * np.arange(kept) + 1) * count // (2 * kept)
