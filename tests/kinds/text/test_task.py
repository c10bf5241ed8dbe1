import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec
from tests.samples import small_task

CELL = CellSpec.parse("identity,0:relu,0:tanh")


@pytest.mark.parametrize("cell", [CELL, "lstm", "gru"])
def test_batch_mates_and_padding_change_no_prediction(pets, cell):
    task, _ = small_task(pets, cell)

    def logits(first, second):
        return task(task.preprocessor.reader([*first, *second]))

    alone = logits(["old dog"], ["the quiet cat"])
    crowded = logits(["very " * 45, "old dog", ""] * 20, ["", "the quiet cat", "dog " * 30] * 20)
    np.testing.assert_allclose(crowded[1::3], np.tile(alone, (20, 1)), atol=1e-6)
    assert np.isfinite(crowded).all()


def test_the_head_reads_the_four_features_of_the_pooled_texts(pets):
    task, _ = small_task(pets, CELL)
    model, texts = task.network, task.preprocessor.reader(["old dog", "the quiet cat"])
    u, v = (
        np.max(model.encoder(tf.gather(model.inputs.word_vectors, ids), [len(ids)]), 0)
        for ids in texts.values
    )
    expected = np.hstack([u, v, abs(u - v), u * v]) @ model.variables["head_kernel"].numpy()
    np.testing.assert_allclose(model(texts)[0], expected, atol=1e-6)


def test_dropout_follows_from_the_seed(pets):
    task, _ = small_task(pets, CELL)
    batch = task.batch("train", tf.range(16))
    one, again, other = (float(task.loss(batch, [0, step])) for step in (1, 1, 2))
    assert one == again != other


def test_the_reward_is_the_evaluation_of_a_batch(pets):
    task, _ = small_task(pets, CELL)
    evaluation = task.evaluate("train")  # More than one batch of evaluation.
    reward = task.reward_fn(task.batch("train", tf.range(300)))()
    assert 100 * float(reward) == pytest.approx(evaluation.scores["accuracy"])
    assert evaluation.examples["row"] == list(range(2, 302))


def test_own_variables_are_apart_from_shared_ones(pets):
    task, _ = small_task(pets, separate_encoders=True)
    groups = {name.rsplit("/", 1)[0] for name in task.variables}
    sides = {
        f"shared/{e}/{d}" for e in ("encoder", "second_encoder") for d in ("forward", "backward")
    }
    assert groups == {"tasks/pets", *sides}
