"""Measures of a sequence of tasks, from each task's score after each step.

A task that a step could not score is None there, and is left out.
"""

import statistics
from collections.abc import Mapping, Sequence

Matrix = Sequence[Mapping[str, float | None]]


def final_score(matrix: Matrix) -> float:
    """
    >>> final_score([{"a": 80.0}, {"a": 70.0, "b": 60.0}])
    65.0
    """
    return statistics.fmean(score for score in matrix[-1].values() if score is not None)


def backward_transfer(matrix: Matrix, learned_in: Mapping[str, int]) -> float | None:
    """The mean change in the earlier tasks' scores since the step that last learned each.

    >>> backward_transfer([{"a": 80.0}, {"a": 70.0, "b": 60.0}], {"a": 0, "b": 1})
    -10.0
    """
    changes = [
        now - then
        for name, step in learned_in.items()
        if step < len(matrix) - 1
        and (now := matrix[-1][name]) is not None
        and (then := matrix[step][name]) is not None
    ]
    return statistics.fmean(changes) if changes else None
