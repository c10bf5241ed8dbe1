"""From a classifier's probabilities to decisions, and how far their confidence can be trusted."""

import itertools
import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy import special

from casmas_tf.kinds.text.data.targets import Target

_BINS = 15
_THRESHOLDS = np.arange(1000) / 1000
_EXAMPLES_OF_THE_SHARED_THRESHOLD = 20
_RISK, _START_RATIO = 0.1, 3
_FEWEST_TELLING, _TELLING_SHARE = 10, 0.05  # A few right answers at the top may be luck.
_MORE_ROWS = np.geomspace(1.5, 100, 24)


class Bin(TypedDict):
    """The `examples` of similar confidence, with their mean confidence and accuracy in percent."""

    examples: int
    confidence: float
    accuracy: float


def chosen_classes(
    target: Target, probabilities: np.ndarray, thresholds: Sequence[float] = ()
) -> np.ndarray:
    """Marks each row's class with the highest ratio of its probability to its threshold.

    With several labels a row, it marks each that reaches its threshold. The default is one half.

    >>> chosen_classes(Target(("ham", "spam")), np.array([[0.7, 0.3], [0.9, 0.1]]), [0.8, 0.2])
    array([[False,  True],
           [ True, False]])
    """
    bars = np.array(thresholds if len(thresholds) else 0.5, probabilities.dtype)
    if target.is_multi_label:
        return probabilities >= bars
    return (probabilities / bars).argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])


def confidences(target: Target, probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Returns the probability that each answer is right. A set of labels must be wholly right."""
    others = 1 - probabilities if target.is_multi_label else 1
    return np.where(chosen, probabilities, others).prod(axis=1, dtype=probabilities.dtype)


def reliability(confidence: np.ndarray, right: np.ndarray) -> list[Bin]:
    """Sorts the examples into bins of equal width, and returns the bins that have any."""
    places = np.minimum(np.nan_to_num(confidence * _BINS).astype(int), _BINS - 1)
    return [
        {
            "examples": int(own.sum()),
            "confidence": 100 * float(confidence[own].mean()),
            "accuracy": 100 * float(right[own].mean()),
        }
        for own in (places == place for place in np.unique(places))
    ]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Returns the expected calibration error, in points (Guo et al. 2017)."""
    bins = reliability(confidence, right)
    gaps = (one["examples"] * abs(one["confidence"] - one["accuracy"]) for one in bins)
    return sum(gaps) / len(right)


def threshold_for(accuracy: float, confidence: np.ndarray, right: np.ndarray) -> float | None:
    """Returns the lowest threshold at which held-out rows prove an accuracy, given in percent.

    The chance that its true accuracy is lower is at most `_RISK`, although many thresholds are
    tried. They get an exact binomial test each, from the strictest down, until one fails. A single
    confident mistake would end such a fixed sequence, so it begins again at a few later places,
    which share the risk.
    """
    answered, hits = (_at_least(one)[::-1] for one in (confidence, confidence[right]))
    starts = np.searchsorted(answered, _starting_counts(accuracy, len(right))).tolist()
    lowest, risk = None, 0.0
    for place, p_value in enumerate(_p_values(accuracy, answered, hits)):
        risk += _RISK * starts.count(place) / len(starts)
        if risk and p_value <= risk:
            lowest = float(_THRESHOLDS[-1 - place])
        else:
            risk = 0.0
    return lowest


def rows_needed(accuracy: float, confidence: np.ndarray, right: np.ndarray) -> int | None:
    """Estimates how many rows like these would prove an accuracy that these are too few to prove.

    Returns None if more rows are unlikely to help, because the most confident ones fall short.
    """
    answered, hits = (_at_least(one) for one in (confidence, confidence[right]))
    telling = answered >= min(max(_FEWEST_TELLING, _TELLING_SHARE * len(right)), len(right))
    for factor in _MORE_ROWS:
        p_values = _p_values(accuracy, factor * answered[telling], factor * hits[telling])
        if (p_values <= _RISK / 2).any():
            return int(float(f"{factor * len(right):.2g}"))
    return None


def _p_values(accuracy: float, answered: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Returns the chance of at least so many hits, if the true accuracy were only this one."""
    chances = special.betainc(np.maximum(hits, 1), answered - hits + 1, accuracy / 100)
    return np.where(hits > 0, chances, 1.0)


def _starting_counts(accuracy: float, rows: int) -> list[int]:
    """The first is the fewest right answers that prove the accuracy, at its share of the risk."""

    def counts(starts: int) -> list[int]:
        fewest = math.ceil(math.log(_RISK / starts) / math.log(accuracy / 100))
        return [fewest * _START_RATIO**start for start in range(starts)]

    return counts(next(starts for starts in itertools.count(1) if counts(starts + 1)[-1] > rows))


def label_thresholds(probabilities: np.ndarray, members: np.ndarray) -> list[float]:
    """Returns the threshold of each label, given [examples, labels] of a validation split.

    It is the threshold with the label's best F1. The fewer examples the label has, the further that
    is moved towards the one threshold that gives all labels together the best F1.
    """
    shared, found = _best_for_f1(probabilities.ravel(), members.ravel()), []
    for shares, own in zip(probabilities.T, members.T, strict=True):
        trust = own.sum() / (own.sum() + _EXAMPLES_OF_THE_SHARED_THRESHOLD)
        found.append(round(float(trust * _best_for_f1(shares, own) + (1 - trust) * shared), 3))
    return found


def _best_for_f1(probabilities: np.ndarray, members: np.ndarray) -> float:
    guessed, hits = (_at_least(one)[1:] for one in (probabilities, probabilities[members]))
    f1 = hits / np.maximum(guessed + members.sum(), 1)
    return float(np.median(_THRESHOLDS[1:][f1 == f1.max()]))


def _at_least(values: np.ndarray) -> np.ndarray:
    """Counts the values that reach each of the `_THRESHOLDS`."""
    return len(values) - np.searchsorted(np.sort(values), _THRESHOLDS)
