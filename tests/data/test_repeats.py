"""A row that an earlier split holds too is not scored, in every kind of task."""

import dataclasses
import json

import pytest

from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings
from tests import clips
from tests.data.test_holdout import ROWS
from tests.samples import write_records

FORMS = ["classes", "choices", "tagging", "reading", "language"]
# Two validation rows are in training. Three test rows are, and another is in validation.
NUMBERS = {"train": range(40), "dev": [0, 1, *range(40, 48)], "test": [2, 3, 4, *range(47, 64)]}


def write_task(folder, form, numbers=NUMBERS):
    for split, own in numbers.items():
        if form == "language":
            (folder / f"{split}.txt").write_text("".join(f"It rained {n} days.\n" for n in own))
        else:
            write_records(folder / f"{split}.jsonl", map(ROWS[form], own))
    return folder


def load(path, **flags):
    return load_data(Source.parse(str(path)), DataSettings(**flags))


@pytest.mark.parametrize("form", FORMS)
def test_repeated_rows_are_left_out_and_inspect_gives_both_counts(tmp_path, casmas, form):
    data = load(write_task(tmp_path, form))
    assert list(data.sizes.values()) == [40, 8, 16]
    assert len({data.content_of(one) for own in data.splits.values() for one in own}) == 64
    assert data.split_notes == [
        "2 of the 10 validation examples are training examples too. Only the other 8 are scored.",
        "4 of the 20 test examples are training or validation examples too. Only the other 16 are "
        "scored.",
    ]
    (task,) = json.loads(casmas("inspect", f"--tasks={tmp_path}", "--json"))["tasks"].values()
    assert task["examples"]["test"] == 20 and task["notes"][:2] == data.split_notes


@pytest.mark.parametrize("form", FORMS)
def test_data_version_1_scores_every_row(tmp_path, form):
    data = load(write_task(tmp_path, form), data_version=1)
    assert list(data.sizes.values()) == [40, 10, 20]
    assert data.split_notes[0].startswith("3 of the 20 test examples are training examples too")


@pytest.mark.parametrize("form", FORMS)
def test_a_split_that_chooses_and_tests_loses_only_training_rows(tmp_path, form):
    write_task(tmp_path, form, {split: NUMBERS[split] for split in ("train", "dev")})
    data = load(tmp_path, select_on_dev=True)
    assert data.selects_on_test and list(data.sizes.values()) == [40, 8, 8]
    assert len(data.split_notes) == 1


@pytest.mark.parametrize("form", FORMS)
def test_a_test_file_without_a_new_row_is_scored_with_a_warning(tmp_path, form):
    data = load(write_task(tmp_path, form, {**NUMBERS, "test": range(35, 45)}))
    assert data.sizes["test"] == 10
    assert data.split_notes[-1].startswith("All 10 test examples are training or validation")


def test_a_slice_of_running_text_keeps_its_recurring_lines(tmp_path):
    (tmp_path / "play.txt").write_text("".join(f"ANN:\nIt rained {n} days.\n" for n in range(200)))
    data = load(tmp_path / "play.txt")
    assert sum(data.sizes.values()) == 400 and not data.split_notes


def test_a_clip_is_known_by_its_features_and_not_by_its_name(tmp_path):
    data = load(clips.feature_task(tmp_path, 60), data_version=1)
    train, test = data.splits["train"], data.splits["test"]
    means = {name: mean + number for number, (name, mean) in enumerate(data.clip_means.items())}
    means[test[0].name] = means[train[0].name]
    origins = {**data.origins, "test": "test.json"}
    copied = dataclasses.replace(data, clip_means=means, origins=origins)
    assert copied.without_repeats(DataSettings()).splits["test"] == test[1:]


def test_rows_that_a_run_has_kept_stay_in_their_places(tmp_path):
    data = load(write_task(tmp_path, "classes", {**NUMBERS, "test": [0, 50, 1]}), data_version=1)
    spared = data.without_repeats(DataSettings(), spared={"test": 1})
    assert spared.splits["test"] == data.splits["test"][1:]


@pytest.mark.parametrize("form", ["classes", "tagging"])
def test_a_run_and_evaluate_score_the_same_rows_and_predict_answers_all(tmp_path, casmas, form):
    (tmp_path / "task").mkdir()
    task, run = write_task(tmp_path / "task", form), tmp_path / "run"
    trained, evaluated = (
        json.loads(casmas(*command, f"--tasks={task}", "--json"))["tasks"]["task"]
        for command in (
            ("train", "--cell=linear", f"--run_dir={run}"),
            ("evaluate", f"--model={run}"),
        )
    )
    assert trained["examples"]["test"] == evaluated["examples"]["test"] == 16
    assert evaluated["learned_rows"] == 4 and evaluated["test"] == pytest.approx(trained["test"])
    answers = tmp_path / "answers.jsonl"
    casmas("predict", f"--model={run}", f"--input={task / 'test.jsonl'}", f"--output={answers}")
    assert len(answers.read_text().splitlines()) == 20
