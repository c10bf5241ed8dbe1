"""The outcome of scoring a model on one split."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from casmas_tf.metrics.intervals import wilson_interval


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


def example_scores(examples: Mapping[str, Sequence[Any]], metric: str = "accuracy") -> list[float]:
    """Each example's part in the metric, which is their mean."""
    if metric != "accuracy":
        return list(map(float, examples[metric]))
    answers = zip(examples["label"], examples["predicted"], strict=True)
    return [100.0 * (label == guess) for label, guess in answers]


def evaluate_labels(
    labels: Sequence[str], predicted: Sequence[str], **columns: list[Any]
) -> Evaluation:
    correct = sum(label == guess for label, guess in zip(labels, predicted, strict=True))
    return Evaluation(
        scores={"accuracy": 100 * correct / len(labels)},
        intervals={"accuracy": wilson_interval(correct, len(labels))},
        examples={"label": list(labels), "predicted": list(predicted), **columns},
    )
