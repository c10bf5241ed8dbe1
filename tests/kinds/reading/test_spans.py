import csv
import json
import unicodedata

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import ContinualSettings, SearchSettings, load, run_continual, run_search
from casmas_tf.data.sources import Source
from casmas_tf.data.tables.writing import Sheet, write_sheet
from casmas_tf.kinds.reading.spans.windows import windows_of
from casmas_tf.kinds.registry import kind_named, load_data
from casmas_tf.models.parts import EarlierTask
from casmas_tf.running.task_building import searchable_task
from casmas_tf.runs.stored_model import StoredModel
from tests.kinds.reading.samples import paragraphs, write_squad
from tests.native import assert_servable
from tests.tickets import write_csv

SMALL = {"units": 8, "nodes": 1, "retrain_epochs": 3, "learning_rate": 0.02, "max_tokens": 30}
KIND = kind_named("reading")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_squad(tmp_path_factory.mktemp("reading") / "homes").parent


@pytest.fixture(scope="module")
def searched(home):
    given = {"tasks": home / "homes", "run_dir": home / "run", "trials": 1, "baselines": "linear"}
    return run_search(SearchSettings(**given, **SMALL))


def predicted(casmas, home, rows, *flags):
    (home / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    printed = casmas("predict", f"--model={home}/run", f"--input={home}/rows.jsonl", *flags)
    return list(map(json.loads, printed.splitlines()))


@pytest.mark.parametrize("size", [8, 30])
def test_each_token_can_start_a_span_in_exactly_one_window(size):
    words = tf.ragged.constant([[f"{at}.{n}" for n in range(at)] for at in range(75)])
    found, starts = windows_of(words, size), []
    for text, (low, high, end) in zip(found.texts.numpy(), found.limits.numpy(), strict=True):
        assert end <= size
        starts += text.split(b"\t")[low:high]
    assert starts == words.values.numpy().tolist()


def test_a_search_learns_to_answer_and_to_abstain(searched, home):
    task, (linear, network) = searched["tasks"]["homes"], searched["search"]["trials"]
    assert task["metric"] == "f1" and task["test"]["exact_match"] > 85
    assert task["majority"]["f1"] == 25 and min(linear["score"], network["score"]) > 80
    assert [row["name"] for row in task["comparison"]] == ["cell", "linear", "sliding_window"]
    assert {one["name"]: one["questions"] for one in task["groups"]} == {
        "with an answer": 36,
        "without": 12,
    }
    assert " Bay</mark>" in (home / "run/report.html").read_text()


def test_the_export_finds_an_answer_in_any_window_with_its_characters(searched, home, casmas):
    assert_servable(home / "run/export/homes/1")
    filler = " ".join(one["context"] for one in paragraphs(15, seed=9))
    context = f"  Café ☕. {filler} Émile lives in  Zürich Bay, they say. {filler}"
    rows = [
        {"id": 7, "context": context, "question": "Where does Émile live?"},
        {"id": 8, "context": filler[:100], "question": "Where does Émile live?"},
        {"id": 9, "context": "", "question": ""},
    ]
    far, absent, empty = predicted(casmas, home, rows)
    assert (far["id"], far["answer"]) == (7, "Zürich Bay") and 0 < far["confidence"] <= 1
    assert context[far["start"] : far["end"]] == "Zürich Bay"
    assert [(one["answer"], one["start"], one["end"]) for one in (absent, empty)] == [
        ("", 0, 0)
    ] * 2
    (home / "rows.csv").write_text(
        'Text,Question,answer\n"Ann lives in Kalo Bay, they say.",Where does Ann live?,x'
    )
    flags = [f"--model={home}/run", f"--input={home}/rows.csv", f"--output={home}/out.csv"]
    assert "--first_column" in casmas("predict", *flags, status=2)
    casmas("predict", *flags, "--first_column=text")
    (row,) = csv.DictReader((home / "out.csv").read_text("utf-8-sig").splitlines())
    assert (row["input_answer"], row["answer"], row["start"]) == ("x", "Kalo Bay", "13")


def test_each_row_of_a_sheet_is_answered_with_offsets_into_its_own_spelling(searched, home, casmas):
    context = " Ann lives in Kalo Bay, they say.\r\nÉmile lives in Zürich Bay, they say."
    rows = [
        {"Ticket No": form, "context": unicodedata.normalize(form, context)}
        | {"question": "Where does Émile live?"}
        for form in ("NFC", "NFD")
    ]
    path = write_csv(home / "spelled.csv", [rows[0], dict.fromkeys(rows[0], ""), rows[1]])
    printed = casmas("predict", f"--model={home}/run", f"--input={path}")
    composed, empty, decomposed = map(json.loads, printed.splitlines())
    assert (composed["answer"], empty["answer"]) == ("Zürich Bay", "")
    assert (decomposed["Ticket No"], decomposed["confidence"]) == ("NFD", composed["confidence"])
    span = rows[1]["context"][decomposed["start"] : decomposed["end"]]
    assert span == decomposed["answer"] == unicodedata.normalize("NFD", "Zürich Bay")


def test_offsets_count_the_carriage_returns_of_a_workbooks_cell(searched, home, casmas):
    context = "\r\nAnn lives in Kalo Bay, they say.\r\nÉmile lives in Zürich Bay, they say."
    sheet = Sheet(["context", "question"], [[context, "Where does Émile live?"]], 1, [])
    path = write_sheet(str(home / "rows.xlsx"), sheet)
    found = json.loads(casmas("predict", f"--model={home}/run", f"--input={path}"))
    assert context[found["start"] : found["end"]] == found["answer"] == "Zürich Bay"


def test_evaluate_leaves_out_the_learned_questions_of_another_file(searched, home, casmas):
    both = [{"paragraphs": [*paragraphs(3, seed=0), *paragraphs(2, seed=7)]}]
    (home / "mixed.json").write_text(json.dumps({"data": both}))
    printed = casmas("evaluate", f"--model={home}/run", f"--tasks=t={home}/mixed.json", "--json")
    task = json.loads(printed)["tasks"]["t"]
    assert (task["learned_rows"], task["examples"]["test"]) == (12, 8)


def test_a_loaded_reader_answers_pairs_and_columns_as_it_does_a_file(searched, home, casmas):
    row = {"context": "Ann lives in Oslo. Bo lives in Rome.", "question": "Where does Bo live?"}
    reader, expected = load(home / "run"), predicted(casmas, home, [row])
    assert reader.predict([tuple(row.values())]) == expected
    assert reader.predict({name: [row[name]] for name in ("question", "context")}) == expected


def test_a_passage_and_its_question_are_given_as_texts(searched, home, casmas):
    row = {"context": " Ann lives in Oslo.\r\nBo lives in Rome.", "question": "Where does Bo live?"}
    printed = casmas("predict", f"--model={home}/run", *(f"--text={one}" for one in row.values()))
    assert [json.loads(printed)] == predicted(casmas, home, [row])


def test_an_answer_to_record_is_one_of_its_entities(searched, home, casmas):
    text = "Ann lives in Kalo Bay, they say. Bob lives in Vumi Bay, they say."
    rows = [
        {
            "passage": {"text": text, "entities": entities},
            "qas": [{"query": "Where does Ann live?", "idx": idx}],
        }
        for idx, entities in enumerate([[{"start": 13, "end": 20}], [{"start": 46, "end": 53}]], 4)
    ]
    among, outside = predicted(casmas, home, rows, f"--submission={home}/superglue")
    assert among["answer"] == "Kalo Bay" and outside["answer"] in ("", "Vumi Bay")
    first = (home / "superglue/ReCoRD.jsonl").read_text().splitlines()[0]
    assert json.loads(first) == {"idx": 4, "label": "Kalo Bay"}


def test_a_span_that_only_begins_and_ends_like_an_entity_is_none(searched, home, casmas):
    row = {"context": "Ann lives in Kalo Bay, they say.", "question": "Where does Ann live?"}
    rows = [{**row, "entities": [one]} for one in ("in Kalo Bay", "in Vumi Bay")]
    own, other = predicted(casmas, home, rows)
    assert own["confidence"] < 1 and (other["answer"], other["confidence"]) == ("", 1)


def test_a_server_is_not_told_to_pad_the_entities(searched, home, casmas, tmp_path):
    """It would add a request's first entity to the entities of all its rows."""
    flag, config = f"--serving_dir={tmp_path}", tmp_path / "batching.config"
    printed = casmas("publish", f"--model={home}/run", flag)
    assert "pad_variable_length_inputs: false" in config.read_text()
    assert "batching" not in printed.splitlines()[-1] and "homes cannot be padded" in printed
    config.write_text("max_batch_size { value: 4 } pad_variable_length_inputs:true")
    casmas("publish", f"--model={home}/run", flag)
    assert config.read_text() == "max_batch_size { value: 4 } pad_variable_length_inputs:false"


def test_evaluate_repeats_the_runs_scores(searched, home, casmas):
    for data in ("homes", "homes/dev-v2.0.json"):
        printed = casmas("evaluate", f"--model={home}/run", f"--tasks=t={home}/{data}", "--json")
        assert json.loads(printed)["tasks"]["t"]["test"] == searched["tasks"]["homes"]["test"]
    assert "without an answer" in casmas("inspect", f"--tasks={home}/homes")


def test_a_later_task_starts_from_the_earlier_tasks_weights(searched, home):
    memory = StoredModel.load(home / "run/checkpoints/model.npz")
    stored = memory.tasks["homes"]
    weights = {
        name.removeprefix("tasks/homes/"): memory.weights[own]
        for name, own in memory.arrays_of("homes").items()
    }
    settings = SearchSettings(tasks="x", run_dir="x", max_tokens=30)
    data = load_data(Source.parse(str(write_squad(home / "few", seed=1, count=10))), settings)
    earlier = EarlierTask("homes", stored.description, stored.members, weights)
    task = searchable_task(data, settings, {}, [stored.description])
    task, members = task.parts.building_on(task, [earlier])
    assert task.description["words"] == stored.description["words"]
    assert members[0]["cell"] == "linear" and members[0]["choices"]["explained"] > 0.5
    for member in members:
        assert member["choices"]["reads"] == "homes"
        assert task.validation.score(task.with_members([member]).validation_outputs()) > 70
    assert task.within(members[0], KIND.least_weights(data) - 1) is None
    least = task.within({**members[0], "choices": {}}, KIND.least_weights(data))
    assert task.with_members([least]).weight_count == KIND.least_weights(data)


def test_a_frozen_encoder_gives_the_same_answers_from_its_cache_and_in_the_export(
    home, tmp_path, monkeypatch
):
    monkeypatch.setenv("CASMAS_CACHE", str(tmp_path))
    words = ["where", "does", "live", "lives", "in", "bay", "they", "say"]
    vectors = np.random.default_rng(0).normal(size=[len(words), 5])
    rows = (" ".join([word, *map(str, own)]) for word, own in zip(words, vectors, strict=True))
    (tmp_path / "glove.txt").write_text("\n".join(rows))
    settings = SearchSettings(
        tasks="x", run_dir="x", max_tokens=30, embeddings=tmp_path / "glove.txt"
    )
    data = load_data(Source.parse(str(write_squad(tmp_path / "few", count=10))), settings)
    member = {"cell": "tanh", "choices": {"units": 4}, "weight": 1.0}
    linear = searchable_task(data, settings, {})
    task = linear.with_members([member])
    assert "frozen_encoder" in task.servable().resources.keys() - linear.servable().resources.keys()
    shown, answer = task.objective.samples(task), task.servable().signatures["serving_default"]
    found = answer(*([one[key] for one in shown] for key in ("context", "question")))
    assert found["start"].numpy().tolist() == [one["start"] for one in shown]
    np.testing.assert_allclose(found["confidence"], [one["confidence"] for one in shown], atol=1e-3)


def test_a_continual_run_transfers_and_forgets_nothing(searched, home):
    given = {"tasks": write_squad(home / "next", seed=2, count=10), "run_dir": home / "both"}
    result = run_continual(ContinualSettings(**given, from_run=home / "run"))
    assert result["backward_transfer"] == 0 and result["tasks"]["next"]["test"]["f1"] > 80
