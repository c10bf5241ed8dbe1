"""Whole runs on frozen token vectors."""

import json

import numpy as np
import pytest

from casmas_tf import ContinualSettings, UserError, ZooSettings, run_continual, run_zoo
from casmas_tf.backbone.frozen_encoders import load_encoder
from casmas_tf.zoo import load_cell, load_front_end
from tests import pretrained
from tests.native import assert_servable, natively
from tests.samples import SMALL_RUN, SMALL_SEARCH, pet_rows, write_cells, write_rows


@pytest.fixture
def tasks(pets, tmp_path, monkeypatch):
    monkeypatch.setenv("CASMAS_CACHE", str(tmp_path / "cache"))
    swapped = [(second, first, label) for first, second, label in pet_rows(300, 5)]
    return [pets, write_rows(tmp_path / "swapped.tsv", swapped)]


@pytest.mark.slow
def test_bert_under_continual_search_forgets_nothing_and_is_exported_whole(tasks, tmp_path):
    try:
        encoder = load_encoder(pretrained.TINY_BERT)
    except UserError as error:
        pytest.skip(f"the model cannot be had: {error}")
    assert encoder.split(["Café"]).to_list() == encoder.split(["cafe"]).to_list()
    run, cells = tmp_path / "run", dict.fromkeys(["pets", "swapped"], "tanh,0:relu")
    options = {**SMALL_RUN, "nodes": 2, "cells": write_cells(tmp_path / "cells", **cells)}
    options["data_version"] = 1  # It scores every test row, and each is served below.
    result = run_continual(
        ContinualSettings(tasks=tasks, embeddings=pretrained.TINY_BERT, run_dir=run, **options)
    )
    assert min(result["steps"][1].values()) > 90
    before, after = (
        json.loads((run / f"examples/step-{step}/pets.json").read_text())["test"] for step in (1, 2)
    )
    assert before == after
    model = run / "export/pets/1"
    card = json.loads((model / "assets.extra/casmas.json").read_text())
    assert card["requires"] == ["tensorflow_text"]
    first, second, _ = np.array([list(map(str.encode, row)) for row in pet_rows(80, 2)], object).T
    (served,) = natively(model, [("serving_default", {"first": first, "second": second})])
    np.testing.assert_allclose(served["probabilities"], after["probabilities"], atol=1e-4)
    assert_servable(model)

    zoo = {"zoo": tmp_path / "zoo", "model": run, "task": "pets", "part": "cell"}
    (entry,) = run_zoo(ZooSettings(action="add", names="bert", **zoo))["entries"]
    assert entry["requires"] == ["tensorflow_text"] and "embed" in entry["pinned"]
    assert load_cell(entry["path"]).units == entry["units"]
    with pytest.raises(UserError, match="`embed` signature"):
        load_front_end(entry["path"])


def test_a_mistyped_name_is_refused(pets, tmp_path, casmas):
    flags = (f"--tasks={pets}", "--cell=gru", f"--run_dir={tmp_path}/run")
    assert "--embeddings: cannot load" in casmas(
        "train", *flags, f"--embeddings={tmp_path}/glove.txt", status=2
    )


def test_a_mistyped_name_leaves_the_folder_free(pets, tmp_path, casmas):
    flags = [f"--tasks={pets}", f"--run_dir={tmp_path}/run", f"--embeddings={tmp_path}/glove.txt"]
    assert "--embeddings: cannot load" in casmas("train", "--cell=conv", *flags, status=2)
    assert not list((tmp_path / "run").glob("[!.]*"))


@pytest.mark.slow
def test_glove_under_multi_task_search_after_a_mistyped_name(tasks, tmp_path, casmas):
    flags = [f"--{name}={value}" for name, value in SMALL_SEARCH.items()]
    flags += [f"--tasks={tasks[0]},{tasks[1]}", f"--run_dir={tmp_path}/run", "--baselines="]
    error = casmas("search", *flags, f"--embeddings={tmp_path}/glove.txt", status=2)
    assert "--embeddings: cannot load" in error
    printed = casmas("search", *flags, f"--embeddings={pretrained.glove(tmp_path)}", "--json")
    assert all(task["test"]["accuracy"] > 90 for task in json.loads(printed)["tasks"].values())
