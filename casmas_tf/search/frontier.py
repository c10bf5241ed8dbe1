"""Picks the few models that trade score against latency and size best."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_LEAST_SAVING = 1.1  # Two timings of one model often differ by nearly as much.


class Point(NamedTuple):
    """A model's score, oriented so that higher is better, and its costs."""

    score: float
    latency_ms: float
    weights: int


def frontier_of(points: Sequence[Point], most: int) -> list[int]:
    """Returns the positions of at most so many points on the Pareto frontier, and always 0.

    A point stays only if it is clearly faster or smaller than every point that scores as well.
    If too many do, those that save the least go first.

    >>> frontier_of([Point(80, 9, 9), Point(90, 5, 5), Point(70, 1, 8), Point(60, 2, 8)], most=4)
    [0, 1, 2]
    """
    kept = list(range(len(points)))

    def saving(place: int) -> float:
        own = points[place]
        rivals = (points[at] for at in kept if at != place and points[at].score >= own.score)
        ratios = (
            max(rival.latency_ms / own.latency_ms, rival.weights / max(own.weights, 1))
            for rival in rivals
        )
        return min(ratios, default=math.inf)

    while len(kept) > 1:
        weakest = min(kept[1:], key=saving)
        if len(kept) <= most and saving(weakest) >= _LEAST_SAVING:
            break
        kept.remove(weakest)
    return kept
