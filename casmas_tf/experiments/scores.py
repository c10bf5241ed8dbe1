"""The part of a result that `search`, `train` and `evaluate` have in common."""

from typing import Any

from casmas_tf.metrics.evaluation import Evaluation, evaluate_labels


def test_scores(test: Evaluation, majority_class: str) -> dict[str, Any]:
    """The test scores, beside those of always answering `majority_class`."""
    labels = test.examples["label"]
    majority = evaluate_labels(labels, [majority_class] * len(labels))
    return {
        "metric": "accuracy",
        "test": test.scores,
        "test_interval": test.intervals,
        "majority": {"label": majority_class, **majority.scores},
    }
