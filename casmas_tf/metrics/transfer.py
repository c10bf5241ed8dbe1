"""Measures of a continual run, computed from each task's test score after each step."""

import statistics
from collections.abc import Mapping, Sequence

from casmas_tf.metrics.metric import Metric, mean_over_tasks

Matrix = Sequence[Mapping[str, float | None]]
"""For each step, the score of each task so far. A task whose data was missing has None."""


def final_score(matrix: Matrix, metrics: Mapping[str, Metric]) -> float:
    """Returns the mean score of the tasks after the last step that scored any.

    >>> metrics = dict.fromkeys("ab", Metric("accuracy", "accuracy"))
    >>> final_score([{"a": 80.0}, {"a": 70.0, "b": 60.0}], metrics)
    65.0
    """
    rows = (
        [(metrics[n], score) for n, score in row.items() if score is not None] for row in matrix
    )
    return mean_over_tasks([*filter(None, rows)][-1])


def backward_transfer(
    matrix: Matrix, learned_in: Mapping[str, int], metrics: Mapping[str, Metric]
) -> float | None:
    """Returns the earlier tasks' mean gain since they were learned. Forgetting is negative.

    >>> metrics = dict.fromkeys("ab", Metric("accuracy", "accuracy"))
    >>> backward_transfer([{"a": 80.0}, {"a": 70.0, "b": 60.0}], {"a": 0, "b": 1}, metrics)
    -10.0

    Args:
        learned_in: For each task, the index of the step that last learned it.
    """
    gains = [
        metrics[name].gain(now, over=then)
        for name, step in learned_in.items()
        if step < len(matrix) - 1
        and (now := matrix[-1][name]) is not None
        and (then := matrix[step][name]) is not None
    ]
    return statistics.fmean(gains) if gains else None
