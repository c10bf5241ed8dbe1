import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec, SearchSettings, UserError
from casmas_tf.cells.architecture import to_architecture
from casmas_tf.continual.unit_pruning import UnitPruning
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.running import task_building
from casmas_tf.search.enas import Search
from casmas_tf.training import devices
from casmas_tf.training.averaging import EpochMean
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import GraphStep, weight_step
from tests.clips import SMALL_CAPTIONER, feature_task
from tests.samples import SMALL_SEARCH, small_task
from tests.search.planted import PlantedTask, planted_search


def test_several_steps_a_call_change_nothing_in_a_search_of_two_tasks():
    def history(steps_per_call):
        tasks = [PlantedTask(name, {"relu,0:tanh,1:relu,0:relu": 0.5}, 0.02) for name in "ab"]
        schedule = {"weight_steps": 3, "controller_steps": 5, "search_rounds": 2}
        return planted_search(tasks, steps_per_call=steps_per_call, **schedule).loop.history

    for several, single in zip(history(4), history(1), strict=True):
        assert several == pytest.approx(single, rel=1e-6) and "loss/b" in several


def test_several_steps_a_call_change_neither_pruning_nor_the_mean_of_an_epoch():
    def trained(steps_per_call):
        kernel, wanted = tf.Variable(tf.ones([6, 2])), tf.constant([[3.0]] * 2 + [[0.01]] * 4)
        pruning, mean = UnitPruning([kernel], 6, 0.01), EpochMean({"w": kernel})
        adam = SparseAdam({"w": kernel}, learning_rate=0.02, gradient_norm=9, conditions=[pruning])

        def step(number):
            loss = tf.reduce_sum((kernel - wanted) ** 2)
            return {"loss": loss, **adam.apply(loss, {"w": 2 * (kernel - wanted)})}

        phases = [Phase("weights", 150, GraphStep(step))]
        Loop(phases, epochs=1, steps_per_call=steps_per_call).run([mean, pruning])
        return pruning.survivors.tolist(), kernel.numpy()

    (survivors, several), (_, single) = trained(7), trained(1)
    assert survivors == [0, 1]
    np.testing.assert_allclose(several, single, rtol=1e-6)


@pytest.mark.parametrize("kind", ["texts", pytest.param("clips", marks=pytest.mark.slow)])
def test_bfloat16_follows_float32_closely_but_not_exactly(kind, pets, tmp_path):
    source = Source.parse(str(pets if kind == "texts" else feature_task(tmp_path)))

    def logs(precision):
        options = {**SMALL_CAPTIONER, **SMALL_SEARCH, "precision": precision, "search_rounds": 1}
        settings = SearchSettings(tasks="unused", run_dir="unused", **options)
        search = Search(
            [task_building.new_task(load_data(source, settings), 3, settings)],
            settings,
        )
        search.loop.run()
        assert {one.dtype for one in search.optimizer.variables.values()} == {tf.float32}
        return [search.loop.history[0][name] for name in ("loss", "gradient_norm", "reward")]

    mixed, plain = logs("bfloat16"), logs("float32")
    assert mixed[:2] == pytest.approx(plain[:2], rel=0.02) and mixed[0] != plain[0]
    assert mixed[2] == pytest.approx(plain[2], abs=5)


def test_running_out_of_memory_names_the_flags_to_lower():
    settings = SearchSettings(tasks="unused", run_dir="unused", batch_size=77)
    with (
        pytest.raises(UserError, match="Lower --batch_size=77 or --units=64"),
        devices.running(settings, 0),
    ):
        tf.fill([2**25, 2**25], 1.0)


def test_a_traced_step_does_not_keep_its_model_alive(pets):
    def traced_graph():
        settings = SearchSettings(tasks="unused", run_dir="unused", **SMALL_SEARCH)
        task = task_building.new_task(load_data(Source.parse(str(pets)), settings), 1, settings)
        optimizer = SparseAdam(task.variables, learning_rate=0.01, gradient_norm=1)
        architecture = to_architecture(CellSpec.parse("tanh"))
        step = weight_step(task, optimizer, lambda _: architecture, batch_size=4, seed=0)
        graph = step.traced.get_concrete_function().graph
        return weakref.ref(graph)

    graph = traced_graph()
    gc.collect()
    assert graph() is None


def test_a_graph_that_only_scores_is_freed_too(pets):
    def traced_graph():
        task, _ = small_task(pets, CellSpec.parse("tanh,0:relu,0:tanh"))
        reward = tf.function(lambda: task.reward_fn(task.batch("validation", [0, 1]))())
        return weakref.ref(reward.get_concrete_function().graph)

    graph = traced_graph()
    gc.collect()
    assert graph() is None
