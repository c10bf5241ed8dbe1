"""What casmas says about labels and texts that it may have taken otherwise than was meant."""

import json
import re

import pytest

from casmas_tf.cli.main import main
from casmas_tf.kinds.text.answering import warn_of_unread_text
from casmas_tf.kinds.text.data.notes import label_notes
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.settings import ModelChoice
from tests.samples import load, pet_rows, write_rows


def sheet(tmp_path, labels, last=()):
    rows = [(f"text {n}", label) for n, label in enumerate(list(labels) * 10)]
    return write_rows(tmp_path / "a.tsv", [*rows, *last], ("text", "label"))


@pytest.mark.parametrize(
    ("labels", "note", "remedy", "classes"),
    [
        (["-1", "0", "1"], "'-1' is taken to mean no label.*--unlabelled=", {"unlabelled": ""}, 3),
        (["7", "7.0", "8"], "'7' = '7.0'.*--nomerge_labels", {"merge_labels": False}, 3),
        ([f"0{n}.5" for n in range(12)], "00.5.*--metric=accuracy", {"metric": "accuracy"}, 12),
        (
            map(str, range(25)),
            "25 different whole.*--metric=correlation",
            {"metric": "correlation"},
            0,
        ),
    ],
)
def test_a_decision_is_told_and_its_flag_undoes_it(tmp_path, labels, note, remedy, classes):
    path = sheet(tmp_path, labels)
    (told,) = label_notes(load(path))
    assert re.search(note, told)
    changed = load(path, **remedy)
    assert len(changed.classes) == classes and label_notes(changed) == []


def test_a_row_of_totals_and_synonyms_are_pointed_out(tmp_path):
    totals = sheet(tmp_path, ["1.5", "2.5"], [("All", "40.0")])
    (told,) = label_notes(load(totals, metric="pearson"))
    assert "line 22: 'All' looks like a row of totals" in told and "--unlabelled=40.0" in told
    assert (
        "'1' and 'true' are separate" in label_notes(load(sheet(tmp_path, ["true", "1", "0"])))[0]
    )


def test_cut_text_is_told_in_training_in_the_report_and_in_predict(pets, tmp_path, capsys):
    run = tmp_path / "run [2]"  # TensorFlow takes brackets for a pattern.
    flags = ["--cell=conv", "--units=4", "--retrain_epochs=1", "--max_tokens=2"]
    assert main(["train", f"--tasks={pets}", f"--run_dir={run}", *flags]) == 0
    printed = capsys.readouterr()
    for text in (printed.err, printed.out, (run / "report.html").read_text()):
        assert "reads only the first 2 tokens" in text and re.search(
            r"--max_tokens=1?\d would", text
        )

    french = write_rows(tmp_path / "new.tsv", [("le chien dort", "un chat noir", "x")])
    for path, unknown in [(french, True), (write_rows(tmp_path / "ok.tsv", pet_rows(1, 0)), False)]:
        assert main(["predict", f"--model={run}", f"--input={path}"]) == 0
        printed = capsys.readouterr()
        assert ("100% of the words are unknown" in printed.err) == unknown
        assert json.loads(printed.out)["label"]


@pytest.mark.parametrize(("text", "warns"), [("dogcat77 olddog", False), ("кошка собака", True)])
def test_an_ensemble_warns_only_of_words_in_letters_that_it_has_never_seen(
    model_run, caplog, text, warns
):
    warn_of_unread_text(find_model(ModelChoice(model=model_run)), [Question((text, text))])
    assert ("unknown to the model" in caplog.text) == warns
