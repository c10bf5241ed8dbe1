import json
import random

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies

from casmas_tf import ContinualSettings, SearchSettings, run_continual, run_search
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.kinds.language import corpus, network
from casmas_tf.kinds.language.preprocessor import TokenPreprocessor
from casmas_tf.kinds.registry import load_data
from casmas_tf.planning.resolve import resolve
from casmas_tf.running.task_building import new_task
from casmas_tf.settings import DataSettings, TrainSettings
from tests.native import assert_servable
from tests.samples import write_cells

CALLS = {"cat": "purrs, twice", "dog": "barks", "cow": "moos, loudly", "owl": "hoots"}
SMALL = {"units": 32, "nodes": 2, "batch_size": 8, "max_tokens": 16, "dropout": 0.05}
SMALL |= {"learning_rate": 0.02, "retrain_epochs": 5}
CELL = "tanh,0:relu"


def write_story(path, lines=600, seed=0):
    """Only the animal is unforeseeable, so a perfect model has a perplexity of 4 ** (1 / 11)."""
    animals = random.Random(seed).choices(list(CALLS), k=lines)
    path.write_text("".join(f"At dawn, the old {one} then {CALLS[one]}.\n" for one in animals))
    return path


def task_of(path, **flags):
    settings = TrainSettings(
        tasks=path, run_dir="unused", cell=CELL, kind="language", units=8, **flags
    )
    return new_task(load_data(Source.parse(str(path)), settings), CellSpec.parse(CELL), settings)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    write_story(folder / "story.txt")
    return folder


@pytest.fixture(scope="module")
def searched(home):
    rounds = {"search_rounds": 1, "weight_steps": 20, "controller_steps": 2, "cells_per_update": 2}
    given = {"tasks": home / "story.txt", "run_dir": home / "run", "baselines": ""}
    return run_search(SearchSettings(**given, **rounds, **SMALL, derive_samples=4, shortlist=1))


def test_plain_text_is_recognised_and_the_lowest_perplexity_wins(searched, home):
    task, ranking = searched["tasks"]["story"], searched["search"]["ranking"]
    assert task["kind"] == "language" and task["origins"]["test"] == "a slice of story.txt"
    assert 4 ** (1 / 11) * 0.97 < task["test"]["perplexity"] < 1.25 < task["majority"]["perplexity"]
    assert ranking[0]["shared_weight_score"] < ranking[-1]["shared_weight_score"]
    report = (home / "run/report.html").read_text()
    assert "Continuations of story" in report and "too small to rank" not in report


def test_the_export_scores_and_continues_text(searched, home, casmas):
    assert_servable(home / "run/export/story/1", rtol=1e-5)  # A perplexity can be 100,000.
    lines = [f"At dawn, the old {end}" for end in ("owl", "dog then barks.", "dog then hoots.")]
    (home / "texts.txt").write_text("\n".join(lines))
    printed = casmas("predict", f"--model={home}/run", f"--input={home}/texts.txt")
    begun, right, wrong = map(json.loads, printed.splitlines())
    assert begun["continuation"] == "then hoots."
    assert right["perplexity"] < 1.3 < wrong["perplexity"]
    printed = casmas("evaluate", f"--model={home}/run", f"--tasks={home}/story.txt", "--json")
    scores = json.loads(printed)["tasks"]["story"]["test"]
    assert scores == pytest.approx(searched["tasks"]["story"]["test"], rel=1e-4)


def test_evaluate_leaves_out_the_learned_lines_of_another_text(searched, home, casmas):
    lines = ["At dawn,  the old OWL then hoots.", "", "At dawn, the owl barks."]
    (home / "other.txt").write_text("\n".join(lines))
    printed = casmas("evaluate", f"--model={home}/run", f"--tasks=t={home}/other.txt", "--json")
    task = json.loads(printed)["tasks"]["t"]
    assert (task["learned_rows"], task["examples"]["test"]) == (1, 2)


def test_both_spellings_of_a_word_are_one_token(tmp_path):
    text = "caf\u00e9 open\n" * 40 + "cafe\u0301 shut\n" * 20
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    description = task_of(tmp_path / "a.txt").description
    assert description["tokens"][2:] == ["caf\u00e9", "open", "shut"]
    assert TokenPreprocessor(description).tokens(tf.constant(["cafe\u0301"]))[0, 0] == "caf\u00e9"


def test_a_model_of_characters_follows_one_of_words_and_changes_no_answer(searched, home):
    other, cells = write_story(home / "letters.txt", 60, 1), write_cells(home / "c", letters=CELL)
    given = {"from_run": home / "run", "tasks": other, "cells": cells, "run_dir": home / "both"}
    settings = ContinualSettings(**given, kind="language", token_unit="characters", unit_cost=0)
    result = run_continual(settings, export=False)
    assert result["backward_transfer"] == 0 and result["tasks"]["letters"]["test"]["bits"] < 1


def test_a_window_starts_in_the_state_that_the_last_batch_left(home):
    task = task_of(home / "story.txt", batch_size=2, max_tokens=3, dropout=0)
    model = task.network.extract()
    batches = [task.batch("train", tf.constant(rows)) for rows in ([0, 1], [2, 3])]
    for batch in batches:
        task.loss(batch, tf.constant([0, 0]))
    assert np.array_equal(batches[0].inputs.ids[0, :, -1], batches[1].inputs.ids[0, :, 0])
    read = model.vectors(tf.concat([batch.inputs.ids[0, :, :-1] for batch in batches], axis=1))
    state = model.stacks[0].read(read, tf.constant([6, 6]), tf.zeros([2, 8])).state
    np.testing.assert_allclose(task.own_variables["state"], state, atol=1e-6)


def test_the_sampled_loss_estimates_the_whole_softmax(tmp_path, monkeypatch):
    monkeypatch.setattr(network, "_EXACT_TOKENS", 10)
    monkeypatch.setattr(network, "_SAMPLED_TOKENS", 100)
    words = [f"w{number}" for number in random.Random(0).choices(range(1000), k=5000)]
    (tmp_path / "words.txt").write_text("\n".join(words))
    model = task_of(tmp_path / "words.txt").network
    outputs, targets = (
        tf.random.stateless_normal([2, 9, 8], [0, 0]),
        tf.reshape(tf.range(18) * 40, [2, 9]),
    )
    whole = model.log_probabilities(tf.reshape(outputs, [18, 8]), tf.reshape(targets, [18]))
    sampled = [model.sampled_loss(outputs, targets, tf.constant([0, seed])) for seed in range(20)]
    assert np.std(sampled) > 0 and np.mean(sampled) == pytest.approx(-np.mean(whole), abs=0.03)


@given(strategies.text("ab é,.“\n\t\u00a0", max_size=20))
def test_training_and_the_export_split_text_alike(text):
    for unit, splits in (("words", True), ("words", False), ("characters", False)):
        preprocessor = TokenPreprocessor(
            {"unit": unit, "splits_punctuation": splits, "tokens": ["\n"]}
        )
        tokens = preprocessor.tokens(tf.constant([text])).values.numpy()
        assert [*map(bytes.decode, tokens), "\n"] == corpus.tokens_of(text, unit, splits)


def test_a_table_is_not_taken_for_plain_text_and_too_little_text_is_refused(tmp_path):
    settings = TrainSettings(tasks="unused", run_dir="unused", cell=CELL)
    for name, text, message in (
        ("rows.txt", "".join(f"item {n}\tname {n}\tnote {n}\n" for n in range(30)), "column"),
        ("short.txt", "Hardly any text\nat all\n", "too few lines"),
    ):
        (tmp_path / name).write_text(text)
        with pytest.raises(UserError, match=message):
            load_data(Source.parse(str(tmp_path / name)), settings)


def test_labelled_texts_without_a_header_stay_a_classification_task(tmp_path):
    rows = (
        f'"a {"big, " * (n % 4)}{animal} of size {n}",{animal}\n'
        for n in range(20)
        for animal in CALLS
    )
    (tmp_path / "rows.txt").write_text("".join(rows))
    assert corpus.looks_plain(tmp_path / "rows.txt")
    assert load_data(Source.parse(str(tmp_path / "rows.txt")), DataSettings()).kind == "pairs"


def test_the_penn_treebank_has_its_published_sizes(real_data):
    task = task_of(real_data / "ptb", keep_rare_words=True, data_version=1)
    tokens = task.preprocessor.prepare(task.data)
    assert [examples.size for examples in tokens.values()] == [929_589, 73_760, 82_430]
    assert task.description["vocabulary_size"] == 10_000


def test_a_search_of_plain_text_has_its_own_schedule_unless_flags_give_one(home):
    settings = SearchSettings(tasks=home / "story.txt", run_dir="unused", weight_steps=100)
    settings = resolve(settings).settings
    assert (settings.search_rounds, settings.weight_steps, settings.shortlist) == (3, 100, 1)
