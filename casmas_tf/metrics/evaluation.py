"""The outcome of scoring a model on one split."""

import dataclasses
import math
from typing import Any


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A model's scores on one split.

    Attributes:
        scores: The score by each metric.
        intervals: The 95% interval of each metric that has one.
        examples: Columns with an entry for each example, from which the scores follow.
    """

    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    examples: dict[str, list[Any]]

    @property
    def is_finite(self) -> bool:
        """False if a score or an answer is NaN or infinite, as after training has diverged."""
        return _is_finite([*self.scores.values(), *self.examples.values()])


def _is_finite(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)
