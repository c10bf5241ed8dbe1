"""Single texts, scores, choices and marked words, learned in one model and served."""

import json
import random

import pytest

from casmas_tf import ContinualSettings, run_continual
from casmas_tf.export.models import ExportedModel
from casmas_tf.preprocessing.readers import WordReader
from casmas_tf.preprocessing.words import Vocabulary
from tests.native import assert_servable
from tests.samples import FILLERS, SMALL_RUN, write_cells, write_records, write_rows


def examples(name, generator, number):
    def text(*words):
        return " ".join([*generator.choices(FILLERS, k=3), *words])

    bit = generator.randrange(2)
    one, other = ("good", "bad") if bit else ("bad", "good")
    if name == "mail":
        spam = generator.random() < 0.15
        return {"text": text("win" if spam else "hi"), "label": "spam" if spam else "ham"}
    if name == "stsb":
        score = 1 + 3 * bit + generator.random() / 2
        return {"index": number, "sentence1": text(), "sentence2": text(one), "score": score}
    if name == "copa":
        return {"premise": text(), "choice1": text(other), "choice2": text(one), "label": bit}
    # Both words occur in either class, so only the mark tells them apart.
    both = f"{text()} good, bad"
    start = both.index(one)
    places = {"start1": start, "end1": start + len(one), "start2": 0, "end2": 3}
    return {"sentence1": both, "sentence2": "the " + text(), **places, "label": bool(bit)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("forms"), ["mail", "stsb", "copa", "wic"]
    for name in names:
        generator = random.Random(name)
        records = [examples(name, generator, number) for number in range(400)]
        write_records(folder / name / "all.jsonl", records)
    (folder / "mail/task.toml").write_text('metric = "macro_f1"')
    settings = ContinualSettings(
        tasks=[folder / name for name in names],
        cells=write_cells(folder / "cells", **dict.fromkeys(names, "tanh,0:relu")),
        run_dir=folder / "run",
        **{**SMALL_RUN, "nodes": 2, "method": "none", "class_weights": ["balanced"]},
    )
    return folder, run_continual(settings)


def test_each_form_is_learned_under_its_own_metric(run):
    result = run[1]
    metrics = [task["metric"] for task in result["tasks"].values()]
    assert metrics == ["macro_f1", "correlation", "accuracy", "accuracy"]
    assert all(list(step.values())[-1] > 80 for step in result["steps"])


@pytest.mark.parametrize("name", ["mail", "stsb", "copa", "wic"])
def test_a_model_server_can_run_each_form(run, name):
    assert_servable(run[0] / f"run/export/{name}/1")


def test_the_exports_score_as_the_model_did(run, casmas):
    folder, result = run
    tasks = ",".join(str(folder / name) for name in result["tasks"])
    scored = json.loads(casmas("evaluate", f"--model={folder}/run", f"--tasks={tasks}", "--json"))
    for name, task in result["tasks"].items():
        assert scored["tasks"][name]["test"] == pytest.approx(task["test"], abs=0.05)


def test_predictions_carry_ids_and_make_a_submission(run, casmas):
    folder = run[0]
    model = (f"--model={folder}/run", "--task=stsb")
    printed = casmas("predict", *model, f"--input={folder}/stsb", f"--submission={folder}/glue")
    answers = list(map(json.loads, printed.splitlines()))
    assert [list(answers[7]), answers[7]["index"]] == [["index", "score"], 7]
    lines = (folder / "glue/STS-B.tsv").read_text().splitlines()
    assert len(lines) == 401 and lines[1:] == [
        f"{row}\t{min(max(one['score'], 0), 5):.3f}" for row, one in enumerate(answers)
    ]
    error = casmas("predict", *model, f"--input={folder}/copa", status=2)
    assert "has a text with alternatives, where pairs of texts are expected" in error


def test_a_choice_is_given_as_a_question_and_its_alternatives(run, casmas):
    predict = ["predict", f"--model={run[0]}/run", "--task=copa", "--text=so"]
    for label, choices in enumerate([("bad", "good"), ("good", "bad")]):
        row = {"premise": "so", "choice1": choices[0], "choice2": choices[1]}
        path = write_records(run[0] / f"choice-{label}.jsonl", [row])
        typed = casmas(*predict, *(f"--text={one}" for one in choices))
        assert typed == casmas(*predict[:-1], f"--input={path}")


def test_runs_compare_by_any_metric_that_suits(run, casmas):
    steps = (f"{run[0]}/run@1", f"{run[0]}/run@4", "--samples=1000")
    assert "Test macro-F1" in casmas("compare", *steps)
    assert "Test AUC" in casmas("compare", *steps, "--metric=auc")
    assert "--metric must be" in casmas("compare", *steps, "--metric=pearson", status=2)


def test_the_summary_has_a_confusion_matrix(run, casmas):
    printed = casmas("evaluate", f"--model={run[0]}/run", f"--tasks={run[0]}/mail")
    heading, ham, spam = printed.split("\n\n")[1].splitlines()[:3]
    assert heading.split()[-3:] == ["ham", "spam", "Recall"]
    counts = [int(count) for line in (ham, spam) for count in line.split()[1:3]]
    assert sum(counts) == run[1]["tasks"]["mail"]["examples"]["test"]


def test_inspect_warns_of_lopsided_classes_and_counts_overlap(tmp_path, casmas):
    rows = [(f"a b c {n}", "d", "rare" if n % 5 == 0 else "usual") for n in range(50)]
    write_rows(tmp_path / "train.tsv", rows)
    write_rows(tmp_path / "dev.tsv", [("A B  C 1", "d", "rare"), ("a b c 2", "e", "rare")])
    write_rows(tmp_path / "test.tsv", [("a b c 2", "e", "rare"), ("new", "e", "rare")])
    flags = (f"--tasks=t={tmp_path}", "--max_tokens=3")
    assert "Accuracy can mislead here: 80.0%" in casmas("inspect", *flags)
    assert "mislead" not in casmas("inspect", *flags, "--metric=auc")
    task = json.loads(casmas("inspect", *flags, "--json"))["tasks"]["t"]
    assert task["lengths"]["first"]["lost"] == 0.25
    assert task["overlap"] == {
        "train": {"validation": 1, "test": 0},
        "validation": {"test": 1},
        "first_text": {"validation": 2, "test": 1},
    }


def test_the_diagnostic_sets_take_a_model_of_three_classes(tmp_path, casmas, monkeypatch):
    from casmas_tf.export.cards import write_card
    from casmas_tf.files import bundled
    from casmas_tf.kinds.text import answering
    from casmas_tf.planning.model_lookup import read_card

    classes = ["contradiction", "entailment", "neutral"]
    card = read_card(bundled("model_zoo") / "sick-classifier/1")
    write_card(tmp_path / "model", {**card, "task": "cb", "classes": classes})
    guesses = ["neutral", "contradiction", "entailment", "neutral"]
    answers = [{"label": one, "probabilities": dict.fromkeys(classes, 1 / 3)} for one in guesses]
    monkeypatch.setattr(answering.Answerer, "answers", lambda *_: answers)
    monkeypatch.setattr(ExportedModel, "lookup_keys", lambda model, table: ["a", "b"])
    labels = enumerate(["not_entailment"] * 2 + ["entailment"] * 2)
    records = [
        {"premise": "a", "hypothesis": "b", "label": x, "pair_id": n // 2} for n, x in labels
    ]
    for name, scores in {
        "AX-g": {"accuracy": 75, "gender_parity": 50},
        "AX-b": {"accuracy": 75, "matthews": 100 / 3**0.5},
    }.items():
        flags = (
            f"--model={tmp_path}/model",
            f"--tasks={write_records(tmp_path / f'{name}.jsonl', records)}",
        )
        (task,) = json.loads(casmas("evaluate", *flags, "--json"))["tasks"].values()
        assert task["test"] == pytest.approx(scores)


def test_marked_words_survive_the_cut():
    reader = WordReader(Vocabulary([], max_tokens=4), marked=True)
    texts = ["a [[b c]] d e f", "a b c d e [[f]] g h", "a b", "a un[[b]]ed", "[[ ]] a", ""]
    tokens, spans, *_ = reader.cut(texts)
    kept = [
        b" ".join(row[start:end]) for row, (start, end) in zip(tokens.to_list(), spans, strict=True)
    ]
    assert kept == [b"b c", b"f", b"a b", b"unbed", b"a", b""]
    assert tokens[1].numpy().tolist() == [b"d", b"e", b"f", b"g"]
