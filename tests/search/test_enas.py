import numpy as np
import tensorflow as tf

from casmas_tf.cells.architecture import edge_indices, to_architecture
from casmas_tf.search.enas import Search
from casmas_tf.search.rewards import TaskReward
from tests.samples import small_task


def snapshot(variables):
    return {name: variable.numpy() for name, variable in variables.items()}


def test_a_weight_step_moves_the_sampled_edges_and_no_others(pets):
    task, settings = small_task(pets, cell=4, nodes=4)
    search, seen = Search([task], settings), set()
    for number in tf.range(12, dtype=tf.int64):
        before = snapshot(task.variables)
        search.turns.weight_step(number)
        sampled = tuple(edge_indices(search._fresh_cell(number)).numpy())
        seen.add(sampled)
        for direction in ("forward", "backward"):
            name = f"shared/encoder/{direction}/edge_kernels"
            moved = (task.variables[name].numpy() != before[name]).any(axis=(1, 2, 3))
            assert tuple(np.flatnonzero(moved)) == sampled
    assert len(seen) > 3


def test_a_search_is_traced_once_and_never_reads_the_test_split(pets):
    task, settings = small_task(pets, search_rounds=4, derive_samples=12)
    del task.examples["test"]
    search = Search([task], settings)
    search.loop.run()
    derivation = search.derivation()
    derivation.loop.run()

    assert len(set(derivation.cells)) == len(derivation.cells) > 5
    for function in (search.turns.steps["pets"].traced, search.strategy.step.traced):
        assert function.experimental_get_tracing_count() == 1
    assert len(task._graphs) == 1
    ranking = derivation.ranking()
    assert ranking[0].score == max(entry.score for entry in ranking)
    for cell, score, _ in ranking:
        with task.running(to_architecture(cell)):
            assert score == task.evaluate("validation").scores["accuracy"]


def test_a_controller_step_moves_only_the_controller(pets):
    task, settings = small_task(pets, cells_per_update=6)
    search = Search([task], settings)
    before = snapshot(task.variables)
    search.strategy.step(tf.constant(0, tf.int64))
    np.testing.assert_equal(snapshot(task.variables), before)
    assert search.strategy.controller.head_kernel.numpy().any()


def test_the_cells_of_an_update_share_a_batch_and_have_no_dropout(pets):
    task, settings = small_task(pets, dropout=0.9)
    cells = list(map(Search([task], settings)._fresh_cell, [0, 1, 1, 2, 0, 3]))
    reward, numbers = TaskReward(task, batch_size=16, seed=0), tf.range(4, dtype=tf.int64)
    together = np.array([reward(tf.stack(cells), number) for number in numbers])
    alone = [[reward(cell[None], number)[0] for cell in cells] for number in numbers]
    np.testing.assert_array_equal(together, alone)
    assert together.std(axis=0).any() and together.std(axis=1).any()


def test_a_controller_that_has_settled_on_one_cell_still_fills_the_shortlist(pets):
    def ranked(shortlist):
        task, settings = small_task(pets, derive_samples=20, shortlist=shortlist)
        search = Search([task], settings)
        settled = search._fresh_cell(0)
        search.strategy.finalists = lambda seed, count: tf.stack([settled] * count)
        return search.derivation().cells

    (alone,), cells = ranked(1), ranked(4)
    assert cells[0] == alone
    assert len({cell.unnumbered() for cell in cells}) >= 4
