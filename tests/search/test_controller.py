import collections
import math

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec, SearchSettings
from casmas_tf.cells.architecture import architectures_of, to_architecture, to_spec
from casmas_tf.cells.space import cell_space
from casmas_tf.search.controller import Controller
from casmas_tf.search.reinforce import Reinforce

SEED = tf.constant([1, 2])
PLANTED = CellSpec.parse("sigmoid,0:relu,1:identity,0:tanh,3:relu,2:sigmoid")


def reinforce(controller, reward, cells_per_update=SearchSettings.cells_per_update):
    return Reinforce(
        controller,
        reward,
        cells_per_update=cells_per_update,
        learning_rate=SearchSettings.controller_learning_rate,
        entropy_weight=SearchSettings.entropy_weight,
        seed=0,
    )


def planted_reward(noise):
    """The share of choices that match, plus luck that all cells of a batch have in common."""
    target = to_architecture(PLANTED)[:, :2]

    def reward(architectures, number):
        matches = tf.reduce_mean(tf.cast(architectures[..., :2] == target, tf.float32), [1, 2])
        return matches + noise * tf.random.stateless_normal([], tf.stack([number, number]))

    return reward


def test_at_first_all_491520_cells_are_equally_likely():
    sample = Controller(cell_space(6))(SEED, count=50)
    np.testing.assert_allclose(sample.log_probability, -math.log(491_520), rtol=1e-5)
    np.testing.assert_allclose(sample.entropy, math.log(491_520), rtol=1e-5)
    assert len(set(map(to_spec, architectures_of(cell_space(6), sample.picks)))) == 50


def test_cells_are_drawn_as_often_as_their_probability_says():
    controller = Controller(cell_space(2), temperature=2.0)
    controller.head_kernel.assign(
        np.random.default_rng(0).normal(0, 3, controller.head_kernel.shape)
    )
    sample = controller(SEED, count=20_000)
    keys = [cell.tobytes() for cell in sample.picks.numpy()]
    stated = dict(zip(keys, np.exp(sample.log_probability), strict=True))
    assert max(stated.values()) > 2 * min(stated.values())
    for key, count in collections.Counter(keys).items():
        assert count / len(keys) == pytest.approx(stated[key], abs=0.01)


def test_options_reach_the_cells():
    for cell in reinforce(Controller(cell_space(4, "all", "last")), None).sample(SEED, count=5):
        assert (to_spec(cell).output_nodes, to_spec(cell).state_nodes) == ((1, 2, 3), (3,))


@pytest.mark.parametrize(
    ("cells", "noise", "steps"), [(8, 1.0, 500), pytest.param(1, 0.0, 3000, marks=pytest.mark.slow)]
)
def test_finds_a_planted_best_cell(cells, noise, steps):
    trainer = reinforce(Controller(cell_space(6)), planted_reward(noise), cells)
    for number in range(steps):
        trainer.step(tf.constant(number, tf.int64))
    found = collections.Counter(map(to_spec, trainer.sample(SEED, count=100)))
    assert found[PLANTED] > 50
    assert trainer.step.traced.experimental_get_tracing_count() == 1


def test_a_cell_is_compared_with_the_others_of_its_batch():
    trainer = reinforce(Controller(cell_space(2)), None, cells_per_update=3)
    for luck in (0.0, 5.0):
        advantages = trainer._advantages(tf.constant([0.1, 0.2, 0.6]) + luck, 0)
        np.testing.assert_allclose(advantages, [-0.3, -0.15, 0.45], atol=1e-5)


def test_a_lone_cell_is_compared_with_a_moving_average():
    trainer = reinforce(Controller(cell_space(2)), None, cells_per_update=1)
    advantages = [
        trainer._advantages(tf.constant([r]), n)[0] for n, r in enumerate([0.5, 0.7, 0.7])
    ]
    np.testing.assert_allclose(advantages, [0.0, 0.2, 0.19], atol=1e-6)
