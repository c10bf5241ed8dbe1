import numpy as np
import pytest

from casmas_tf.kinds.text.linear.solver import losses
from casmas_tf.models.blending import Candidates
from casmas_tf.search.ensembles import ensembles
from casmas_tf.search.proposals import PROPOSERS
from casmas_tf.search.racing import has_peaked, is_behind
from casmas_tf.spaces.search_space import Choice, SearchSpace


def candidates(examples):
    """The target is the sum of models 0 and 2. Model 1 is noise, and model 3 a worse model 2."""
    first, noise, second, blur = np.random.default_rng(0).normal(size=(4, examples, 1))

    def loss(outputs):
        values, gradients = losses(outputs, first + 0.8 * second)
        return values.mean(), gradients / examples

    return Candidates(loss, [first, noise, second, second + blur])


def test_the_weights_are_found_and_few_examples_keep_a_poor_model_in():
    assert candidates(5000).blend([0, 2, 3]).weights == pytest.approx([1, 0.8, 0], abs=0.03)
    assert candidates(20).blend([0, 2, 3]).weights[2] > 0.05


def test_the_best_networks_join_the_linear_model_within_a_limit():
    def found(allowed):
        return list(ensembles([candidates(5000)], [1], allowed))

    assert found(lambda chosen: 1 not in chosen) == [[0, 2, 3], [0, 2], [0]]
    assert found(lambda chosen: len(chosen) < 3 and 2 not in chosen) == [[0, 3], [0]]
    assert found(lambda chosen: False) == [[0]]


def test_the_linear_model_stays_alone_if_the_networks_only_do_harm():
    task = candidates(50)
    task.outputs = [task.outputs[0] + 0.8 * task.outputs[2], task.outputs[3]]
    assert list(ensembles([task], [1], lambda chosen: True)) == [[0]]


@pytest.mark.parametrize(("examples", "best"), [(100, [0]), (5000, [0, 1])])
def test_a_small_gain_counts_only_on_many_examples(examples, best):
    task = candidates(examples)
    first, noise, second, _ = task.outputs
    task.outputs = [first, first + second + 5 * noise]
    assert task.blend([0, 1]).loss < task.blend([0]).loss
    assert next(ensembles([task], [1], lambda chosen: True)) == best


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


def test_the_controller_still_proposes_new_models_after_many_waves():
    space = SearchSpace(tuple(Choice("network", str(n), (0, 1, 2), n) for n in range(10)))
    proposer, tried = PROPOSERS["reinforce"](space, [[0] * 10, [1] * 10], 0), []
    for wave in range(12):
        tried += proposer.propose(wave, 4)
        proposer.learn(tried, [sum(picks) for picks in tried])
    drawn = proposer.propose(12, 32)
    assert len({tuple(picks) for picks in drawn if picks not in tried}) >= 8  # Two waves.
    assert np.mean(drawn) < 0.45


def test_evolution_offers_an_untried_change_before_one_that_has_done_harm():
    space = SearchSpace(tuple(Choice("network", str(n), (0, 1), n) for n in range(4)))
    proposer = PROPOSERS["evolution"](space, [], 0)
    tried = {(0, 0, 0, 0): 3, (1, 0, 0, 0): 9, (0, 1, 0, 0): 2, (0, 1, 1, 0): 1}
    proposer.learn(list(tried), list(tried.values()))
    new = [picks for picks in proposer.propose(4, 64) if tuple(picks) not in tried]
    assert new[0] == [0, 1, 1, 1] and new.index([0, 1, 0, 1]) < new.index([1, 1, 0, 0])


def test_a_slow_starter_stays_in_a_race_that_looks_ahead():
    rivals, slow = [[5.4, 5.2, 5.1, 5.05]] * 3, [5.6, 5.25, 5.12, 5.06]
    assert is_behind(slow[:2], rivals, 0.5) and not is_behind(slow[:2], rivals, 0.5, look_ahead=2)
    stopped = [[5.6, 5.3]] * 5
    assert not is_behind(slow, rivals + stopped, 0.5, look_ahead=2)
    assert is_behind([5.3, 5.1, 5.05, 5.04], rivals + stopped, 0.5, look_ahead=2)
