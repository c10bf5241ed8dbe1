"""Metrics for classification and regression, with each example's contribution to them.

Intervals and the paired bootstrap work on means, but F1 or a correlation is not a mean over the
examples. So each example gets a "part": the metric plus that example's influence on it, as in the
jackknife. The mean of the parts is the metric, and their spread gives its standard error.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from casmas_tf.kinds.kind import scores_record
from casmas_tf.kinds.records import ExampleResults, Scores
from casmas_tf.kinds.text.confidence import calibration_error, chosen_classes, confidences
from casmas_tf.kinds.text.counts import Counts
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.targets import Target, TargetRecord
from casmas_tf.metrics.bootstrap import ratio_parts
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.intervals import wilson_interval
from casmas_tf.metrics.metric import ACCURACY, EXACT_MATCH, F1, Metric
from casmas_tf.settings.data import QUESTION_METRICS

Examples = Mapping[str, Sequence[Any]]

MEANS = {
    "accuracy_f1": ("accuracy", "f1"),
    "accuracy_macro_f1": ("accuracy", "macro_f1"),
    "f1_exact_match": ("f1", "exact_match"),
    "correlation": ("pearson", "spearman"),
}
_SIGNED = (-100.0, 100.0)
_AN_ERROR: dict[str, Any] = {
    "higher_is_better": False,
    "scale": 1.0,
    "bounds": (0.0, math.inf),
    "digits": 3,
}
METRICS = {
    metric.name: metric
    for metric in (
        ACCURACY,
        Metric("balanced_accuracy", "balanced accuracy"),
        Metric("macro_f1", "macro-F1"),
        Metric("micro_f1", "micro-F1"),
        F1,
        EXACT_MATCH,
        Metric("f1_exact_match", "mean of F1 and exact match"),
        Metric("matthews", "Matthews correlation", bounds=_SIGNED),
        Metric("auc", "AUC"),
        Metric("accuracy_f1", "mean of accuracy and F1"),
        Metric("accuracy_macro_f1", "mean of accuracy and macro-F1"),
        Metric("correlation", "mean correlation", bounds=_SIGNED),
        Metric("pearson", "Pearson", bounds=_SIGNED),
        Metric("spearman", "Spearman", bounds=_SIGNED),
        Metric("mae", "mean absolute error", **_AN_ERROR),
        Metric("rmse", "root mean squared error", **_AN_ERROR),
        Metric("gender_parity", "gender parity"),
    )
}


class Confusion(TypedDict):
    """One cell of a confusion matrix."""

    label: str
    predicted: str
    count: int


class TextScores(Scores):
    """Test scores, with a classifier's confusion matrix and the sizes of its training classes.

    Attributes:
        calibration_error: How many points its confidence is off, on average.
        chance: In a choice, the accuracy of guessing.
    """

    calibration_error: NotRequired[float]
    chance: NotRequired[float]
    positive: NotRequired[str]
    confusion: NotRequired[list[Confusion]]
    class_sizes: NotRequired[dict[str, int]]


class TextResults(ExampleResults, TargetRecord):
    """Each example's label and answer, with the target that it takes to score them."""


def text_scores(target: Target, test: Evaluation, constant_answer: str) -> TextScores:
    """Sets the test scores beside the scores of always giving `constant_answer`."""
    labels = test.examples["label"]
    answers = [constant_answer if target.classes else float(constant_answer)] * len(labels)
    even = [[1.0] * len(target.classes)] * len(labels)
    questions = {key: own for key, own in test.examples.items() if key == "question"}
    constant = evaluate_labels(target, labels, answers, probabilities=even, **questions)
    scores = cast(TextScores, scores_record(target.metric, test, constant_answer, constant.scores))
    if target.classes:
        scores["positive"] = target.positive
        scores["calibration_error"] = calibration_error(*judged(target, test.examples))
    if target.classes and not target.is_multi_label:
        scores["confusion"] = confusion(target, test.examples)
    return scores


def evaluate_labels(
    target: Target, labels: Sequence[Any], predicted: Sequence[Any], **columns: list[Any]
) -> Evaluation:
    """Scores predictions by the target's metric, and by those that are always reported.

    Args:
        columns: More to store about each example. AUC needs `probabilities`, in class order.
    """
    examples = {"label": list(labels), "predicted": list(predicted), **columns}
    always = ["accuracy"] if target.classes else ["mae", "rmse"]
    always = list(target.metrics) if target.is_multi_label else always
    scores, intervals = {}, {}
    for metric in dict.fromkeys([target.metric, *always, *MEANS.get(target.metric, ())]):
        parts = example_parts(target, metric, examples)
        if metric == ACCURACY.name:
            correct = int(np.count_nonzero(parts))
            scores[metric] = 100 * correct / len(parts)
            intervals[metric] = wilson_interval(correct, len(parts))
        else:
            scores[metric] = score = round(float(parts.mean()), 10)
            radius = statistics.NormalDist().inv_cdf(0.975) * float(parts.std()) / len(parts) ** 0.5
            intervals[metric] = METRICS[metric].clipped((score - radius, score + radius))
    return Evaluation(scores, intervals, examples)


def evaluate_outputs(
    target: Target,
    examples: Sequence[Example],
    outputs: np.ndarray,
    thresholds: Sequence[float] = (),
    **columns: list[Any],
) -> Evaluation:
    """Scores each example's probabilities, with the `thresholds` of the classes, or its score."""
    labels = [example.label for example in examples]
    if not target.classes:
        return evaluate_labels(target, [*map(float, labels)], outputs.ravel().tolist(), **columns)
    guesses = target.labels_of(chosen_classes(target, outputs, thresholds))
    columns |= {"probabilities": outputs.tolist(), **question_column(target, examples)}
    return evaluate_labels(target, labels, guesses, **columns)


def evaluate_answers(
    target: Target, pairs: Sequence[Example], answers: Sequence[Mapping[str, Any]]
) -> Evaluation:
    """Scores an export's answers. Each has a `label` and `probabilities`, or else a `score`."""
    labels = [pair.label for pair in pairs]
    if not target.classes:
        return evaluate_labels(target, list(map(float, labels)), [one["score"] for one in answers])
    shares = [list(one["probabilities"].values()) for one in answers]
    guesses, questions = [one["label"] for one in answers], question_column(target, pairs)
    return evaluate_labels(target, labels, guesses, probabilities=shares, **questions)


def question_column(target: Target, pairs: Sequence[Example]) -> dict[str, list[int]]:
    """Numbers the first texts, if the metric needs to know which answers belong together."""
    if target.metric not in QUESTION_METRICS:
        return {}
    numbers = dict[str, int]()
    return {"question": [numbers.setdefault(pair.first, len(numbers)) for pair in pairs]}


def example_parts(target: Target, metric: str, examples: Examples) -> np.ndarray:
    """Returns each example's part in the metric, on its scale. See the module docstring."""
    if metric in MEANS:
        return np.mean([example_parts(target, one, examples) for one in MEANS[metric]], axis=0)
    if not target.classes:
        x, y = (np.array(examples[name], float) for name in ("label", "predicted"))
        if metric in ("mae", "rmse"):
            return np.abs(x - y) if metric == "mae" else _root_mean_square(x - y)
        return 100 * (_pearson(x, y) if metric == "pearson" else _spearman(x, y))
    if target.is_multi_label:
        actual, guessed = (target.memberships(examples[key]) for key in ("label", "predicted"))
        return 100 * _of_label_sets(metric, actual, guessed)
    actual, guessed = _places(target, examples)
    if metric == "accuracy":
        return 100.0 * (actual == guessed)
    if metric == "exact_match":
        return 100 * _whole_questions(np.array(examples["question"]), actual == guessed)
    if metric == "auc":
        return 100 * auc_parts(actual, np.array(examples["probabilities"]))
    return 100 * _jackknife(target, metric, actual, guessed)


def judged(target: Target, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Returns the confidence of a classifier's answer to each example, and whether it is right."""
    chosen = target.memberships(examples["predicted"])
    right = np.array(examples["label"]) == np.array(examples["predicted"])
    return confidences(target, np.array(examples["probabilities"]), chosen), right


def confusion(target: Target, examples: Examples) -> list[Confusion]:
    """Returns the cells of the confusion matrix that are not zero, in class order."""
    cells, counts = np.unique(np.stack(_places(target, examples), 1), axis=0, return_counts=True)
    return [
        {"label": target.classes[label], "predicted": target.classes[guess], "count": int(count)}
        for (label, guess), count in zip(cells, counts, strict=True)
    ]


def _places(target: Target, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    places = {name: place for place, name in enumerate(target.classes)}
    actual, guessed = ([places[one] for one in examples[key]] for key in ("label", "predicted"))
    return np.array(actual), np.array(guessed)


def _jackknife(target: Target, metric: str, actual: np.ndarray, guessed: np.ndarray) -> np.ndarray:
    size = len(target.classes)
    counted = (actual[actual == guessed], actual, guessed)
    whole = np.array([np.bincount(places, minlength=size) for places in counted], float)

    def score(counts: np.ndarray) -> float:
        hits, labels, guesses = counts
        return getattr(Counts(hits, labels, guesses, target.positive_place, np.sum), metric)()

    def without(label: int, guess: int) -> float:
        counts = whole.copy()
        counts[[0, 1, 2], [label, label, guess]] -= [label == guess, 1, 1]
        return score(counts)

    cells, places = np.unique(actual * size + guessed, return_inverse=True)
    left = np.array([without(*divmod(cell, size)) for cell in cells])[places]
    return score(whole) + (len(actual) - 1) * (left.mean() - left)


def _whole_questions(questions: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """The share of the questions without a mistake. A question's first row stands for it."""
    counted = np.isin(np.arange(len(questions)), np.unique(questions, return_index=True)[1])
    return ratio_parts(1.0 * counted * ~np.isin(questions, questions[~is_right]), 1.0 * counted)


def _of_label_sets(metric: str, actual: np.ndarray, guessed: np.ndarray) -> np.ndarray:
    """The jackknife for [examples, classes] memberships. Accuracy needs the whole set right."""
    if metric == "accuracy":
        return (actual == guessed).all(axis=1).astype(float)
    own = np.array([actual & guessed, actual, guessed], float)
    whole = own.sum(axis=1, keepdims=True)
    score, left = (
        getattr(Counts(hits, labels, guesses, -1, lambda values: values.sum(axis=-1)), metric)()
        for hits, labels, guesses in (whole, whole - own)
    )
    return score + (len(actual) - 1) * (left.mean() - left)


def _root_mean_square(errors: np.ndarray) -> np.ndarray:
    root = np.sqrt(np.mean(errors**2))
    return root + (errors**2 - root**2) / (2 * root or 1)


def auc_parts(actual: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """One-versus-rest AUC, by DeLong's placement values. It is 0.5 if only one class occurs."""
    parts = []
    for place in [1] if probabilities.shape[1] == 2 else np.unique(actual):
        own, scores = actual == place, probabilities[:, place]
        if own.any() and not own.all():
            outranks = 1 - _sum_above(scores, ~own) / np.sum(~own)
            outranked = _sum_above(scores, own) / np.sum(own)
            area, share = outranks[own].mean(), own.mean()
            influence = np.where(own, (outranks - area) / share, (outranked - area) / (1 - share))
            parts.append(area + influence)
    return np.mean(parts, axis=0) if parts else np.full(len(actual), 0.5)


def _pearson(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = _standard(x), _standard(y)
    correlation = np.mean(x * y)
    return x * y - correlation * ((x**2 + y**2) / 2 - 1)


def _spearman(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Pearson's parts on the ranks, plus each example's effect on the ranks of larger values."""
    u, v = (1 - _sum_above(values, np.ones(len(x))) / len(x) for values in (x, y))
    parts = _pearson(u, v)
    for own, other in ((u, v), (v, u)):
        if np.ptp(own):
            slopes = (_standard(other) - parts.mean() * _standard(own)) / (len(x) * own.std())
            moved = _sum_above(own, slopes)
            parts = parts + moved - moved.mean()
    return parts


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std() if np.ptp(values) else np.zeros(len(values))


def _sum_above(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each value, sums the weights of all larger values and half the weights of its ties."""
    _, places = np.unique(values, return_inverse=True)
    sums = np.bincount(places, weights)
    return (sums.sum() - np.cumsum(sums) + sums / 2)[places]
