"""DiDeMo's moments: runs of five-second segments of a video."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SEGMENT_SECONDS = 5
_MOST_SEGMENTS = 6


class Moment(NamedTuple):
    """From the `first` to the `last` of a video's `segments`, both included."""

    first: int
    last: int
    segments: int = _MOST_SEGMENTS

    def __str__(self) -> str:
        return f"{SEGMENT_SECONDS * self.first}-{SEGMENT_SECONDS * (self.last + 1)}s"

    def frames(self, count: int, times: Sequence[float] | None) -> slice:
        """Returns the frames that show this moment, or else the single nearest frame.

        Frames without times are taken to be spread evenly over the segments. Exactly six are one
        for each segment, since a video of five segments is published padded to six.
        """
        if times is None:
            segments = max(count, self.segments) if count == _MOST_SEGMENTS else self.segments
            times = ((np.arange(count) + 0.5) * SEGMENT_SECONDS * segments / count).tolist()
        seconds = [SEGMENT_SECONDS * self.first, SEGMENT_SECONDS * (self.last + 1)]
        start, stop = np.searchsorted(times, seconds).tolist()
        if start == stop:
            start = int(np.abs(np.array(times) - np.mean(seconds)).argmin())
        return slice(start, max(stop, start + 1))


def agreed_moment(times: Sequence[Sequence[int]], segments: int = _MOST_SEGMENTS) -> Moment:
    """Returns the moment that most annotators chose. A tie goes to the largest overlap.

    >>> str(agreed_moment([[1, 1], [0, 0], [1, 1]])), str(agreed_moment([[4, 4], [0, 1], [1, 1]]))
    ('5-10s', '0-10s')
    """
    runs = [range(first, last + 1) for first, last in times]
    if not all(run and run.start >= 0 for run in runs):
        raise ValueError(times)

    def agreement(run: range) -> tuple[int, float]:
        common = [max(0, min(run.stop, one.stop) - max(run.start, one.start)) for one in runs]
        shares = (n / (len(run) + len(one) - n) for n, one in zip(common, runs, strict=True))
        return runs.count(run), sum(shares)

    best = max(runs, key=agreement)
    return Moment(best.start, best.stop - 1, int(segments))
