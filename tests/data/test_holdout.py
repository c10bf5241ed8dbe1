"""A row's split depends on that row alone, in every kind of task."""

import json
import random

import pytest

from casmas_tf.data.holdout import by_draw
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings
from tests import clips
from tests.samples import write_records

ROWS = {
    "classes": lambda n: {"text": f"ticket {n}", "label": "abc"[n % 3]},
    "scores": lambda n: {"text": f"ticket {n}", "label": n / 7},
    "groups": lambda n: {"text": f"ticket {n}", "label": "ab"[n % 2], "author": f"by {n % 90}"},
    "choices": lambda n: {
        "article": f"Story {n % 90}.",
        "question": f"Why {n}?",
        "options": ["so", "no"],
        "answer": "AB"[n % 2],
    },
    "tagging": lambda n: {"tokens": ["Ann", str(n)], "tags": ["B-PER", "O"]},
    "reading": lambda n: {"context": f"Ann has {n % 90}.", "question": f"{n}?", "answer": "Ann"},
}


def splits_of(path, **flags):
    data = load_data(Source.parse(str(path)), DataSettings(**flags))
    assert all(size / sum(data.sizes.values()) > 0.04 for size in data.sizes.values())
    return {data.content_of(one): split for split, own in data.splits.items() for one in own}


@pytest.mark.parametrize("form", ROWS)
def test_no_row_changes_its_split_when_a_sheet_grows_and_is_shuffled(tmp_path, form):
    rows = list(map(ROWS[form], range(300)))
    flags = {"group_column": "author"} if form == "groups" else {}
    before = splits_of(write_records(tmp_path / "a.jsonl", rows[:200]), **flags)
    random.Random(0).shuffle(rows)
    after = splits_of(write_records(tmp_path / "b.jsonl", rows), **flags)
    assert len(after) == 300 and before.items() <= after.items()


def test_no_line_changes_its_split_when_a_text_goes_on(tmp_path):
    for count in (200, 317):
        (tmp_path / f"{count}.txt").write_text("".join(f"It rained {n}.\n" for n in range(count)))
    assert splits_of(tmp_path / "200.txt").items() <= splits_of(tmp_path / "317.txt").items()


def test_no_clip_changes_its_split_when_more_are_added(tmp_path):
    def splits(count):
        source = Source.parse(str(clips.feature_task(tmp_path / str(count), count)))
        own = load_data(source, DataSettings()).splits
        return {(clip.name, split) for split in own for clip in own[split]}

    assert splits(60) < splits(90)


@pytest.mark.parametrize("form", ["choices", "reading"])
def test_a_passage_stays_in_one_split_however_it_is_spaced(tmp_path, form):
    rows, key = list(map(ROWS[form], range(270))), "article" if form == "choices" else "context"
    for row in rows[90:180]:
        row[key] = row[key].replace(" ", "  ").upper() + " "
    source = Source.parse(str(write_records(tmp_path / "a.jsonl", rows)))
    splits = load_data(source, DataSettings()).splits.values()
    assert sum(len({"".join(one.group.lower().split()) for one in own}) for own in splits) == 90


def test_only_a_shortage_moves_a_row():
    both = ["test", "validation"]
    assert by_draw([0.5, 0.3, 0.9, 0.7], both, 0.1) == ["validation", "test", "train", "train"]
    classes = [["lone"], ["usual"], ["usual"], ["usual"]]
    assert by_draw([0.01, 0.02, 0.15, 0.6], both, 0.1, classes) == ["train", *both, "train"]


@pytest.mark.parametrize("form", ["classes", "tagging", "reading"])
def test_a_split_column_is_followed_and_rows_in_two_splits_are_not_scored(tmp_path, form):
    names = ["train"] * 30 + ["dev"] * 10 + ["Test"] * 20
    rows = [{**ROWS[form](n % 55), "split": name} for n, name in enumerate(names)]
    data = load_data(Source.parse(str(write_records(tmp_path / "a.jsonl", rows))), DataSettings())
    assert list(data.sizes.values()) == [30, 10, 15]
    assert "5 of the 20 test examples are training or validation examples" in data.split_notes[0]


@pytest.mark.parametrize("form", ["classes", "tagging", "reading"])
def test_a_file_that_is_not_read_is_named(tmp_path, casmas, form):
    for name, start in {"train.jsonl": 0, "eval.jsonl": 100, "holdout.jsonl": 200}.items():
        write_records(tmp_path / name, [ROWS[form](n) for n in range(start, start + 40)])
    (task,) = json.loads(casmas("inspect", f"--tasks={tmp_path}", "--json"))["tasks"].values()
    assert task["origins"]["test"] == "eval.jsonl"
    assert "Note: These files are not read: holdout.jsonl." in casmas(
        "inspect", f"--tasks={tmp_path}"
    )
