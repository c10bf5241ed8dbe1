"""The `review` in a text task's result, and how it follows from each example's result."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NotRequired, TypedDict, cast

import numpy as np

from casmas_tf.kinds.records import ExampleResults
from casmas_tf.kinds.text import confidence, error_analysis
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.scoring import judged

if TYPE_CHECKING:
    from casmas_tf.kinds.text.model.validation import TextValidation
    from casmas_tf.models.task import Task

SHOWN_ROWS = 50

_WANTED_ACCURACIES = (90, 95, 99)
_CURVE_POINTS = 100
_LONGEST_TEXT = 400  # Characters.


class ListedRow(TypedDict):
    """An example whose `label` differs from the `predicted` one.

    Attributes:
        size: The confidence of the prediction, or in regression its error.
    """

    line: int
    id: str
    texts: list[str]
    label: str | float
    predicted: str | float
    size: float


class Threshold(TypedDict):
    """The `threshold` at which the held-out rows prove the `wanted` accuracy, if there is one.

    Attributes:
        rows_needed: About how many held-out rows it would take, if they were too few to tell.
        answered, accuracy: The percentage of the test rows that reach it, and their accuracy.
    """

    wanted: int
    threshold: NotRequired[float]
    answered: NotRequired[float]
    accuracy: NotRequired[float]
    rows_needed: NotRequired[int]


class Suspects(TypedDict):
    """Of the `checked` training rows, so many were `found` whose label is probably wrong."""

    checked: int
    found: int
    rows: list[ListedRow]


class LearningCurve(TypedDict):
    """How a score grows with the labels.

    Attributes:
        points: Pairs of a number of training rows and a quick stand-in's score with so many.
        rows, score: How many training rows the model had, and its test score.
        doubled: The test score that the model would probably get with twice as many.
    """

    metric: str
    points: list[list[float]]
    rows: int
    score: float
    doubled: float


class Review(TypedDict):
    """A regression has only `mistakes` and the `learning_curve`.

    Attributes:
        mistakes: The test split's most confident mistakes, or its largest errors.
        coverage: Pairs of a percentage of the test rows, most confident first, and their accuracy.
        held_out: The number of rows by which the `thresholds` were chosen.
        label_thresholds: Each class's threshold, unless the most probable class is the answer.
    """

    mistakes: list[ListedRow]
    classes: NotRequired[list[error_analysis.ClassScores]]
    reliability: NotRequired[list[confidence.Bin]]
    coverage: NotRequired[list[list[float]]]
    thresholds: NotRequired[list[Threshold]]
    held_out: NotRequired[int]
    label_thresholds: NotRequired[list[float]]
    suspects: NotRequired[Suspects]
    learning_curve: NotRequired[LearningCurve]


def review_results(task: "Task", results: ExampleResults) -> Review:
    """Returns all parts of the review that follow from the answers to held-out and test rows."""
    data = task.data
    target, test = data.target, results["test"]
    worst = [
        listed(data.splits["test"][at], test["label"][at], test["predicted"][at], size)
        for at, size in error_analysis.worst_first(target, test)[:SHOWN_ROWS]
    ]
    if not target.classes:
        return {"mistakes": worst}
    held_out, on_test = _held_out(task, results), judged(target, test)
    return {
        "mistakes": worst,
        "classes": error_analysis.class_scores(target, test),
        "reliability": confidence.reliability(*on_test),
        "coverage": _coverage(*on_test),
        "thresholds": [_threshold(one, held_out, on_test) for one in _WANTED_ACCURACIES],
        "held_out": len(held_out[0]),
    }


def listed(example: Example, label: str | float, predicted: str | float, size: float) -> ListedRow:
    texts = [
        text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…" for text in example.texts
    ]
    return {
        "line": example.row,
        "id": example.id,
        "texts": texts,
        "label": label,
        "predicted": predicted,
        "size": size,
    }


def _coverage(sure: np.ndarray, right: np.ndarray) -> list[list[float]]:
    hits = np.cumsum(right[np.argsort(-sure, kind="stable")])
    counts = np.unique(np.ceil(np.linspace(0, len(right), _CURVE_POINTS + 1)[1:]).astype(int))
    return (100 * np.c_[counts / len(right), hits[counts - 1] / counts]).round(2).tolist()


def _held_out(task: "Task", results: ExampleResults) -> tuple[np.ndarray, np.ndarray]:
    """Judges the validation rows, or with few rows all those that were cross-validated."""
    target, validation = task.data.target, cast("TextValidation", task.validation)
    if not validation.crossed:
        return judged(target, results["validation"])
    validation, outputs = validation.best_held_out(task)
    probabilities = task.objective.answers(outputs).numpy()
    chosen = confidence.chosen_classes(target, probabilities, task.objective.thresholds)
    right = (chosen == target.memberships(validation.labels)).all(axis=1)
    return confidence.confidences(target, probabilities, chosen), right


def _threshold(
    wanted: int, held_out: Sequence[np.ndarray], test: Sequence[np.ndarray]
) -> Threshold:
    threshold, (sure, right) = confidence.threshold_for(wanted, *held_out), test
    if threshold is None and (needed := confidence.rows_needed(wanted, *held_out)):
        return {"wanted": wanted, "rows_needed": needed}
    if threshold is None or not (answered := sure >= threshold).any():
        return {"wanted": wanted}
    return {
        "wanted": wanted,
        "threshold": threshold,
        "answered": 100 * float(answered.mean()),
        "accuracy": 100 * float(right[answered].mean()),
    }
