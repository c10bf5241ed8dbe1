"""What the objective of texts does for any member: weights, held-out answers and the export."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import SearchSettings, TrainSettings
from casmas_tf.cells.choice import linear_member
from casmas_tf.cells.member_types import NAMED_TYPES, MemberType
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.model.validation import outputs_of
from casmas_tf.models.member import Member
from casmas_tf.running.task_building import new_task, searchable_task
from tests.samples import load, pet_rows, solve, write_rows

SETTINGS = SearchSettings(tasks="unused", run_dir="unused")


def test_the_datas_weights_weigh_the_loss_of_a_network(pets, monkeypatch):
    def loss(rows):
        settings = TrainSettings(tasks=pets, cell="conv", run_dir="unused", units=4, dropout=0)
        task = new_task(load(pets), "conv", settings)
        return float(task.loss(task.batch("train", tf.constant(rows)), tf.constant([0, 0])))

    first, second = loss([0]), loss([1])
    monkeypatch.setattr(
        TextData, "weights", lambda data, split: np.resize([3.0, 0.5], data.sizes[split])
    )
    assert loss([0, 1]) == pytest.approx((3 * first + 0.5 * second) / 2, rel=1e-5)


@pytest.mark.parametrize("heavy", ["a", "b"])
def test_the_linear_path_follows_the_heavier_of_conflicting_labels(heavy, tmp_path, monkeypatch):
    def weights(data, split):
        return np.array([5.0 if row.label == heavy else 1.0 for row in data.splits[split]])

    monkeypatch.setattr(TextData, "weights", weights)
    rows = [(f"ticket {n // 2}", "ab"[n % 2]) for n in range(100)]
    task = searchable_task(
        load(write_rows(tmp_path / "a.tsv", rows, ("text", "label"))), SETTINGS, {}
    )
    solve(task)
    assert set(task.evaluate("test").examples["predicted"]) == {heavy}


def test_a_learned_slice_that_also_tests_is_scored_by_its_held_out_answers(tmp_path):
    data = load(write_rows(tmp_path / "a.tsv", pet_rows(200, 0)))
    data = dataclasses.replace(data, splits={**data.splits, "test": data.splits["validation"]})
    task, rows = searchable_task(data, SETTINGS, {}), np.arange(data.sizes["test"])
    solve(task)
    held_out = task.members[0].held_out.numpy()
    assert np.abs(task.outputs("test", rows) - held_out).max() > 0.01
    np.testing.assert_allclose(outputs_of(task, "test", rows), held_out, atol=1e-5)


class Lengths(Member):
    """Favours the first class by the number of words in an example's first text."""

    def __call__(self, tokens, seed=None):
        lengths = tf.split(tf.cast(tokens.values.row_lengths(), tf.float32), 2)[0]
        return lengths[:, None] * [1.0, 0.0, 0.0]


def test_a_member_from_outside_is_scored_and_exported(pets, monkeypatch):
    monkeypatch.setitem(NAMED_TYPES, "lengths", MemberType("lengths", "count", member=Lengths))
    outside = {"cell": "lengths", "choices": {}, "weight": 2.0}
    task = searchable_task(load(pets), SETTINGS, {})
    for specs in ([outside], [outside, linear_member()]):
        model = task.with_members(specs)
        assert set(model.evaluate("test").examples["predicted"]) == {task.data.classes[0]}
        signatures = model.servable().signatures
        (shares,) = signatures["serving_default"](["old dog"], ["cat"])["probabilities"].numpy()
        assert np.log(shares[0] / shares[1]) == pytest.approx(4, abs=1e-4)
        assert ("encode" in signatures) == (len(specs) == 2)
