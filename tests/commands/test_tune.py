import json
import math
import types

import pytest

from casmas_tf import TuneSettings, run_tune
from casmas_tf.errors import Diverged
from casmas_tf.metrics.metric import Metric
from casmas_tf.models.task import Task
from casmas_tf.planning.ranges import RANGES, choose_ranges
from casmas_tf.running.stages import Stages
from casmas_tf.running.tuning.tuner import new_tuner
from tests.samples import write_cells

SMALL = {"units": 8, "batch_size": 32, "retrain_epochs": 2, "learning_rate": 1e-5, "trials": 3}


def settings(**changes):
    return TuneSettings(**{"tasks": "unused", "run_dir": "unused", **changes})


def planted_trials(tuner, diverges_above=math.inf, **changes):
    trials = []
    planted = types.SimpleNamespace(
        score=lambda values, epochs: (
            None
            if values["learning_rate"] > diverges_above
            else -abs(math.log(values["learning_rate"] / 0.004))
        ),
        metric=Metric("score", "score"),
        stored=lambda values, epochs: None,
        add=lambda *trial: trials.append(trial),
    )
    chosen = settings(tuner=tuner, retrain_epochs=9, **changes)
    with new_tuner(chosen, choose_ranges(chosen, "")) as own:
        own.lead(planted, {})
    return trials


@pytest.mark.parametrize("tuner", ["random", "hyperband", "bayesian"])
def test_a_tuner_keeps_to_its_ranges_and_repeats_its_choices(tuner):
    trials = planted_trials(tuner, trials=5)
    assert trials == planted_trials(tuner, trials=5)
    assert trials[0] != planted_trials(tuner, trials=2, seed=1)[0]
    for values, _, _ in trials:
        assert all(RANGES[name].low <= value <= RANGES[name].high for name, value in values.items())
        assert list(values) == ["learning_rate", "units", "dropout"]
    if tuner != "hyperband":
        assert [epochs for _, epochs, _ in trials] == [9] * 4


def test_a_diverged_trial_is_failed_and_never_promoted():
    trials = planted_trials("hyperband", diverges_above=0.008, trials=8)
    assert any(score is None for _, _, score in trials)
    tried = [values["learning_rate"] for values, _, score in trials if score is None]
    assert len({json.dumps(values) for values, _, score in trials if score is None}) == len(tried)
    assert [score for *_, score in planted_trials("random", 0, trials=6)] == [None] * 5


def test_keras_tuner_prints_nothing_among_the_results(capsys):
    planted_trials("random", trials=3)
    assert not capsys.readouterr().out


def test_hyperband_promotes_the_best_within_the_same_epochs():
    trials = planted_trials("hyperband", trials=6)
    first_round = [trial for trial in trials if trial[1] == 1]
    assert next(t for t in trials if t[1] == 9)[0] == max(first_round, key=lambda t: t[2])[0]
    longest = {json.dumps(values): epochs for values, epochs, _ in trials}
    assert 45 <= sum(longest.values()) < 45 + 9


def test_what_is_tuned_by_default():
    assert list(choose_ranges(settings(units=64), "")) == ["learning_rate", "dropout"]
    assert list(choose_ranges(settings(from_run="r", dropout=0), "penalty")) == [
        *("learning_rate", "sparsity_weight", "change_sparsity_weight", "orthogonality_weight")
    ]


def test_resumes_sees_no_test_row_and_writes_flags_that_train(casmas, pets, tmp_path, monkeypatch):
    trained, train, evaluate = [], Stages.train, Task.evaluate

    def watched_training(stages, task, chosen, **options):
        trained.append(chosen.learning_rate)
        if len(trained) == 2:
            raise Diverged("Planted.")
        if len(trained) == 3:
            raise KeyboardInterrupt
        return train(stages, task, chosen, **options)

    def watched_scoring(task, split):
        assert (split, task.size("test")) == ("validation", 60)
        return evaluate(task, split)

    chosen = settings(tasks=pets, run_dir=tmp_path, cell="conv", tune="learning_rate", **SMALL)
    with monkeypatch.context() as patch:
        patch.setattr(Stages, "train", watched_training)
        patch.setattr(Task, "evaluate", watched_scoring)
        with pytest.raises(KeyboardInterrupt):
            run_tune(chosen)
        result = run_tune(chosen)
    assert trained[0] == 1e-5 and len(set(trained)) == 3 and trained[2:] == [trained[2]] * 2
    assert result["best"]["trial"] == 3 and result["trials"][1]["score"] is None
    printed = casmas("tune", f"--flagfile={tmp_path}/settings.flags")
    assert "diverged" in printed and "casmas train --cell=conv --flagfile=" in printed

    flags = [f"--flagfile={tmp_path}/best.flags", f"--run_dir={tmp_path}/best", "--json"]
    again = json.loads(casmas(*result["use"], *flags))
    assert again["tasks"]["pets"]["validation"]["accuracy"] == result["best"]["score"]
    assert "keeps no answers" in casmas("compare", tmp_path, tmp_path / "best", status=2)


def test_tunes_the_coefficients_of_a_continual_run(casmas, series, series_run, tmp_path):
    task, cells = series / "last.series", write_cells(tmp_path, last="tanh,0:relu,1:tanh")
    options = {"from_run": series_run, "cells": cells, "method": "l2", "retrain_epochs": 2}
    run = tmp_path / "tuned"
    result = run_tune(settings(tasks=task, run_dir=run, tune="l2_weight", trials=2, **options))
    assert [list(trial["values"]) for trial in result["trials"]] == [["l2_weight"]] * 2

    flags = [f"--flagfile={run}/best.flags", f"--run_dir={tmp_path}/best", "--json"]
    tasks = json.loads(casmas(*result["use"], *flags))["tasks"].values()
    assert sum(task["validation"]["error"] for task in tasks) / 2 == result["best"]["score"]
