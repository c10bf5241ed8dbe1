import csv
import json
import unicodedata

import pytest
import tensorflow as tf

from casmas_tf import ContinualSettings, SearchSettings, run_continual, run_search
from casmas_tf.data.tables import read_table
from casmas_tf.data.tables.writing import Sheet, write_sheet
from tests.kinds.tagging.trips import trips, write_columns, write_trips
from tests.native import assert_servable
from tests.tickets import write_csv

SMALL = {"units": 8, "nodes": 1, "retrain_epochs": 3}
TEXT = "  Émile Okoro flies from Lumia to  Sarke Nolim."


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagging")
    write_trips(folder / "trips")
    write_trips(folder / "names", seed=1, plain=True)
    return folder


@pytest.fixture(scope="module")
def searched(home):
    given = {"tasks": home / "trips", "run_dir": home / "run", "trials": 1, "baselines": "linear"}
    return run_search(SearchSettings(**given, **SMALL, learning_rate=0.03))


def test_a_search_learns_spans_of_names_that_it_has_never_seen(searched, home):
    task, (linear, network) = searched["tasks"]["trips"], searched["search"]["trials"]
    assert task["metric"] == "span_f1" and task["test"]["span_f1"] > 95
    assert task["majority"]["span_f1"] == 0 and min(linear["score"], network["score"]) > 90
    assert {"characters", "case", "crf"} <= network["choices"].keys()
    report = (home / "run/report.html").read_text()
    assert "Sentences of trips" in report and "<small>B-FROM</small>" in report


def test_the_export_serves_spans_with_character_offsets(searched, home, casmas):
    assert_servable(home / "run/export/trips/1")
    (home / "texts.txt").write_text(f"{TEXT}\n\nNothing leaves today.\n", encoding="utf-8")
    printed = casmas("predict", f"--model={home}/run", f"--input={home}/texts.txt")
    first, empty, plain = map(json.loads, printed.splitlines())
    assert [(one["label"], one["text"], one["start"], one["end"]) for one in first["spans"]] == [
        ("PER", "Émile Okoro", 2, 13),
        ("FROM", "Lumia", 25, 30),
        ("TO", "Sarke Nolim", 35, 46),
    ]
    assert empty == {"tokens": [], "tags": [], "spans": []}
    assert plain == {"tokens": ["Nothing", "leaves", "today", "."], "tags": ["O"] * 4, "spans": []}


def test_each_row_of_a_sheet_is_answered_with_offsets_into_its_own_spelling(searched, home, casmas):
    texts = [TEXT, "", unicodedata.normalize("NFD", TEXT)]
    rows = [{"ticket_id": text and n, "text": text} for n, text in enumerate(texts)]
    path = write_csv(home / "texts.csv", rows)
    (home / "out.csv").write_text("Something else.")
    printed = casmas("predict", f"--model={home}/run", f"--input={path}")
    composed, empty, decomposed = map(json.loads, printed.splitlines())
    assert (decomposed["ticket_id"], empty["tokens"]) == ("2", [])
    assert decomposed["spans"][0] == composed["spans"][0] | {"text": texts[2][2:14], "end": 14}


def test_offsets_count_the_carriage_returns_of_a_workbooks_cell(searched, home, casmas):
    text = "\r\n" + TEXT.replace(" from ", "\r\nfrom\r\n")
    path = write_sheet(str(home / "texts.xlsx"), Sheet(["text"], [[text]], 1, []))
    flags = [f"--model={home}/run", f"--input={path}"]
    spans = json.loads(casmas("predict", *flags))["spans"]
    found = [text[one["start"] : one["end"]] for one in spans]
    assert found == ["Émile Okoro", "Lumia", "Sarke Nolim"]
    casmas("predict", *flags, f"--output={home}/tagged.xlsx")
    assert read_table(home / "tagged.xlsx", ["text"]).rows[0].values[0] == text


def test_evaluate_leaves_out_the_learned_sentences_of_another_file(searched, home, casmas):
    sentences = [one for one in (*trips(20, 0), *trips(20, 9)) if set(one[1]) != {"O"}]
    path = write_columns(home / "mixed.conll", sentences)
    printed = casmas("evaluate", f"--model={home}/run", f"--tasks=t={path}", "--json")
    task, learned = json.loads(printed)["tasks"]["t"], [s for s in sentences if s in trips(20, 0)]
    assert task["learned_rows"] == len(learned) == len(sentences) - task["examples"]["test"] > 9


def test_given_tokens_are_kept_and_a_sheet_keeps_its_columns(searched, home, casmas):
    tokens = ["Book", "a", "seat", "to", "St. Mark", "for", "Lumia"]
    (home / "rows.jsonl").write_text(json.dumps({"id": 7, "tokens": tokens}))
    answer = json.loads(casmas("predict", f"--model={home}/run", f"--input={home}/rows.jsonl"))
    assert (answer["id"], answer["tokens"], answer["spans"][-1]["start"]) == (7, tokens, 28)
    (home / "rows.csv").write_text(f"tags,note\nmine,{TEXT}\n", encoding="utf-8")
    flags = [f"--model={home}/run", f"--input={home}/rows.csv"]
    assert "no column 'text' or 'tokens'" in casmas("predict", *flags, status=2)
    casmas("predict", *flags, "--text_column=note", f"--output={home}/out.csv")
    (row,) = csv.DictReader((home / "out.csv").read_text("utf-8-sig").splitlines())
    assert row["input_tags"] == "mine" and json.loads(row["tags"])[:2] == ["B-PER", "I-PER"]


def test_evaluate_repeats_the_runs_scores_and_the_zoo_takes_the_model(searched, home, casmas):
    for data in ("trips", "trips/test.conll"):
        printed = casmas("evaluate", f"--model={home}/run", f"--tasks=t={home}/{data}", "--json")
        assert json.loads(printed)["tasks"]["t"]["test"] == searched["tasks"]["trips"]["test"]
    assert "tagger" in casmas("zoo", "add", "trips", f"--model={home}/run", f"--zoo={home}/zoo")
    assert "spans of FROM" in casmas("inspect", f"--tasks={home}/trips")


def test_a_later_task_changes_no_answer_and_one_export_serves_both(searched, home, casmas):
    given = {"from_run": home / "run", "tasks": home / "names", "run_dir": home / "both"}
    result = run_continual(ContinualSettings(**given))
    assert result["backward_transfer"] == 0 and result["tasks"]["names"]["test"]["accuracy"] > 95
    model = tf.saved_model.load(str(home / "both/export/all-tasks/1"))
    found = model.signatures["serving_default"](task=["names", "trips"], text=["to Lumia", TEXT])
    assert found["tags"].numpy()[:, :3].tolist() == [
        [b"WORD", b"NAME", b""],
        [b"B-PER", b"I-PER", b"O"],
    ]
    flags = [f"--from_run={home}/run", f"--tasks=trips={home}/names", f"--run_dir={home}/no"]
    refusal = casmas("continual", *flags, "--add_to=trips", status=2)
    assert "--add_to is for texts, and not for tagged sentences" in refusal


def test_a_cell_is_searched_on_one_tagging_task_and_transferred_to_another(home):
    rounds = {"search_rounds": 1, "weight_steps": 4, "controller_steps": 1, "cells_per_update": 2}
    given = {"tasks": home / "names", "transfer_to": home / "trips", "run_dir": home / "cell"}
    more = {"derive_samples": 2, "shortlist": 1, "batch_size": 8, "learning_rate": 0.03}
    result = run_search(SearchSettings(**given, **rounds, **more, **SMALL, baselines=""))
    assert 0 < result["search"]["history"][0]["reward"] <= 100
    assert result["tasks"]["trips"]["test"]["span_f1"] > 90
