import collections

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf.cells.architecture import to_spec
from casmas_tf.cells.space import cell_space
from casmas_tf.search.evolution import Evolution
from casmas_tf.search.strategy import Strategy
from tests.search.planted import PlantedTask, planted_search

SEED = tf.constant([1, 2])


def test_all_cells_are_equally_likely():
    cells = Strategy(cell_space(3)).uniform(SEED, count=64_000).numpy()
    counts = collections.Counter(cell.tobytes() for cell in cells)
    assert len(counts) == 2 * 4**3 and 410 < min(counts.values()) < max(counts.values()) < 590


@pytest.mark.parametrize("nodes", [1, 2, 6])
def test_a_mutant_is_a_cell_with_one_other_choice(nodes):
    space = Strategy(cell_space(nodes, state="last"))
    cells = space.uniform(SEED, count=200)
    mutants = space.mutate(cells, SEED + 1).numpy()
    changed = (mutants != cells.numpy())[..., :2]
    assert (changed.sum(axis=(1, 2)) == 1).all()
    assert changed.any(axis=0).sum() == nodes + max(nodes - 2, 0)
    assert all(to_spec(mutant).state_nodes == (nodes - 1,) for mutant in mutants)


def test_the_oldest_cell_makes_way_for_a_mutant_of_the_winner_even_if_it_is_the_winner():
    def reward(architectures, number):
        return tf.cast(tf.reduce_all(architectures == before[-1], axis=[1, 2]), tf.float32)

    evolution = Evolution(cell_space(6), reward, population=5, contestants=5, seed=0)
    before = evolution.population.numpy()
    evolution.step(tf.constant(0, tf.int64))
    child, *others = evolution.population.numpy()
    np.testing.assert_array_equal(others, before[:-1])
    assert (child != before[-1])[:, :2].sum() == 1


@pytest.mark.parametrize("strategy", ["reinforce", "random", "evolution"])
def test_every_strategy_trains_and_scores_as_many_examples(strategy):
    task = PlantedTask("a", {",0:".join(["tanh"] * 9): 1.0}, validation=640)
    search = planted_search([task], strategy=strategy, nodes=9, weight_steps=2, controller_steps=2)
    examples = 64 * int(task.cells_scored) + 640 * len(search.derivation().cells)
    assert (int(task.batches_trained), examples) == (20, 64 * 10 * 2 * 8 + 640 * 5)
