import math

import pytest

from casmas_tf.metrics.intervals import wilson_interval


@pytest.mark.parametrize("share", [0.3, 0.5, 0.8])
def test_the_interval_covers_the_truth_about_95_times_in_100(share):
    trials, coverage = 277, 0.0
    for hits in range(trials + 1):
        low, high = wilson_interval(hits, trials)
        if low <= 100 * share <= high:
            coverage += math.comb(trials, hits) * share**hits * (1 - share) ** (trials - hits)
    assert coverage == pytest.approx(0.95, abs=0.01)


def test_a_perfect_score_still_has_an_interval():
    assert wilson_interval(20, 20) == pytest.approx((83.9, 100), abs=0.05)
