import numpy as np
import pytest

from casmas_tf.kinds.text.linear.solver import losses
from casmas_tf.search.ensembles import Candidates, grow
from casmas_tf.search.proposals import PROPOSERS
from casmas_tf.search.racing import has_peaked
from casmas_tf.spaces.search_space import Choice, SearchSpace


def candidates(examples):
    """The target is the sum of models 0 and 2. Model 1 is noise, and model 3 a worse model 2."""
    first, noise, second, blur = np.random.default_rng(0).normal(size=(4, examples, 1))

    def loss(outputs):
        values, gradients = losses(outputs, first + 0.8 * second)
        return values.mean(), gradients / examples

    return Candidates(loss, [first, noise, second, second + blur])


def test_the_weights_are_found_and_few_examples_leave_them_near_equal():
    assert candidates(5000).blend([0, 1, 2]).weights == pytest.approx([1, 0, 0.8], abs=0.02)
    assert candidates(4).blend([0, 1, 2]).weights == pytest.approx([0.5, 0.25, 0.25], abs=0.15)


def test_only_models_that_help_are_added_and_a_limit_binds():
    assert grow([candidates(5000)], [1], lambda chosen: True)[0] == [0, 2]
    assert grow([candidates(5000)], [1], lambda chosen: 2 not in chosen)[0] == [0, 3]
    assert grow([candidates(5000)], [1], lambda chosen: len(chosen) == 1)[0] == [0]


def test_a_noisy_curve_gets_more_patience():
    assert has_peaked([0.9, 0.5, 0.6], 1000) and not has_peaked([0.9, 0.6, 0.5], 1000)
    assert not has_peaked([0.9, 0.5, 0.6], 50) and has_peaked([0.9, 0.5, 0.6, 0.55], 50)


@pytest.mark.parametrize(
    ("strategy", "low", "high"), [("reinforce", 0, 1.2), ("evolution", 1, 1.5), ("random", 1.7, 3)]
)
def test_a_few_waves_teach_the_strategy_a_planted_best_model(strategy, low, high):
    space = SearchSpace(
        tuple(Choice("network", name, (0, 1, 2), n) for n, name in enumerate("abc"))
    )
    proposer, tried = PROPOSERS[strategy](space, [], 0), []
    for wave in range(5):
        tried += proposer.propose(wave, 4)
        proposer.learn(tried, [sum(pick != 2 for pick in picks) for picks in tried])
    assert low <= np.mean(np.sum(np.array(proposer.propose(5, 200)) != 2, axis=1)) <= high
