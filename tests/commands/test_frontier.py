"""A search's frontier, and `export` of its models. Which are on it depends partly on timings."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

from casmas_tf import PredictSettings, run_predict
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.search.frontier import Point, frontier_of

SAVED = "--format=saved_model"


def read(path):
    return json.loads(path.read_text())


def frontier_in(run):
    return read(run / "timings.json")["frontier"]["order"]


def test_the_frontier_keeps_the_exported_model_and_those_that_save_the_most():
    exported, best, fast, small = Point(1, 99, 99), Point(9, 8, 8), Point(5, 1, 8), Point(5, 8, 4)
    points = [exported, best, fast, small, Point(8, 7.9, 7.9), Point(4, 2, 9), fast]
    assert {points[at] for at in frontier_of(points, 9)} == {exported, best, fast, small}
    assert [points[at] for at in frontier_of(points, 3)] == [exported, best, fast]


def test_a_run_lists_its_frontier_apart_from_its_result_and_stores_each_array_once(encoder_run):
    result, frontier = read(encoder_run / "result.json"), frontier_in(encoder_run)
    task, (own,) = result["tasks"]["order"], [one for one in frontier if one["exported"]]
    assert own["weights"] == task["weights"] and {*own["trials"]} <= {*result["search"]["chosen"]}
    one_row = 100 / task["examples"]["validation"]  # Rounding the members' weights can tip a tie.
    assert own["score"] == pytest.approx(task["validation"]["accuracy"], abs=1.01 * one_row)
    assert 1 < len(frontier) <= 5 and "latency" not in json.dumps(result)

    folder = RunFolder(encoder_run)
    stored = map(StoredModel.load, (folder.stored_model, folder.frontier("order")))
    exported, others = ({w.tobytes() for w in one.weights.values() if w.any()} for one in stored)
    assert not exported & others
    page = folder.report.read_text()
    assert all(f"{one['weights']:,}" in page for one in frontier) and "--frontier=1" in page


def test_a_model_on_the_frontier_is_exported_calibrated(model_run, once, casmas, tmp_path):
    """The smallest is the linear path, which the run has also scored as a baseline."""
    smallest = min(frontier_in(model_run), key=lambda one: one["weights"])
    assert smallest["trials"] == [0] and not smallest["exported"]
    flags = [f"--model={model_run}", f"--max_weights={smallest['weights']}"]
    assert "Wrote the SavedModel" in casmas("export", *flags, SAVED, f"--output={tmp_path}/small")
    rows = once("order", None) / "test.tsv"
    answers = run_predict(PredictSettings(model=tmp_path / "small", input=rows))
    expected = read(model_run / "examples/linear-seed-0/order.json")["test"]["probabilities"]
    found = [list(answer["probabilities"].values()) for answer in answers]
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert "temperature" in read(tmp_path / "small/assets.extra/casmas.json")

    converted = json.loads(casmas("export", *flags, f"--output={tmp_path}/onnx", "--json"))
    assert converted["frontier"]["trials"] == [0] and converted["checked"]["own_rows"]


def test_the_limits_pick_the_best_model_that_meets_them(model_run, casmas, tmp_path):
    run = shutil.copytree(model_run, tmp_path / "run")
    timings = read(run / "timings.json")
    own = next(one for one in frontier_in(run) if one["exported"])
    timings["frontier"]["order"] = [
        {**own, "score": score, "latency_ms": latency, "weights": weights}
        for score, latency, weights in [(60, 1, 500), (70, 2, 100), (90, 3, 900)]
    ]
    (run / "timings.json").write_text(json.dumps(timings))
    for flag, number in [("frontier=1", 1), ("max_latency_ms=2.5", 2), ("max_weights=900", 3)]:
        flags = [f"--model={run}", SAVED, f"--output={tmp_path}/{number}", f"--{flag}"]
        assert f"Model {number} of the frontier" in casmas("export", *flags)


def test_what_export_refuses_of_a_frontier(model_run, lstm_run, casmas, tmp_path):
    def refusal(run, *flags):
        given = [f"--model={run}", SAVED, f"--output={tmp_path}/new", *flags]
        return " ".join(casmas("export", *given, status=2).split())

    run = shutil.copytree(model_run, tmp_path / "run")
    other = next(n for n, one in enumerate(frontier_in(run), start=1) if not one["exported"])
    assert "fits --frontier=9. Model 1 takes" in refusal(run, "--frontier=9")
    assert "fits --max_weights=1." in refusal(run, "--max_weights=1")
    assert "--part=cell" in refusal(run, "--frontier=1", "--part=cell")
    assert "--int8 is for a conversion" in refusal(run, "--int8")
    assert "holds other files" in refusal(run, f"--output={run}")
    assert "lies inside" in refusal(run, f"--output={run}/export/small")
    assert "kept no frontier" in refusal(lstm_run, "--frontier=1")

    path = RunFolder(run).frontier("order")
    stored = StoredModel.load(path)
    tasks = {
        name: dataclasses.replace(task, description={**task.description, "rare_words": True})
        for name, task in stored.tasks.items()
    }
    dataclasses.replace(stored, tasks=tasks).save(path)
    assert "words of single training rows" in refusal(run, f"--frontier={other}")
    path.unlink()
    assert "cannot be built without" in refusal(run, f"--frontier={other}")
    (run / "timings.json").write_text('{"format": 1, "trials": []}')  # As 0.2.0 wrote it.
    assert "kept no frontier" in refusal(run, "--max_latency_ms=5")
    assert not (tmp_path / "new").exists()
