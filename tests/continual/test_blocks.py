import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec, ContinualSettings, UnitPruning
from casmas_tf.continual import blocks, methods
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.running import task_building
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.search.enas import Search
from casmas_tf.training.updates import Update
from tests.samples import SMALL_SEARCH, word_task

SETTINGS = ContinualSettings(tasks="unused", run_dir="unused", **SMALL_SEARCH)
# The edges lie in the order (1,0), (2,0), (2,1).
FORK, CHAIN = CellSpec.parse("tanh,0:sigmoid,0:relu"), CellSpec.parse("relu,0:tanh,1:sigmoid")
EDGES = "shared/encoder/forward/edge_kernels"


@pytest.fixture
def task(tmp_path):
    def build(name, units, cell=3, classes=("yes", "no")):
        data = load_data(Source.parse(str(word_task(tmp_path, name, classes))), SETTINGS)
        return task_building.new_task(
            data, cell, dataclasses.replace(SETTINGS, seed=ord(name)), units
        )

    return build


def test_entries_are_owned_by_edge_row_and_column(task):
    a, b, c = task("a", 2, FORK), task("b", 5, CHAIN), task("c", 8)
    expected = np.zeros((3, 8, 2, 8), bool)
    expected[[0, 1], :2, :, :2] = expected[[0, 2], :5, :, :5] = True
    np.testing.assert_array_equal(blocks.entries_read(c, [a, b])[EDGES], expected)

    def direction(units):  # The input's kernel and the bias, then the state's and two edges'.
        return 9 * 2 * units + 3 * units * 2 * units

    in_both = direction(2) - 2 * 2 * 2
    own = sum(variable.numpy().size for variable in b.own_variables.values())
    assert blocks.weights_added(b, [a]) == 2 * (direction(5) - in_both) + own


def test_a_task_starts_on_what_earlier_ones_read_and_is_fresh_elsewhere(task):
    old, new = task("a", 2, FORK, ["No", "Yes"]), task("b", 5, 3, ["maybe", "no"])
    fresh = {name: variable.numpy() for name, variable in new.variables.items()}
    blocks.inherit(new, old)

    fresh[EDGES][:2, :2, :, :2] = old.variables[EDGES][:2]
    np.testing.assert_array_equal(new.variables[EDGES], fresh[EDGES])
    rows = [list(model.axes[f"tasks/{model.name}/word_vectors"][0]) for model in (old, new)]
    vectors = [model.own_variables["word_vectors"].numpy() for model in (old, new)]
    known, unknown = rows[1].index("brown"), rows[1].index("bish")
    np.testing.assert_array_equal(vectors[1][known], vectors[0][rows[0].index("brown")])
    np.testing.assert_array_equal(vectors[1][unknown], fresh["tasks/b/word_vectors"][unknown])
    head = fresh["tasks/b/head_kernel"].reshape(8, 5, 2)
    head[:, :2, 1] = old.own_variables["head_kernel"].numpy().reshape(8, 2, 2)[:, :, 0]
    np.testing.assert_array_equal(new.own_variables["head_kernel"], head.reshape(40, 2))


def test_cutting_out_pruned_units_changes_no_answer(task):
    wide, narrow = task("a", 8, CHAIN), task("a", 3, CHAIN)
    pruning = methods.pruning(wide, 0, SETTINGS)
    pruning.state["alive"].assign([unit in (1, 4, 6) for unit in range(8)])

    def answers(model):
        return np.array(model.evaluate("test").examples["probabilities"])

    whole = answers(wide)
    pruning.project({v.ref(): Update(None, 0, tf.ones(v.shape)) for v in pruning.variables})
    StoredModel(blocks.cut_to_units(wide, pruning.survivors)).restore(narrow.variables)
    np.testing.assert_allclose(answers(narrow), answers(wide), atol=1e-6)
    assert np.abs(answers(narrow) - whole).max() > 1e-3


def test_the_proximal_step_equals_its_formula():
    values = np.array([[3.0, 4.0], [0.3, 0.4], [0.03, 0.04], [0.003, 0.004]], "float32")
    step_size = np.array([[0.5, 0.25]] * 4, "float32")
    variable = tf.Variable(values[::-1])
    pruning = UnitPruning([variable], 4, 0.2, protected=1)
    pruning.set_params({"steps": 1000, "epochs": 1})
    for step in range(400):
        pruning.observe(1.5 if step < 30 else 1.0)
    pruning.on_train_batch_begin(400)
    pruning.project({variable.ref(): Update(None, 0, tf.constant(step_size))})
    expected = values / (1 + 0.1 * step_size / (values**2).sum(axis=1, keepdims=True))
    expected[2:] = [0, 0], values[3]
    np.testing.assert_allclose(variable[::-1], expected, rtol=1e-6)
    assert pruning.survivors.tolist() == [0, 2, 3]


@pytest.mark.parametrize(("later_loss", "step"), [(1.5, 400), (1.0, 500)])
def test_nothing_is_pruned_before_the_model_learns_or_in_the_second_half(later_loss, step):
    variable = tf.Variable(tf.fill([4, 2], 1e-4))
    pruning = UnitPruning([variable], 4, 0.2)
    pruning.set_params({"steps": 1000, "epochs": 1})
    for loss in [9.0] * 10 + [1.5] * 20 + [later_loss] * 50:
        pruning.on_train_batch_end(0, {"loss": loss})
    pruning.on_train_batch_begin(step)
    pruning.project({variable.ref(): Update(None, 0, tf.ones([4, 2]))})
    np.testing.assert_allclose(variable, 1e-4, rtol=1e-4)


def test_at_step_3_the_penalties_cover_an_edge_that_only_task_1_uses(task):
    earlier = [task("a", 8, FORK), task("b", 8, CHAIN)]
    settings, third = dataclasses.replace(SETTINGS, method="penalty"), task("c", 8)

    def values_after_moving(edge, others):
        read = blocks.entries_read(third, others) if others else {}
        penalties = methods.protections(third, read, settings)
        third.variables[EDGES][edge].assign(third.variables[EDGES][edge] + 0.1)
        return [penalty.value() for penalty in penalties]

    assert min(values_after_moving(1, earlier)) > 0
    assert values_after_moving(1, earlier[1:]) == [0, 0]


def test_the_search_too_moves_every_entry_but_the_frozen_ones(task):
    earlier, second = [task("a", 3, FORK)], task("b", 8)
    before = {name: variable.numpy() for name, variable in second.shared.variables.items()}
    search = Search(
        [second],
        SETTINGS,
        methods.protections(second, blocks.entries_read(second, earlier), SETTINGS),
    )
    for number in tf.range(20, dtype=tf.int64):
        search.turns.weight_step(number)
    for name, read in blocks.entries_read(second, earlier).items():
        np.testing.assert_array_equal(second.variables[name].numpy() == before[name], read)


@pytest.mark.parametrize(
    ("used", "changes", "width"),
    [
        (0, {}, 8),
        (3, {}, 8),
        (7, {}, 11),
        (0, {"max_task_units": 5}, 5),
        (0, {"max_task_units": 20}, 8),
        (3, {"max_task_units": 2}, 5),
        (8, {"method": "none"}, 8),
        (11, {"method": "penalty"}, 11),
    ],
)
def test_the_model_widens_only_when_it_is_nearly_full(used, changes, width):
    assert methods.working_width(used, dataclasses.replace(SETTINGS, **changes)) == width
