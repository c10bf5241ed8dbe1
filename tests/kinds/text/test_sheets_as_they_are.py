"""Several text columns, further columns, several labels a row, scores and long documents."""

import json
import random

import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics

import casmas_tf
from casmas_tf import UserError
from casmas_tf.kinds.text.confidence import label_thresholds
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.notes import label_notes
from casmas_tf.kinds.text.linear.solver import Problem
from casmas_tf.kinds.text.model.objectives import objective_of
from casmas_tf.kinds.text.scoring import evaluate_outputs
from tests.samples import FILLERS, MODEL_SEARCH, SMALL_RUN, SMALL_SEARCH, load, write_records
from tests.tickets import read_csv, write_csv

COLUMNS = {"numeric_columns": ["Amount"], "categorical_columns": ["Channel"]}
TAGS = ("card", "large", "phone")


def tagged(count, seed=0):
    """Each label follows from one column: the subject, the amount or the channel."""
    generator, rows = random.Random(seed), []
    for _ in range(count):
        has = [generator.random() < share for share in (0.5, 0.4, 0.3)]
        amount = generator.uniform(900, 90_000) if has[1] else generator.uniform(1, 300)
        rows.append(
            {
                "Subject": "plastic" if has[0] else "hello",
                "Body": " ".join(generator.choices(FILLERS, k=6)),
                "Amount": f"${amount:,.2f}",
                "Channel": "Phone" if has[2] else generator.choice(["mail", "chat"]),
                "Agent": "Ann",
                "labels": [tag for tag, own in zip(TAGS, has, strict=True) if own],
            }
        )
    return rows


def in_form(rows, form):
    for row in rows:
        own, rest = row["labels"], {key: row[key] for key in ("Subject", "Body")}
        forms = {
            "joined": {"labels": " | ".join(reversed(own)) or "[]"},
            "printed list": {"labels": str(own)},
            "columns": {tag: int(tag in own) for tag in TAGS},
        }
        yield {**rest, **forms[form]}


@pytest.mark.parametrize("form", ["joined", "printed list", "columns"])
def test_every_way_to_write_several_labels_reads_the_same(tmp_path, form):
    expected = load(write_records(tmp_path / "a.jsonl", tagged(60)))
    data = load(write_csv(tmp_path / "a.csv", list(in_form(tagged(60), form))))
    assert data.target == expected.target and data.classes == TAGS
    assert data.target.metric == "micro_f1" and data.files["train"].columns.text == "Subject+Body"
    for split, examples in data.splits.items():
        assert [one[:3] for one in examples] == [one[:3] for one in expected.splits[split]]
    assert {"", "card|large|phone"} <= {one.label for one in data.splits["train"]}


def test_paths_stay_single_classes_and_a_flag_turns_the_splitting_off(tmp_path):
    def classes(labels, **options):
        rows = [{"text": f"row {n}", "label": labels[n % len(labels)]} for n in range(40)]
        return load(write_csv(tmp_path / "a.csv", rows), **options).classes

    assert classes(["card|lost", "card|late", "pin"]) == ("card|late", "card|lost", "pin")
    assert classes(["card|lost", "pin"], metric="micro_f1") == ("card", "lost", "pin")
    assert classes(["a|b", "a"], label_separator="") == ("a", "a|b")
    assert classes(["a;b", "a"], label_separator=";") == ("a", "b")


def test_unused_columns_are_noted_and_bad_fields_are_named(tmp_path):
    path = write_records(tmp_path / "a.jsonl", tagged(40))
    assert "not used: 'Amount', 'Channel', 'Agent'." in label_notes(load(path))[-1]
    assert "not used: 'Agent'." in label_notes(load(path, **COLUMNS))[-1]
    write_records(path, [*tagged(40), {**tagged(1)[0], "Amount": "1,2,3"}])
    with pytest.raises(UserError, match=r"line 41: 'Amount' must be a number.*'1,2,3'"):
        load(path, **COLUMNS)
    with pytest.raises(UserError, match="line 1: 'Agent' is a label's column"):
        load(write_records(path, [{**r, "a": 1} for r in tagged(40)]), label_column="a+Agent")


@pytest.mark.parametrize("space", ["model", pytest.param("cell", marks=pytest.mark.slow)])
def test_a_search_learns_labels_from_every_column_and_its_export_serves_them(
    tmp_path, casmas, space
):
    sheet, run = write_records(tmp_path / "tickets.jsonl", tagged(500)), tmp_path / "run"
    options = MODEL_SEARCH if space == "model" else {**SMALL_SEARCH, "retrain_epochs": 8}
    settings = casmas_tf.SearchSettings(
        tasks=sheet, run_dir=run, baselines="", **COLUMNS, **options
    )
    result = casmas_tf.run_search(settings)
    task = result["tasks"]["tickets"]
    assert min(task["test"].values()) > 90 and len(task["review"]["label_thresholds"]) == 3
    assert all(trial["score"] > 90 for trial in result["search"].get("trials", ()))
    again = json.loads(casmas("evaluate", f"--model={run}", f"--tasks={sheet}", "--json"))
    assert again["tasks"]["tickets"]["test"] == task["test"]

    casmas("publish", f"--model={run}", f"--serving_dir={tmp_path}/serving")
    served = tf.saved_model.load(f"{tmp_path}/serving/tickets/1")
    answer = served.signatures["serving_default"](
        text=tf.constant(["plastic the old", "hello the old", "hello the old"]),
        numbers=tf.constant([[1e9], [5.0], [np.nan]]),
        categories=tf.constant([[" PHONE"], ["mail"], ["pigeon"]]),
    )
    assert answer["label"].numpy().tolist()[:2] == [b"card|large|phone", b""]
    assert np.isfinite(answer["probabilities"]).all()

    rows = [{**row, "labels": "|".join(row["labels"])} for row in tagged(30, 1)]
    flags = [f"--model={run}", f"--input={write_csv(tmp_path / 'new.csv', rows)}"]
    casmas("predict", *flags, f"--output={tmp_path}/out.csv", "--top_k=2")
    assert sum(row["label"] == row["labels"] for row in read_csv(tmp_path / "out.csv")) >= 27
    assert json.loads(casmas("explain", *flags, "--rows=1", "--json"))["rows"][0]["explained"]
    for missing in ("Amount", "Body"):
        write_csv(tmp_path / "new.csv", [{k: v for k, v in rows[0].items() if k != missing}])
        assert f"has no column {missing!r}" in casmas("predict", *flags, status=2)
    assert "probe does not work with" in casmas("probe", flags[0], status=2)


def test_the_metrics_of_label_sets_agree_with_scikit_learn():
    generator = np.random.default_rng(0)
    members = generator.random([200, 3]) < [0.5, 0.2, 0.1]
    outputs = tf.constant(3 * members - 2 + generator.normal(0, 1.5, members.shape), tf.float32)
    guessed = outputs.numpy() >= 0
    expected = {
        f"{way}_f1": metrics.f1_score(members, guessed, average=way) for way in ("micro", "macro")
    }
    for name, score in {**expected, "accuracy": metrics.accuracy_score(members, guessed)}.items():
        objective = objective_of(
            {"classes": TAGS, "metric": name, "positive": "", "separator": "|"}
        )
        labels = objective.target.labels_of(members)
        examples = [Example("a", "b", label, 0) for label in labels]
        answers = objective.answers(outputs).numpy()
        evaluation = evaluate_outputs(objective.target, examples, answers, objective.thresholds)
        assert evaluation.scores[name] == pytest.approx(100 * score)
        assert float(objective.reward_of(objective.truths(labels), outputs)) == pytest.approx(score)


def test_each_label_gets_its_own_threshold_unless_it_is_rare():
    generator = np.random.default_rng(0)
    members = generator.random([2000, 3]) < [0.4, 0.4, 0.0]
    probabilities = generator.uniform(0, 0.1, members.shape) + members * 0.2 + [0.5, 0.1, 0.0]
    thresholds = label_thresholds(probabilities, members)
    assert ((probabilities >= thresholds) == members).all() and thresholds[
        0
    ] > 0.6 > 0.3 > thresholds[1]


def test_independent_outputs_are_solved_like_separate_logistic_regressions():
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    generator = np.random.default_rng(0)
    features = generator.normal(size=[200, 4])
    members = features[:, :2] + generator.normal(size=[200, 2]) > 0
    ours = Problem(sparse.csr_matrix(features), members * 1.0, np.ones(200), True).solve(2)
    theirs = [
        LogisticRegression(C=2, fit_intercept=False).fit(features, own).coef_[0]
        for own in members.T
    ]
    np.testing.assert_allclose(ours.T, theirs, atol=0.02)


@pytest.mark.parametrize("metric", ["mae", "rmse"])
def test_errors_of_scores_are_in_the_labels_units(metric):
    generator = np.random.default_rng(0)
    objective = objective_of(
        {"classes": [], "metric": metric, "positive": "", "score_scale": [50, 10]}
    )
    truths, outputs = (
        generator.normal(50, 10, 100),
        tf.constant(generator.normal(size=[100, 1]), tf.float32),
    )
    answers, labels = objective.answers(outputs).numpy(), list(map(str, truths))
    examples = [Example("a", "b", label, 0) for label in labels]
    scores = evaluate_outputs(objective.target, examples, answers).scores
    expected = {
        "mae": metrics.mean_absolute_error(truths, answers),
        "rmse": metrics.root_mean_squared_error(truths, answers),
    }
    assert scores == pytest.approx(expected)
    assert float(objective.reward_of(objective.truths(labels), outputs)) == pytest.approx(
        expected[metric], rel=1e-5
    )


def test_a_lower_error_wins_a_comparison_and_the_largest_errors_are_written(tmp_path, casmas):
    rows = [
        {"text": f"{r['Subject']} {r['Body']}", "score": 40 * ("card" in r["labels"]) + n % 5}
        for n, r in enumerate(tagged(300))
    ]
    sheet, run = write_csv(tmp_path / "hours.csv", rows), tmp_path / "run"
    options = {**SMALL_RUN, "retrain_epochs": 1, "learning_rate": 1e-5, "cell": "gru"}
    settings = casmas_tf.TrainSettings(
        tasks=sheet, run_dir=run, metric="mae", baselines="linear", **options
    )
    untrained, linear = casmas_tf.run_train(settings)["tasks"]["hours"]["comparison"]
    assert linear["score"] < 4 < 15 < untrained["score"] and linear["lead"]["value"] < 0
    casmas("evaluate", f"--model={run}", f"--tasks={sheet}", f"--output={tmp_path}/errors.csv")
    errors = [abs(float(row["error"])) for row in read_csv(tmp_path / "errors.csv")]
    assert errors == sorted(errors, reverse=True)
    assert np.mean(errors) == pytest.approx(untrained["score"], rel=1e-4)
    flags = [f"--model={run}", f"--input={sheet}", "--top_k=2"]
    assert "gives scores" in casmas("predict", *flags, status=2)


def test_the_end_of_a_long_document_counts(tmp_path):
    generator = random.Random(0)
    rows = [
        {"text": " ".join([*generator.choices(FILLERS, k=2500), *[word] * 20]), "label": word}
        for word in ["refund", "praise"] * 30
    ]
    sheet = write_csv(tmp_path / "letters.csv", rows)
    settings = casmas_tf.TrainSettings(tasks=sheet, run_dir=tmp_path / "run", cell="linear")
    assert casmas_tf.run_train(settings)["tasks"]["letters"]["test"]["accuracy"] == 100
    answers = casmas_tf.run_predict(casmas_tf.PredictSettings(model=tmp_path / "run", input=sheet))
    assert [one["label"] for one in answers] == [row["label"] for row in rows]
