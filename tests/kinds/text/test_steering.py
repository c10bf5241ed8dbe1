"""`--metric` steers the choice of a model, and its answers."""

import random

import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn import metrics

import casmas_tf
from casmas_tf.data.holdout import content_key
from casmas_tf.data.learned import are_learned
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.registry import load_data
from casmas_tf.kinds.text import steering
from casmas_tf.kinds.text.confidence import chosen_classes
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.portable import client
from casmas_tf.models.blending import Candidates
from casmas_tf.running.task_building import new_task
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.search.ensembles import ensembles
from tests.portable import converted
from tests.samples import FILLERS, solve, write_rows


def write_mail(path, count, label=lambda number: "fraud" if number % 12 == 0 else "fine"):
    """A third of the urgent rows are fraud, so that is never the most probable class."""
    generator = random.Random(path.name)
    rows = [
        (" ".join([*generator.choices(FILLERS, k=6), "routine" if n % 4 else "urgent"]), label(n))
        for n in range(count)
    ]
    return write_rows(path, rows, ("text", "label"))


def fitted(path, cell="linear", **options):
    settings = casmas_tf.TrainSettings(tasks=path, cell=cell, run_dir="unused", **options)
    task = new_task(load_data(single_source([str(path)]), settings), cell, settings)
    if cell == "linear":
        solve(task)
        task.calibrate()
    return task


def test_every_way_of_asking_gives_the_answer_that_suits_the_metric_after_an_addition(tmp_path):
    given = {"metric": "macro_f1", "holdout_share": 0.25, "trials": 1, "max_weights": 900}
    mail, first, run = write_mail(tmp_path / "mail.tsv", 1200), tmp_path / "first", tmp_path / "run"
    casmas_tf.run_continual(
        casmas_tf.ContinualSettings(tasks=mail, run_dir=first, **given), export=False
    )
    more = f"mail={write_mail(tmp_path / 'more.tsv', 600)}"
    result = casmas_tf.run_continual(
        casmas_tf.ContinualSettings(from_run=first, add_to="mail", tasks=more, run_dir=run)
    )
    assert all(step["mail"] > 62 for step in result["steps"])

    new = write_mail(tmp_path / "new.tsv", 480)
    texts, labels = zip(
        *(line.split("\t") for line in new.read_text().splitlines()[1:]), strict=True
    )
    rows = casmas_tf.run_predict(casmas_tf.PredictSettings(model=run, input=new))
    answers = [row["label"] for row in rows]
    assert all(row["confidence"] == row["probabilities"][row["label"]] for row in rows)
    assert min(row["confidence"] for row in rows) < 0.45
    scores = casmas_tf.run_evaluate(
        casmas_tf.EvaluateSettings(model=run, tasks=new, metric="macro_f1")
    )
    learned = StoredModel.load(run / "checkpoints/model.npz").tasks["mail"].learned
    is_new = ~np.array(are_learned(list(map(content_key, texts)), learned))
    expected = 100 * metrics.f1_score(*np.array([labels, answers])[:, is_new], average="macro")
    assert 62 < scores["tasks"]["new"]["test"]["macro_f1"] == pytest.approx(expected)

    _, model = converted(run, tmp_path / "onnx", "onnx")
    assert [one["label"] for one in map(client.Model(tmp_path / "onnx"), texts)] == answers
    joint = tf.saved_model.load(run / "export/all-tasks/1")
    for loaded, inputs in ((model.loaded, {}), (joint, {"task": tf.constant(["mail"] * 480)})):
        found = loaded.signatures["serving_default"](text=tf.constant(texts), **inputs)["label"]
        assert [label.decode() for label in found.numpy()] == answers


def test_an_epoch_is_judged_by_the_answers_that_it_would_give_once_calibrated(tmp_path):
    task = fitted(write_mail(tmp_path / "mail.tsv", 600), "gru", metric="f1", units=2)
    urgent = np.array(["urgent" in one.first for one in task.data.splits["validation"]])
    outputs = np.c_[np.where(urgent, 0.7, 5), 0 * urgent]
    task.preprocessor.outputs = lambda task, examples, rows: outputs[rows]
    assert task.evaluate("validation").scores["f1"] == 0
    before = task.validation_score()
    task.calibrate()
    assert before == task.evaluate("validation").scores["f1"] > 35


def test_the_least_absolute_error_answers_the_median_and_not_the_mean(tmp_path):
    path = write_mail(tmp_path / "mail.tsv", 1200, lambda n: "10" if n % 5 == 0 else "1")
    serve = fitted(path, metric="mae", holdout_share=0.3).servable().signatures
    scores = serve["serving_default"](tf.constant(["the old urgent", "the old routine"]))["score"]
    assert scores.numpy() == pytest.approx([1, 1], abs=0.35)  # The mean is 2.8.


def drawn(classes, examples, seed):
    """Returns the true logits and the labels of a task whose classes get ever rarer."""
    generator, shares = np.random.default_rng(seed), special.softmax(-np.linspace(0, 4, classes))
    targets = np.eye(classes)[generator.choice(classes, examples, p=shares)]
    logits = 2 * (2 * targets + generator.normal(size=targets.shape)) + np.log(shares)
    return logits, steering.HeldOut(targets, np.ones(examples), shares)


@pytest.mark.parametrize("classes", [2, 40])
def test_a_few_examples_give_nearly_the_best_thresholds_for_balanced_accuracy(classes):
    """In theory, they are the classes' shares."""
    target = Target(tuple(map(str, range(classes))), "balanced_accuracy")
    thresholds = steering.class_thresholds(target, *drawn(classes, 100, 0))
    logits, (targets, _, shares) = drawn(classes, 20_000, 1)
    plain, found, best = (
        np.mean(
            (chosen_classes(target, special.softmax(logits, 1), one) * targets).sum(0)
            / targets.sum(0)
        )
        for one in ((), thresholds, shares)
    )
    assert plain + 0.08 < found > best - 0.02


def test_several_labels_a_row_get_lower_thresholds_for_macro_f1_than_for_accuracy():
    generator = np.random.default_rng(0)
    logits = generator.normal([0, -3, -4], 1, [1000, 3])
    members = generator.random(logits.shape) < special.expit(logits)
    held_out = steering.HeldOut(1.0 * members, np.ones(1000), members.mean(axis=0))
    for_f1, for_accuracy = (
        steering.class_thresholds(Target(("a", "b", "c"), metric, "", "|"), logits, held_out)
        for metric in ("macro_f1", "accuracy")
    )
    assert for_f1[2] < 0.15 and min(for_accuracy) > 0.3


def best_network(target, held_out, outputs):
    task = Candidates(steering.selection_loss(target, held_out), outputs)
    return next(ensembles([task], [1], lambda chosen: len(chosen) < 3))[1]


def test_the_metric_decides_between_a_network_for_the_common_classes_and_one_for_a_rare_class():
    generator, shares = np.random.default_rng(0), np.array([0.49, 0.49, 0.02])
    targets = np.eye(3)[generator.choice(3, 3000, p=shares)]
    outputs = [
        np.log(shares) + sure * (sure * targets + generator.normal(size=targets.shape) - sure / 2)
        for sure in np.array([[0, 0, 0], [0.6, 0.6, 0], [0, 0, 2.5]])
    ]
    held_out = steering.HeldOut(targets, np.ones(3000), shares)
    found = [
        best_network(Target(("a", "b", "c"), metric), held_out, outputs)
        for metric in ("accuracy", "macro_f1")
    ]
    assert found == [1, 2]


def test_the_metric_decides_between_a_network_for_the_usual_scores_and_one_for_the_outliers():
    generator = np.random.default_rng(0)
    usual, outliers = (
        generator.normal(0, 0.4, [2000, 1]),
        6.0 * (generator.random([2000, 1]) < 0.02),
    )
    held_out = steering.HeldOut(usual + outliers, np.ones(2000), None)
    found = [
        best_network(Target((), metric), held_out, [0 * usual, usual, outliers])
        for metric in ("rmse", "mae", "spearman")
    ]
    assert found == [2, 1, 1]
