"""A task of any form reads an earlier task's linear path, and takes more rows."""

import dataclasses
import random

import pytest

from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.models.parts import EarlierTask
from casmas_tf.planning.growing import load_addition
from casmas_tf.running import outputs
from casmas_tf.running.continual.growing_step import learn_addition
from casmas_tf.running.task_building import load_model, searchable_task
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import SearchSettings
from tests.reviews import OPINIONS, review_rows
from tests.samples import solve, write_records


def scored(text, good, generator):
    return {"text": text, "label": 3 * good + generator.random()}


def several_labels(text, good, generator):
    return {"text": text, "labels": ["review", "praise"] if good else ["blame"]}


def choice(text, good, generator):
    other = " ".join(generator.choices(OPINIONS[1 - good], k=2))
    alternatives = {"choice1": text, "choice2": other}
    return {"premise": "Which is praise?", "question": "cause", **alternatives, "label": 1 - good}


def with_a_column(text, good, generator):
    return {"text": text, "price": generator.random(), "label": good}


def solved(data, settings, earlier=None):
    task = searchable_task(data, settings, {})
    if earlier:
        weights = {name: variable.numpy() for name, variable in earlier.own_variables.items()}
        task, members = task.parts.building_on(
            task, [EarlierTask(earlier.name, earlier.description, earlier.specs, weights)]
        )
        task = task.with_members(members)
    solve(task)
    return task


@pytest.mark.parametrize("record", [scored, several_labels, choice, with_a_column])
def test_few_rows_are_enough_after_a_related_task_and_added_rows_keep_that(record, tmp_path):
    columns = {"numeric_columns": "price"} if record is with_a_column else {}
    settings = SearchSettings(tasks="unused", run_dir="unused", **columns)

    def source(name, **counts):
        for split, count in counts.items():
            generator, rows = random.Random(split), review_rows(name + split, count)
            records = [record(text, int(label == "good"), generator) for text, label in rows]
            write_records(tmp_path / name / f"{split}.jsonl", records)
        return Source.parse(str(tmp_path / name))

    def score(task):
        return task.evaluate("test").scores[task.metric.name]

    first = solved(load_data(source("first", train=600, test=200), settings), settings)
    few = load_data(source("few", train=30, dev=10, test=100), settings)
    second = solved(few, settings, first)
    assert score(second) > score(first) - 5 > score(solved(few, settings)) + 10

    stored = tmp_path / "model.npz"
    outputs.store_model(second, stored, dataclasses.replace(settings, keep_rows=3))
    more = dataclasses.replace(source("more", train=30, test=100), name="few")
    memory = StoredModel.load(stored)
    added = load_addition(more, settings, memory)
    assert 100 < added.sizes["test"] <= 115
    grown = load_model(learn_addition(added, memory).stored_in(memory), "few", data=added)
    assert score(grown) > score(first) - 5
