"""The paired bootstrap, with the spread of seeds added where there are several.

Scores come as an array [seeds, examples], whose mean is the score.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEVEL = 0.05
_DRAWS_AT_ONCE = 2**22
_FEW = 16
_ROUNDING = 1e-9


class Estimate(NamedTuple):
    """A value with its 95% interval, and the two-sided p-value of its being zero."""

    value: float
    interval: tuple[float, float]
    p_value: float


def mean_score(scores: np.ndarray, *, samples: int = 100_000, seed: int = 0) -> Estimate:
    return _estimate(scores.mean(axis=0), [scores.mean(axis=1)], samples, seed)


def paired_difference(
    first: np.ndarray,
    second: np.ndarray,
    *,
    same_seeds: bool = False,
    samples: int = 100_000,
    seed: int = 0,
) -> Estimate:
    """The first score less the second, on the same examples.

    Args:
        same_seeds: Whether row i of both comes from one training, as two steps of a run do.
    """
    if first.shape == second.shape and (same_seeds or np.array_equal(first, second)):
        by_seed = [(first - second).mean(axis=1)]
    else:
        by_seed = [first.mean(axis=1), second.mean(axis=1)]
    differences = first.mean(axis=0) - second.mean(axis=0)
    estimate = _estimate(differences, by_seed, samples, seed)
    # A handful of examples resample too tamely. By chance alone, all k would agree this often.
    floor = min(1.0, 2.0 ** (1 - int(np.count_nonzero(differences))))
    return estimate._replace(p_value=max(estimate.p_value, floor))


def ratio_parts(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Turns a ratio of two sums over the examples into a mean, which can be resampled.

    Each example's part is the ratio plus that example's influence on it.

    >>> ratio_parts(np.array([1, 2]), np.array([1, 3])).tolist()
    [0.875, 0.625]
    """
    if not below.any():
        return np.zeros(len(below))
    ratio = above.sum() / below.sum()
    return ratio + (above - ratio * below) / below.mean()


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment: the chance of any false alarm among all the tests stays at the level.

    >>> holm([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    adjusted, highest = list(p_values), 0.0
    for place, index in enumerate(np.argsort(p_values)):
        highest = max(highest, (len(p_values) - place) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def _estimate(
    values: np.ndarray, by_seed: Sequence[np.ndarray], samples: int, seed: int
) -> Estimate:
    generator, mean = np.random.default_rng(seed), float(values.mean())
    errors = _resampled_means(values, samples, generator) - mean
    sizes = np.abs(errors + _seed_errors(by_seed, samples, generator))
    radius = float(np.quantile(sizes, 1 - LEVEL, method="inverted_cdf"))
    as_large = int(np.sum(sizes >= abs(mean) - _ROUNDING))
    return Estimate(mean, (mean - radius, mean + radius), (1 + as_large) / (1 + samples))


def _resampled_means(
    values: np.ndarray, samples: int, generator: np.random.Generator
) -> np.ndarray:
    """Where few values are distinct, it is quicker to draw how often each comes up."""
    size, (distinct, counts) = len(values), np.unique(values, return_counts=True)
    few = len(distinct) <= max(_FEW, size // _FEW)

    def means(count: int) -> np.ndarray:
        if few:
            return generator.multinomial(size, counts / size, count) @ distinct / size
        return values[generator.integers(size, size=(count, size), dtype=np.int32)].mean(axis=1)

    chunk = max(1, _DRAWS_AT_ONCE // (len(distinct) if few else size))
    return np.concatenate([means(min(chunk, samples - done)) for done in range(0, samples, chunk)])


def _seed_errors(
    by_seed: Sequence[np.ndarray], samples: int, generator: np.random.Generator
) -> np.ndarray | float:
    """Student's t with Welch's degrees of freedom. A few seeds would resample far too tamely.

    A side with one seed is taken to vary as much as the other.
    """
    several = [scores for scores in by_seed if len(scores) > 1]
    if not any(scores.var() > _ROUNDING**2 for scores in several):
        return 0.0
    if len(several) < len(by_seed):
        variance = several[0].var(ddof=1) * (1 + 1 / len(several[0]))
        freedom = float(len(several[0]) - 1)
    else:
        parts = [(scores.var(ddof=1) / len(scores), len(scores) - 1) for scores in several]
        variance = sum(part for part, _ in parts)
        freedom = variance**2 / sum(part**2 / own for part, own in parts)
    return math.sqrt(variance) * generator.standard_t(freedom, samples)
