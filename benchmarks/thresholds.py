"""Simulates how often an offered threshold gives the accuracy that it was offered for.

    python benchmarks/thresholds.py

It takes a few seconds. The made-up classifier is calibrated, so each threshold's true accuracy is
known. "Plain" takes the lowest threshold at which the held-out rows merely reach the accuracy.
"""

import itertools

import numpy as np
from scipy import stats
from tables import print_table

from casmas_tf.kinds.text import confidence

_DRAWS = 1000
_CONFIDENCES = stats.beta(2.55, 0.45)  # A mean of 0.85, which is then the accuracy on all rows.


def true_accuracy(thresholds: np.ndarray) -> np.ndarray:
    a, b = _CONFIDENCES.args
    return (
        100
        * _CONFIDENCES.mean()
        * stats.beta.sf(thresholds, a + 1, b)
        / _CONFIDENCES.sf(thresholds)
    )


def plain_threshold(wanted: int, sure: np.ndarray, right: np.ndarray) -> float | None:
    order, counts = np.argsort(-sure), np.arange(1, len(sure) + 1)
    reached = (100 * np.cumsum(right[order]) >= wanted * counts) & (counts >= 100 / (100 - wanted))
    return float(sure[order][reached][-1]) if reached.any() else None


def main() -> None:
    generator, rows = np.random.default_rng(0), []
    for wanted, size in itertools.product((90, 95, 99), (30, 80, 300, 800, 3000)):
        sure = _CONFIDENCES.rvs((_DRAWS, size), random_state=generator)
        right, row = generator.random(sure.shape) < sure, [f"{wanted}%", f"{size:,}"]
        for choose in (confidence.threshold_for, plain_threshold):
            found = (choose(wanted, *draw) for draw in zip(sure, right, strict=True))
            offered = np.array([threshold for threshold in found if threshold is not None])
            short = np.sum(true_accuracy(offered) < wanted)
            answered = f"{_CONFIDENCES.sf(offered).mean():.0%}" if len(offered) else ""
            row += [f"{len(offered) / _DRAWS:.1%}", f"{short / _DRAWS:.1%}", answered]
        rows.append(row)
    columns = ["Offered", "Offered and short", "Rows answered"]
    print_table(["Wanted", "Held-out rows", *columns, *(f"Plain: {one}" for one in columns)], rows)


if __name__ == "__main__":
    main()
