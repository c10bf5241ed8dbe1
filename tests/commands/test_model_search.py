import dataclasses
import json
import shutil
import threading

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import (
    ContinualSettings,
    PredictSettings,
    SearchSettings,
    TrainSettings,
    run_continual,
    run_predict,
    run_search,
    run_train,
    zoo,
)
from casmas_tf.cells import equations
from casmas_tf.cells.equations import PTB_CELL
from casmas_tf.cells.space import member_at, model_space, picks_near
from casmas_tf.errors import UserError
from casmas_tf.export import timing
from casmas_tf.export.servability import unservable_parts
from casmas_tf.interrupts import Interrupted
from casmas_tf.planning.resolve import resolve
from casmas_tf.running.model_search import budget
from casmas_tf.running.model_search.trials import Trials
from casmas_tf.running.task_building import searchable_task
from casmas_tf.runs.flagfiles import parse_flags, to_settings
from casmas_tf.search.racing import Race
from tests.samples import MODEL_SEARCH, SMALL_SEARCH, order_rows, pet_rows, write_rows


def read(path):
    return json.loads(path.read_text())


def data_of(run):
    return run.parent / "order"


def answers(model, data, **options):
    return run_predict(PredictSettings(model=model, input=data / "test.tsv", **options))


def test_the_ensemble_beats_the_linear_path_and_its_export_gives_the_scored_answers(model_run):
    result = read(model_run / "result.json")
    task = result["tasks"]["order"]
    scores = {row["name"]: row["score"] for row in task["comparison"]}
    assert list(scores) == ["cell", "linear", "lstm"]
    assert scores["cell"] > 95 and scores["linear"] < 70
    assert [one["origin"] for one in result["search"]["trials"]] == ["linear", *["portfolio"] * 2]
    assert {one["choices"]["units"] for one in result["search"]["trials"][1:]} == {8}

    stored = read(model_run / "examples/order.json")["test"]["probabilities"]
    given = [list(row["probabilities"].values()) for row in answers(model_run, data_of(model_run))]
    np.testing.assert_allclose(given, stored, atol=1e-4)
    export = model_run / task["exports"]["model"]
    assert not unservable_parts(export) and timing.weight_count(export) == task["weights"]
    assert (model_run / task["exports"]["cell"] / "saved_model.pb").exists()
    assert not (model_run / "checkpoints/trials").exists()


def test_the_cell_that_was_found_for_language_is_a_point_of_every_space():
    space = model_space({"nodes": (1, 2)}, {}, SearchSettings(tasks="-", run_dir="-"))
    assert member_at(space, picks_near(space, PTB_CELL, {}))["cell"] == PTB_CELL


def test_the_lstm_baseline_is_the_best_network_with_another_cell(model_run):
    task = read(model_run / "result.json")["tasks"]["order"]
    plan = resolve(SearchSettings(tasks=f"order={data_of(model_run)}", run_dir="-", **MODEL_SEARCH))
    lead, (baseline,) = task["members"][0], task["trainings"]["lstm"]
    prepared = searchable_task(plan.datasets[0], plan.settings, lead["choices"])
    twin = prepared.with_members([{**lead, "cell": equations.LSTM, "weight": 1.0}])
    assert baseline["cell"] == "lstm" and baseline["weights"] == twin.weight_count


def test_no_lane_waits_for_a_slow_trial(toy_kind, series, tmp_path, monkeypatch):
    known, train, overtaken = {}, Trials._train, threading.Event()

    def slow_at_4(trials, proposal, rank):
        if proposal.number == 5:
            overtaken.set()
        assert proposal.number != 4 or overtaken.wait(timeout=120)
        known[proposal.number] = len(trials.ended)
        return train(trials, proposal, rank)

    monkeypatch.setattr(Trials, "_train", slow_at_4)
    options = {
        "trials": 6,
        "retrain_epochs": 1,
        "units": 4,
        "nodes": 1,
        "baselines": "",
        "threads": 2,
    }
    run_search(SearchSettings(tasks=series / "total.series", run_dir=tmp_path, **options))
    assert known == {0: 0, 1: 1, 2: 1, 3: 1, 4: 1, 5: 3, 6: 3}


def test_the_linear_paths_validation_score_is_from_before_it_learned_those_rows(model_run):
    result = read(model_run / "result.json")
    (baseline,), trial = (
        result["tasks"]["order"]["trainings"]["linear"],
        result["search"]["trials"][0],
    )
    held_out = trial["by_task"]["order"]["history"][-1]["validation_accuracy"]
    assert baseline["validation"]["accuracy"] == pytest.approx(held_out, abs=1e-3)


def test_the_report_draws_the_model_and_the_trials(model_run):
    report = (model_run / "report.html").read_text()
    assert "The members of the ensemble" in report and "against its latency and its size" in report
    assert "--token_table=hf://" in report
    assert all(latency > 0 for latency in read(model_run / "timings.json")["trials"])


def test_a_search_that_is_broken_off_inside_a_trial_resumes_to_the_same_result(
    model_run, tmp_path, monkeypatch
):
    flags = [
        f"--flagfile={model_run}/settings.flags",
        f"--run_dir={tmp_path}",
        "--checkpoint_seconds=0",
    ]
    settings = to_settings(SearchSettings, parse_flags("search", SearchSettings, flags))
    scored, on_epoch_end = [], Race.on_epoch_end

    def breaking(self, epoch, logs):
        is_trial = not self._tasks[0][0].cell.equations  # The LSTM baseline is raced too.
        scored.extend([epoch] * is_trial)
        if len(scored) == 5:
            raise Interrupted(2)
        on_epoch_end(self, epoch, logs)

    monkeypatch.setattr(Race, "on_epoch_end", breaking)
    with pytest.raises(Interrupted):
        run_search(settings)
    assert run_search(settings) == run_search(dataclasses.replace(settings, run_dir=model_run))
    trials = read(model_run / "result.json")["search"]["trials"][1:]
    epochs = sum(len(one["by_task"]["order"]["history"]) for one in trials)
    assert len(scored) == epochs + 1  # Only the broken epoch was scored twice.


def test_the_found_spec_trains_to_the_same_model(model_run, tmp_path):
    spec, data = model_run / "models/order.json", data_of(model_run)
    run_train(TrainSettings(tasks=data, model_spec=spec, retrain_epochs=6, run_dir=tmp_path))
    assert answers(tmp_path, data) == answers(model_run, data)


def test_the_spec_of_a_single_model_becomes_flags(lstm_run, pets, tmp_path):
    spec = lstm_run / "models/pets.json"
    run_train(TrainSettings(tasks=pets, model_spec=spec, retrain_epochs=1, run_dir=tmp_path))
    assert read(tmp_path / "models/pets.json") == read(spec)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pooling": "min"}, '"pooling" must be "max" or "attention" or "mean", but is "min"'),
        ({"units": 0.5}, '"units" must be a whole number above 0'),
        ({"dropout": 1.0}, '"dropout" must be a number from 0 up to 1'),
        ({"table": "frozen"}, 'names no "token_table"'),
    ],
)
def test_a_mistake_in_a_spec_is_named(model_run, tmp_path, change, message):
    spec = read(model_run / "models/order.json")
    spec["members"][0]["choices"] |= change
    (path := tmp_path / "spec.json").write_text(json.dumps(spec))
    with pytest.raises(UserError, match=message):
        run_train(
            TrainSettings(tasks=data_of(model_run), model_spec=path, run_dir=tmp_path / "run")
        )


def test_explain_finds_the_words_that_decide(model_run, casmas):
    texts = ["--first=old dog", "--second=the small dog very old cat brown quiet"]
    (row,) = json.loads(casmas("explain", f"--model={model_run}", *texts, "--json"))["rows"]
    total = sum(sum(text["gradients"]) for text in row["texts"])
    assert row["label"] == "before" and total == pytest.approx(
        row["evidence"] - row["blank_evidence"]
    )
    second = row["texts"][1]
    assert second["tokens"][np.argmax(second["occlusion"])] in ("dog", "cat")


def test_probe_trains_the_ensemble_again(model_run, tmp_path, casmas):
    run = shutil.copytree(model_run, tmp_path / "run")
    found = json.loads(casmas("probe", f"--model={run}", "--json"))["tasks"]["order"]["probes"]
    assert found["second_alone"]["score"] > 90
    assert "against its latency" in (run / "report.html").read_text()


def test_the_ensemble_and_its_cell_go_into_a_zoo(model_run, tmp_path, casmas):
    for name, part in (("whole", "model"), ("lead", "cell")):
        casmas("zoo", "add", name, f"--model={model_run}", f"--part={part}", f"--zoo={tmp_path}")
    data = data_of(model_run)
    assert answers("whole", data, zoo=tmp_path) == answers(model_run, data)
    cells = [zoo.load_cell(name, zoo=tmp_path).get_weights() for name in ("whole", "lead")]
    np.testing.assert_equal(*cells)
    lead = zoo.load_model("lead", zoo=tmp_path).signatures
    outputs = lead["serving_default"](**lead["embed"](text=tf.constant(["the old dog"])))["outputs"]
    assert outputs.shape == (1, 3, 16)


def test_a_later_task_leaves_the_ensembles_answers_as_they_are(model_run, pets, tmp_path):
    options = {**SMALL_SEARCH, "search_rounds": 1, "retrain_epochs": 2}
    result = run_continual(
        ContinualSettings(tasks=pets, from_run=model_run, run_dir=tmp_path, **options)
    )
    assert result["backward_transfer"] == 0 and result["step_details"][1]["offered_units"] == 8
    data = data_of(model_run)
    assert answers(tmp_path, data, task="order") == answers(model_run, data)


def test_several_tasks_share_a_spec_that_is_transferred_within_the_limits(
    pets, tmp_path, monkeypatch
):
    """Also with a token table, and with --minutes on a machine that has time for nothing more."""
    monkeypatch.setattr(budget, "ending_seconds", lambda *_: 1e6)
    monkeypatch.setattr(budget, "AT_ONCE", 1)
    words, generator = ["dog", "cat", "the", "old"], np.random.default_rng(0)
    table = tmp_path / "vectors.txt"
    table.write_text(
        "".join(f"{w} {' '.join(map(str, generator.normal(size=6)))}\n" for w in words)
    )
    singles = [row[1:] for row in order_rows(400, 2)]
    tasks = [pets, write_rows(tmp_path / "singles.tsv", singles, ("text", "label"))]
    options = {**MODEL_SEARCH, "trials": 0, "minutes": 5, "max_weights": 9000, "baselines": ()}
    target = write_rows(tmp_path / "target.tsv", pet_rows(600, 3))
    options |= {"token_table": table, "transfer_to": target, "max_latency_ms": 10_000, "threads": 1}
    result = run_search(SearchSettings(tasks=tasks, run_dir=tmp_path / "run", **options))

    trials, task = result["search"]["trials"], result["tasks"]["target"]
    assert result["method"] == "mas" and list(result["tasks"]) == ["target"]
    assert len(trials) == 2 and list(trials[1]["by_task"]) == ["pets", "singles"]
    assert task["members"][0]["choices"]["table"] == "tuned"
    assert task["weights"] <= 9000 and task["members"][0]["alone"] > 90
    table.unlink()
    assert len(run_predict(PredictSettings(model=tmp_path / "run", input=target))) == 600


def test_if_no_network_fits_the_linear_model_is_shipped_and_the_run_says_so(pets, tmp_path, casmas):
    flags = ["--max_weights=300", "--trials=1", "--baselines=", f"--run_dir={tmp_path}"]
    assert "No network added to the linear model" in casmas("search", f"--tasks={pets}", *flags)
    result = read(tmp_path / "result.json")
    assert result["search"]["trials"][1]["outcome"] == "too large"
    assert (
        result["tasks"]["pets"]["weights"] <= 300
        and result["tasks"]["pets"]["test"]["accuracy"] > 90
    )
    assert "The linear model alone did best" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"max_weights": 50}, "least that is possible is 106"),
        ({"max_latency_ms": 1e-6}, "about .* ms"),
    ],
)
def test_an_impossible_limit_is_refused_and_leaves_the_folder_free(pets, tmp_path, limit, message):
    with pytest.raises(UserError, match=message):
        run_search(SearchSettings(tasks=pets, run_dir=tmp_path, **limit))
    assert not list(tmp_path.glob("[!.]*"))
