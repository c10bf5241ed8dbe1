import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from casmas_tf import ContinualSettings, run_continual
from casmas_tf.cli.main import main
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import reload_data
from casmas_tf.running import task_building
from casmas_tf.runs.checkpoints import Checkpoints
from casmas_tf.runs.stored_model import StoredModel
from tests.samples import FLAGS, SMALL_RUN, SMALL_SEARCH, WHOLE_SEARCH, word_task, write_cells

CELLS = {
    "a": "tanh,0:relu,0:sigmoid",
    "b": "relu,0:tanh,1:identity",
    "c": "sigmoid,0:identity,0:tanh",
    "d": "tanh,0:sigmoid,1:relu,state=last",
    "e": "identity,0:tanh,1:tanh,output=all",
    "f": "tanh,0:relu,0:sigmoid",
}
SEARCHED = {**SMALL_SEARCH, "method": "penalty"}


def result_of(run):
    return json.loads((run / "result.json").read_text())


def stored_probabilities(run, step, name):
    return stored_tests(run, step, name)["probabilities"]


def stored_tests(run, step, name):
    return json.loads((run / f"examples/step-{step}/{name}.json").read_text())["test"]


def two_series(series):
    return [series / "total.series", series / "first.series"]


def probabilities_from(memory, name):
    stored = memory.tasks[name]
    data = reload_data(Source.parse(stored.source), stored.description)
    task = task_building.load_model(memory, name, data=data)
    return task.evaluate("test").examples["probabilities"]


def weights_of(run):
    weights = StoredModel.load(run / "checkpoints/model.npz").weights
    return {name: values.tobytes() for name, values in weights.items()}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    write_cells(folder, **CELLS)
    return [
        word_task(folder, name, list("vwxyz"[index % 3 :]), side=index % 2)
        for index, name in enumerate(CELLS)
    ]


@pytest.fixture(scope="module")
def six(tasks, tmp_path_factory):
    run = tmp_path_factory.mktemp("six")
    options = {**SMALL_RUN, "nodes": 3, "batch_size": 16, "retrain_epochs": 14, "unit_cost": 0.1}
    settings = ContinualSettings(tasks=tasks, cells=tasks[0].parent, run_dir=run, **options)
    run_continual(settings, export=False)
    return run


@pytest.fixture(scope="module")
def searched(toy_kind, series, tmp_path_factory):
    run, tasks = tmp_path_factory.mktemp("searched"), two_series(series)
    run_continual(ContinualSettings(tasks=tasks, run_dir=run, **SEARCHED), export=False)
    return run


def test_six_tasks_later_every_probability_is_the_same_to_the_bit(six):
    result, memory = result_of(six), StoredModel.load(six / "checkpoints/model.npz")
    for learned, name in enumerate(CELLS, start=1):
        first = stored_probabilities(six, learned, name)
        assert all(stored_probabilities(six, later, name) == first for later in range(learned, 7))
        assert probabilities_from(memory, name) == first
        assert result["tasks"][name]["test"]["accuracy"] > 90
    assert result["backward_transfer"] == 0 and result["method"] == "exact"


def test_those_answers_come_from_one_set_of_shared_weights_that_has_widened(six):
    memory = StoredModel.load(six / "checkpoints/model.npz")
    assert [path.name for path in (six / "checkpoints").iterdir()] == ["model.npz"]
    (kernel,) = [value for name, value in memory.weights.items() if "forward/state" in name]
    assert len(kernel) == memory.tasks["f"].units > SMALL_RUN["units"]
    kernel[0, 1, 0] += 0.5
    for name in "af":
        assert probabilities_from(memory, name) != stored_probabilities(six, 6, name)


def test_tasks_take_fewer_units_than_they_are_offered(six):
    tasks = result_of(six)["tasks"].values()
    assert np.cumsum([task["new_units"] for task in tasks]).tolist() == [t["units"] for t in tasks]
    assert sum(task["new_units"] for task in tasks) < sum(task["offered_units"] for task in tasks)


def test_fine_tuning_does_change_the_answers_and_another_cell_changes_them_more(tasks, tmp_path):
    options = {**SMALL_RUN, "nodes": 3, "method": "none", "cells": tasks[0].parent}
    results = {
        cell: run_continual(
            ContinualSettings(
                tasks=tasks[:2], run_dir=tmp_path / cell, rescore_cell=cell, **options
            ),
            export=False,
        )
        for cell in ("own", "latest")
    }
    first, own, latest = (
        stored_probabilities(tmp_path / cell, step, "a")
        for cell, step in (("own", 1), ("own", 2), ("latest", 2))
    )
    assert first != own != latest
    assert weights_of(tmp_path / "own") == weights_of(tmp_path / "latest")
    assert "--rescore_cell=latest). Their" in (tmp_path / "latest/report.html").read_text()
    steps = results["latest"]["steps"]
    assert results["latest"]["backward_transfer"] == steps[1]["a"] - steps[0]["a"] < 0
    assert results["latest"]["final_score"] == (steps[1]["a"] + steps[1]["b"]) / 2


def test_without_conditions_the_first_step_is_a_plain_search(series, series_run, tmp_path):
    settings = ContinualSettings(
        tasks=series / "total.series", run_dir=tmp_path, method="none", **WHOLE_SEARCH
    )
    step = run_continual(settings, export=False)["step_details"][0]
    assert step["search"] == result_of(series_run)["search"]
    assert weights_of(tmp_path) == weights_of(series_run)


# The quick tests of the release also resume a run of the method `exact`.
@pytest.mark.parametrize("method", ["penalty", pytest.param("exact", marks=pytest.mark.slow)])
def test_a_run_broken_off_in_step_2_resumes_there(
    method, searched, six, series, tasks, tmp_path, monkeypatch
):
    if method == "penalty":
        whole, stops = searched, [("weights", 4), ("derive", 1), ("weights", 23)]
        options = {**SEARCHED, "tasks": two_series(series)}
    else:
        whole, stops = six, [("weights", 19), ("weights", 80)]
        options = json.loads((six / "run.json").read_text())["settings"]
        options |= {"tasks": tasks[:2], "cells": tasks[0].parent}
    first_step = []

    def stop(callback, batch, logs=None):
        if not (tmp_path / "checkpoints/model.npz").exists():
            first_step.append(attempt)
        elif stops and (callback.model.phase.name, callback.model.position) == stops[0]:
            stops.pop(0)
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "on_train_batch_end", stop)
    settings = ContinualSettings(run_dir=tmp_path, checkpoint_seconds=0, **options)
    for attempt in range(len(stops)):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            run_continual(settings, export=False)
    attempt += 1
    result = run_continual(settings, export=False)
    assert set(first_step) == {0}
    assert result["step_details"] == result_of(whole)["step_details"][:2]
    last = result["step_details"][1]["task"]
    assert stored_tests(tmp_path, 2, last) == stored_tests(whole, 2, last)


def test_the_command_goes_on_in_a_fresh_process_once_its_memory_has_grown(six, tasks, tmp_path):
    options = json.loads((six / "run.json").read_text())["settings"]
    options |= {"tasks": tasks[:2], "cells": tasks[0].parent, "run_dir": tmp_path}
    code = "import casmas_tf.restarts as r; r._MOST_GROWTH = -1; import casmas_tf.__main__"
    command = [sys.executable, "-c", code, "continual", *ContinualSettings(**options).as_flags()]
    messages = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert messages.count("Resuming it.") == 2 and messages.count("Step 2") == 1
    assert result_of(tmp_path)["step_details"] == result_of(six)["step_details"][:2]


def test_adding_a_task_later_equals_learning_it_in_one_run(six, tasks, tmp_path):
    options = json.loads((six / "run.json").read_text())["settings"]
    common = {"cells": tasks[0].parent}
    one = ContinualSettings(tasks=tasks[:1], run_dir=tmp_path / "one", **common, **options)
    run_continual(one, export=False)
    two = ContinualSettings(
        tasks=tasks[1], run_dir=tmp_path / "two", from_run=one.run_dir, **common
    )
    assert run_continual(two, export=False)["step_details"] == result_of(six)["step_details"][:2]
    shutil.rmtree(tmp_path / "one")
    assert stored_probabilities(tmp_path / "two", 1, "a") == stored_probabilities(six, 1, "a")


def test_tensorboard(searched):
    def tags(name):
        events = EventAccumulator(str(searched / "tensorboard" / name), {"tensors": 0}).Reload()
        return {tag: len(events.Tensors(tag)) for tag in events.Tags()["tensors"]}

    assert tags("step-1-total/search")["steps/sparsity_penalty"] == 12
    assert "steps/sparsity_penalty" not in tags("step-2-first/search")
    second = tags("step-2-first/train")
    for name in ("change_sparsity_penalty", "orthogonality_penalty", "zero_rows", "earlier/total"):
        assert second[f"epochs/{name}"] == 5
    sequence = tags("continual")
    assert (sequence["test/total"], sequence["test/first"], sequence["continual/cells"]) == (
        2,
        1,
        2,
    )


@pytest.mark.slow
def test_the_papers_sequence_runs_on_glue(real_data, tmp_path):
    tasks = ",".join(str(real_data / "glue" / name) for name in ("QNLI", "RTE", "WNLI"))
    small = "--units=8 --nodes=3 --search_rounds=1 --weight_steps=3 --controller_steps=2"
    flags = [f"--flagfile={FLAGS}/paper/table1_cas.flags", *small.split(), "--derive_samples=1"]
    flags.append("--embeddings=learned")
    flags += ["--retrain_epochs=1", f"--tasks={tasks}", f"--run_dir={tmp_path}"]
    assert main(["continual", *flags]) == 0
    result = result_of(tmp_path)
    assert list(result["steps"][-1]) == ["qnli", "rte", "wnli"]
    assert [task["examples"]["test"] for task in result["tasks"].values()] == [5463, 277, 71]
    assert result["method"] == "penalty"
