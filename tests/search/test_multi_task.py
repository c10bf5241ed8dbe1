import numpy as np
import pytest
import tensorflow as tf

from casmas_tf.search.rewards import MultiTaskReward
from tests.search.planted import PlantedTask, best_cell, planted_search

# In each activation, JOINT is the second best for either task.
OWN_A, OWN_B = "tanh,0:tanh,0:tanh,0:tanh", "relu,0:relu,0:relu,1:relu"
JOINT = "sigmoid,0:identity,0:sigmoid,2:identity"


def tasks(noise=0.02):
    return [
        PlantedTask("a", {OWN_A: 0.5, JOINT: 0.4}, noise),
        PlantedTask("b", {OWN_B: 0.5, JOINT: 0.4}, noise),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "reinforce", "derive_samples": 50},
        # Every cell of a population is a mutant. Large tournaments keep the population next to
        # the best cell, so that the best cell is among the mutants that are ranked.
        {"strategy": "evolution", "derive_samples": 300, "cells_per_update": 25},
    ],
    ids=lambda options: options["strategy"],
)
def test_finds_the_joint_best_cell_and_not_either_tasks_own(options):
    assert best_cell(planted_search(tasks(), **options)) == JOINT
    for task, own in zip(tasks(), (OWN_A, OWN_B), strict=True):
        assert best_cell(planted_search([task], **options, search_rounds=20)) == own


def test_a_heavy_task_gets_its_own_cell():
    assert best_cell(planted_search(tasks(), {"task_weights": [1, 50]}, search_rounds=20)) == OWN_B


def test_a_noisy_task_drowns_the_other_unless_rewards_are_standardized():
    def reward_at_the_end(standardize):
        both = [PlantedTask("a", {OWN_A: 0.1}), PlantedTask("noise", {OWN_B: 0.0}, noise=1.0)]
        search = planted_search(both, {"standardize": standardize})
        return search.loop.history[-1]["reward/a"]

    assert reward_at_the_end(True) > 9 > 7 > reward_at_the_end(False)


def test_tasks_take_turns_and_each_ones_reward_is_tracked():
    both = tasks()
    search = planted_search(both, weight_steps=3, search_rounds=2, controller_steps=4)
    assert [int(task.batches_trained) for task in both] == [6, 6]
    for logs in search.loop.history:
        assert logs["reward/a"] != logs["reward/b"]
        for name in ("reward", "loss"):
            assert logs[name] == pytest.approx((logs[f"{name}/a"] + logs[f"{name}/b"]) / 2, 1e-5)
    search.turns.weight_step(tf.constant(13, tf.int64))
    assert [int(task.batches_trained) for task in both] == [6, 7]


def test_how_scores_are_combined():
    def combined(scores, **options):
        return MultiTaskReward([None, None], **options).combine(tf.constant(scores)).numpy()

    scores = [[60.0, 62.0], [80.0, 40.0]]
    np.testing.assert_allclose(combined(scores), [70, 51])
    np.testing.assert_allclose(combined(scores, task_weights=[3, 1]), [65, 56.5])
    np.testing.assert_allclose(combined(scores, standardize=True), [60.5, 60.5])
    first, second = combined([[60.0, 62.0], [0.1, 0.1]], standardize=True)
    assert second > first
