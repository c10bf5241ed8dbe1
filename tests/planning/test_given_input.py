"""`--text` and `--input=-` are answered as the same rows in a file are."""

import csv
import gzip
import io
import json
import tempfile

import pytest

from casmas_tf import PredictSettings, load, run_predict
from casmas_tf.data.tables.writing import Sheet, write_sheet

PAIRS = [("A dog, they say, runs", '"It" moves'), ("--help", "=1+1\nand a second line")]
TEXTS = [f"--text={text}" for pair in PAIRS for text in pair]
REQUESTS = ["Play some jazz, please", "Add this song to my playlist"]


@pytest.fixture
def piped(monkeypatch):
    return lambda content: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.fixture
def pairs(tmp_path):
    def write(suffix):
        return write_sheet(f"{tmp_path}/pairs{suffix}", Sheet(["first", "second"], PAIRS, 2, []))

    return write


def test_a_model_of_pairs_takes_texts_two_at_a_time(lstm_run, pairs, casmas):
    predict = ["predict", f"--model={lstm_run}", "--top_k=2"]
    assert casmas(*predict, *TEXTS) == casmas(*predict, f"--input={pairs('.jsonl')}")
    assert "2 texts for each answer: first and second" in casmas(*predict, *TEXTS[:3], status=2)


def test_texts_go_into_a_sheet_beside_their_answers(lstm_run, tmp_path, casmas):
    casmas("predict", f"--model={lstm_run}", *TEXTS[:2], f"--output={tmp_path}/answers.csv")
    with (tmp_path / "answers.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["first"], row["second"]) == PAIRS[0] and float(row["confidence"]) > 0


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx"])
@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_a_sheet_is_read_from_the_standard_input(lstm_run, pairs, piped, casmas, suffix, packed):
    piped(packed(pairs(suffix).read_bytes()))
    predict = ["predict", f"--model={lstm_run}"]
    assert casmas(*predict, "--input=-") == casmas(*predict, f"--input={pairs(suffix)}")


@pytest.mark.parametrize("model", ["snips-tagger", "snips-language"])
def test_other_kinds_take_texts_and_lines(model, piped):
    expected = run_predict(PredictSettings(model=model, text=REQUESTS))
    piped("\r\n".join(REQUESTS).encode("utf-16"))
    assert run_predict(PredictSettings(model=model, input="-")) == expected
    loaded = load(model)
    assert expected == getattr(loaded, "annotate", loaded.predict)(REQUESTS)


def test_a_piped_sheet_may_have_a_title_above_its_header(piped):
    piped(b"Requests of May\n\nid,text\n7,Play some jazz\n")
    (answer,) = run_predict(PredictSettings(model="snips-tagger", input="-"))
    assert (answer["id"], answer["tokens"]) == ("7", ["Play", "some", "jazz"])


def test_explain_takes_the_same_texts(lstm_run, casmas):
    explain = ["explain", f"--model={lstm_run}", "--json"]
    (row,) = json.loads(casmas(*explain, "--text=a dog", "--text=a cat"))["rows"]
    assert [text["tokens"] for text in row["texts"]] == [["a", "dog"], ["a", "cat"]]


def test_a_mistake_is_named_and_leaves_no_copy(lstm_run, piped, casmas, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    piped(b"colour,size\nred,3\n")
    error = casmas("predict", f"--model={lstm_run}", "--input=-", status=2)
    assert error.startswith("casmas: error: stdin") and not list(tmp_path.iterdir())
    assert "either a file" in casmas("predict", f"--model={lstm_run}", status=2)
    assert "either a file" in casmas("predict", "--model=x", "--input=-", "--text=a", status=2)
    assert "reads no texts" in casmas("predict", "--model=msrvtt-captioner", "--text=a", status=2)
