"""A model knows the rows that it has learned. Their labels are random, so a leak would show."""

import json
import random
import shutil

import pytest

from casmas_tf import TrainSettings, run_train
from casmas_tf.data.learned import UNKNOWN_ROWS, hash_rows
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.kinds.abilities import Remembered
from casmas_tf.kinds.registry import kind_named
from casmas_tf.kinds.text.data.additions import rows_to_keep
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import DataSettings
from tests.samples import load
from tests.tickets import write_csv

DRAW = random.Random(0)
WORDS = ["".join(DRAW.choices("abcdefgh", k=6)) for _ in range(900)]
ROWS = [{"text": " ".join(DRAW.sample(WORDS, 8)), "label": DRAW.choice("xyz")} for _ in range(400)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    tasks = write_csv(folder / "sheet.csv", ROWS[:300])
    run_train(TrainSettings(tasks=tasks, cell="linear", run_dir=folder / "run"))
    return folder / "run"


def evaluate(casmas, model, path, rows):
    printed = casmas("evaluate", f"--model={model}", f"--tasks=t={write_csv(path, rows)}", "--json")
    return json.loads(printed)["tasks"]["t"]


def test_only_the_other_rows_are_scored_in_any_file_order_and_spacing(run, tmp_path, casmas):
    tested = len(load(run.parent / "sheet.csv").splits["test"])
    rows = [{**row, "text": row["text"].upper().replace(" ", "  ")} for row in reversed(ROWS)]
    task = evaluate(casmas, run, tmp_path / "other.csv", rows)
    assert (task["examples"]["test"], task["learned_rows"]) == (100 + tested, 300 - tested)
    assert task["test"]["accuracy"] < 50 and f"other {100 + tested} are scored" in task["notes"][0]


def test_a_score_on_learned_rows_alone_and_one_without_the_run_say_so(run, tmp_path, casmas):
    rows = [
        {"text": one.first, "label": one.label}
        for one in load(run.parent / "sheet.csv").splits["train"]
    ]
    assert (
        "says nothing about new rows" in evaluate(casmas, run, tmp_path / "a.csv", rows)["notes"][0]
    )
    export = shutil.copytree(run / "export/sheet", tmp_path / "alone")
    assert "cannot tell whether" in evaluate(casmas, export, tmp_path / "a.csv", rows)["notes"][0]


def added(run, path, rows, *, has_sums=True, learned=None):
    stored, before = (
        StoredModel.load(run / "checkpoints/model.npz").tasks["sheet"],
        load(run.parent / "sheet.csv"),
    )
    assert stored.learned == [hash_rows(before.learned_keys(), before.fingerprint)]
    kept = {"rows": {"train": rows_to_keep(before, 2)["rows"]["test"]}} if learned else {}
    source, learned = Source.parse(str(write_csv(path, rows))), learned or stored.learned
    data = kind_named("pairs").load_addition(
        source, DataSettings(), stored.description, Remembered(has_sums, learned, kept)
    )
    return before, {s: {one.first for one in own if one.row} for s, own in data.splits.items()}


def test_a_grown_sheet_adds_only_its_new_and_its_corrected_rows(run, tmp_path):
    corrected = load(run.parent / "sheet.csv").splits["validation"][0]
    other = "x" if corrected.label != "x" else "y"
    rows = [{**row, "label": other} if row["text"] == corrected.first else row for row in ROWS]
    before, splits = added(run, tmp_path / "grown.csv", rows)
    learned = {one.first for split in ("train", "validation") for one in before.splits[split]}
    assert splits["train"] & learned == {corrected.first}
    assert not learned & (splits["validation"] | splits["test"])
    assert {one.first for one in before.splits["test"]} < splits["test"]
    assert sum(map(len, splits.values())) == 400 - len(learned) + 1


def test_without_sums_or_rows_the_learned_ones_train_again_and_are_never_tested(run, tmp_path):
    before, splits = added(run, tmp_path / "grown.csv", ROWS, has_sums=False)
    learned = {one.first for split in ("train", "validation") for one in before.splits[split]}
    assert learned < splits["train"]


def test_a_sheet_with_nothing_new_or_with_rows_that_cannot_be_told_apart_is_refused(run, tmp_path):
    with pytest.raises(UserError, match="no training row that same has not learned"):
        added(run, tmp_path / "same.csv", ROWS[:300])
    with pytest.raises(UserError, match="cannot tell which"):
        added(run, tmp_path / "grown.csv", ROWS, learned=[UNKNOWN_ROWS])
