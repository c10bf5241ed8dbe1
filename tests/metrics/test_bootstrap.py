import itertools

import numpy as np
import pytest

from casmas_tf.metrics.bootstrap import LEVEL, mean_score, paired_difference


@pytest.mark.parametrize(
    "differences", [[100, 100, 100, 100, -100, 0], [3.5, 1.0, -2.0, 4.0, 0.5, -0.25]]
)
def test_agrees_with_all_46656_resamples_of_six_examples(differences):
    mean = np.mean(differences)
    errors = np.abs(np.mean(list(itertools.product(differences, repeat=6)), axis=1) - mean)
    found = paired_difference(np.array([differences]) + 7, np.full((1, 6), 7))
    assert found.value == pytest.approx(mean)
    assert found.p_value == pytest.approx(np.mean(errors >= mean - 1e-9), abs=0.004)
    radius = np.quantile(errors, 0.95)
    assert found.interval == pytest.approx((mean - radius, mean + radius), rel=0.03)


def answers(generator, examples, seeds=1, accuracy=0.7, seed_spread=0.0):
    chances = accuracy + seed_spread * generator.standard_normal((seeds, 1))
    return 100.0 * (generator.random((seeds, examples)) < chances)


def alarm_rate(draw, trials=1000):
    generator = np.random.default_rng(0)
    p_values = [
        paired_difference(*draw(generator), samples=1000, seed=trial).p_value
        for trial in range(trials)
    ]
    return np.mean(np.less(p_values, LEVEL))


# 1,000 trials measure a rate of 5% to within 1.4 points.
@pytest.mark.parametrize("examples", [6, 20, 71, 500])
def test_equal_models_raise_no_more_false_alarms_than_the_level(examples):
    assert alarm_rate(lambda g: (answers(g, examples), answers(g, examples))) <= LEVEL + 0.014


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (5, 1)])
def test_nor_do_equal_cells_whose_seeds_differ(seeds):
    def draw(generator):
        return [answers(generator, 2000, count, seed_spread=0.03) for count in seeds]

    assert alarm_rate(draw) <= LEVEL + 0.014
    assert alarm_rate(lambda generator: [one[:1] for one in draw(generator)], 100) > 0.25


def test_a_real_difference_is_found():
    def draw(generator):
        return [answers(generator, 2000, 3, accuracy, 0.005) for accuracy in (0.76, 0.7)]

    assert alarm_rate(draw, 100) > 0.9


def test_pairing_sees_a_small_steady_lead_that_the_intervals_hide():
    second = answers(np.random.default_rng(0), 2000)
    first = second.copy()
    first[0, np.flatnonzero(second == 0)[:15]] = 100
    assert mean_score(first).interval[0] < second.mean()
    assert paired_difference(first, second).p_value < 0.001
    assert paired_difference(first, first) == (0, (0, 0), 1)


def test_steps_of_the_same_runs_are_paired_by_seed():
    before = answers(np.random.default_rng(0), 2000, 3, seed_spread=0.05)
    after = np.where(np.arange(2000) < 60, 0, before)
    assert paired_difference(before, after, same_seeds=True).p_value < 0.01
    assert paired_difference(before, after).p_value > LEVEL
