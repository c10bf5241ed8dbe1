"""The outcome of scoring a model on one split."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """
    Attributes:
        scores: Each metric, on a scale of 100.
        intervals: The 95% interval of each metric that has one.
        examples: Columns with an entry for each example, from which the scores follow.
    """

    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    examples: dict[str, list[Any]]
