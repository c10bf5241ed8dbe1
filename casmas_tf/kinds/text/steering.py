"""How a task's metric steers the choice among models, and the answers of the chosen one."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, special, stats

from casmas_tf.kinds.text.confidence import chosen_classes, confidences
from casmas_tf.kinds.text.counts import Counts
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.linear import solver
from casmas_tf.kinds.text.scoring import MEANS
from casmas_tf.models.blending import Loss

_OF_ROWS = ("accuracy", "exact_match", "micro_f1")
"""These metrics count every row alike. The other metrics of classes favour the rare classes."""

_TILTS = np.linspace(-1.5, 1.5, 61)
_TWO_CLASSES = np.array([0.0, 4.0])
_SMOOTHING, _TRUST_IN_LABELS = 4.0, 0.5
_ROUNDING = 0.01  # An absolute error is rounded off below this many standard deviations.
_LINE_PULL, _LEAST_SLOPE = 10.0, 0.02


class HeldOut(NamedTuple):
    """Validation examples.

    Attributes:
        targets: What the outputs should stand for, [examples, outputs].
        weights: How much each example counts.
        shares: Each class's share of the training examples. Without them, no class is favoured.
    """

    targets: np.ndarray
    weights: np.ndarray
    shares: np.ndarray | None = None


def selection_loss(target: Target, held_out: HeldOut) -> Loss:
    """Returns a convex loss that ranks models as the metric does, with far less noise."""
    targets, weights = held_out.targets, held_out.weights
    if target.metric == "mae":
        return lambda outputs: _around_median(outputs - targets, weights / weights.sum())
    if target.metric == "spearman":
        ranks = stats.rankdata(targets, axis=0)
        targets = (ranks - ranks.mean()) / (ranks.std() or 1)
    emphasis, offsets = np.ones(1), np.zeros(1)
    if held_out.shares is not None and target.metric not in _OF_ROWS:
        emphasis = held_out.shares**-0.5 / np.mean(held_out.shares**-0.5)
        if not target.is_multi_label:  # With these offsets, the true probabilities still do best.
            weights, offsets = weights * (targets @ emphasis), np.log(emphasis)

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        if target.is_multi_label:
            losses = (emphasis * (np.logaddexp(0, outputs) - targets * outputs)).sum(axis=1)
            slopes = emphasis * (special.expit(outputs) - targets)
        else:
            losses, slopes = solver.losses(outputs + offsets, targets)
        return float(losses @ weights / weights.sum()), slopes * (weights / weights.sum())[:, None]

    return loss


def _around_median(errors: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean absolute error after the best shift, squared like the other losses of scores."""
    median = np.argsort(errors[:, 0])[len(errors) // 2]
    mean, slopes = _absolute(errors[:, 0] - errors[median, 0], shares)
    slopes[median] -= slopes.sum()
    return mean**2, 2 * mean * slopes[:, None]


def _absolute(errors: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
    sizes = np.hypot(errors, _ROUNDING)
    return float(sizes @ shares), shares * errors / sizes


def score_line(metric: str, outputs: np.ndarray, held_out: HeldOut) -> list[float]:
    """Returns the slope and the intercept that turn a regression's outputs into its answers.

    Training aims at the mean score, but the median has the least absolute error. And under
    `spearman`, an ensemble's weights were fitted to ranks, which have another scale.
    """
    design, start = np.c_[outputs, np.ones(len(outputs))], np.array([1.0, 0.0])
    shares, pull = held_out.weights / held_out.weights.sum(), _LINE_PULL / len(outputs)

    def objective(line: np.ndarray) -> tuple[float, np.ndarray]:
        errors, change = design @ line - held_out.targets[:, 0], line - start
        squared = errors**2 @ shares / 2, shares * errors
        value, slopes = _absolute(errors, shares) if metric == "mae" else squared
        return value + pull * change @ change / 2, slopes @ design + pull * change

    bounds = [(_LEAST_SLOPE, None), (None, None)]
    return optimize.minimize(objective, start, jac=True, bounds=bounds).x.round(4).tolist()


def class_thresholds(target: Target, logits: np.ndarray, held_out: HeldOut) -> list[float]:
    """Returns the thresholds of `chosen_classes` with the best metric, given calibrated `logits`.

    Only one number is fitted, so a few examples suffice for any number of classes: each class's
    logit is raised by that multiple of the negative log of its share (Menon et al. 2021). To
    lessen the noise, a row's truth is half its label and half its probabilities, and a multiple's
    score is averaged with those of its neighbours.
    """
    assert held_out.shares is not None
    independent, weights = target.is_multi_label, held_out.weights / held_out.weights.mean()
    is_binary = len(target.classes) == 2 and not independent
    direction = _TWO_CLASSES if is_binary else -np.log(held_out.shares)

    def loss(tilt: float) -> float:
        tilted = logits + tilt * direction
        losses, _ = solver.losses(tilted, held_out.targets, independent=independent)
        return float(losses @ weights + tilt**2)

    # A temperature does not remove a lean towards some classes, such as class weights give.
    lean = optimize.minimize_scalar(loss, bounds=_TILTS[[0, -1]], options={"xatol": 0.01}).x
    expected = solver.probabilities(logits + lean * direction, independent)
    expected += _TRUST_IN_LABELS * (held_out.targets - expected)
    probabilities = solver.probabilities(logits, independent)
    options = solver.probabilities(-_TILTS[:, None] * direction, independent)
    scores = [
        _expected_score(target, expected, chosen_classes(target, probabilities, one), weights)
        for one in options
    ]
    smoothed = ndimage.gaussian_filter1d(scores, _SMOOTHING, mode="nearest")
    best = min(np.flatnonzero(smoothed > smoothed.max() - 1e-9), key=lambda at: abs(_TILTS[at]))
    return [float(f"{threshold:.4g}") for threshold in options[best]]


def _expected_score(
    target: Target, expected: np.ndarray, chosen: np.ndarray, weights: np.ndarray
) -> float:
    """Scores the `chosen` classes against the probabilities of the true ones."""
    hits, actual, guessed = (weights @ one for one in (expected * chosen, expected, chosen))
    counts = Counts(hits, actual, guessed, target.positive_place, np.sum)
    accuracy = np.average(confidences(target, expected, chosen), weights=weights)
    names = MEANS.get(target.metric, [target.metric])
    with np.errstate(invalid="ignore"):  # If all answers are equal, they have no correlation.
        scores = [accuracy if name in _OF_ROWS else getattr(counts, name)() for name in names]
    return float(np.mean(scores)) if np.abs(scores).max() <= 1 + 1e-9 else 0.0
