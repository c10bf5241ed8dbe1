import random
import signal
import subprocess
import sys
import time

import pytest

from casmas_tf import SearchSettings, TrainSettings, run_search, run_train
from casmas_tf.runs.checkpoints import Checkpoints
from tests.samples import SMALL_RUN, WHOLE_SEARCH, outcome


def test_settings_flags_replay_the_run_to_the_bit_in_processes_that_are_killed(
    search_run, start, tmp_path, monkeypatch
):
    """It writes a checkpoint after every step, so that a kill is likely to hit a write."""
    monkeypatch.chdir(tmp_path)
    command = ["search", f"--flagfile={search_run}/settings.flags", "--run_dir=again"]
    moments, messages = random.Random(0), []
    for stage in ("search", "train"):
        process = start([*command, "--checkpoint_seconds=0"])
        process.wait_until((tmp_path / f"again/checkpoints/{stage}.npz").exists)
        time.sleep(moments.uniform(0, 0.2))
        process.kill()
        messages += process.ended(-signal.SIGKILL)[1].splitlines()
    done = subprocess.run(
        [sys.executable, "-m", "casmas_tf", *command], capture_output=True, text=True
    )
    messages += done.stderr.splitlines()
    assert done.returncode == 0 and "damaged" not in "".join(messages), messages
    assert outcome(tmp_path / "again") == outcome(search_run)

    # Results go to stdout. On stderr there is progress, and nothing of TensorFlow's.
    for part in (
        "95% interval",
        "a constant answer",
        "The cell ",
        "too small to rank",
        "again/export/pets/1",
        "again/export/pets-cell/1",
    ):
        assert part in done.stdout
    assert {line.split()[0] for line in messages if line.strip()} == {
        *("Cell", "The", "search", "derive", "shortlist", "Training", "train", "Scoring"),
        "pets:",  # One of its test rows is a training row too.
    }


def test_a_run_broken_off_in_every_stage_ends_as_an_unbroken_one(
    search_run, pets, tmp_path, monkeypatch
):
    stops = [("weights", 4), ("controller", 16), ("derive", 1)]
    stops += [("shortlist", 2), ("weights", 14)]  # Between two cells, and within one.
    stops += [("weights", 50), ("weights", 7)]  # The cell's final training, and the LSTM's.
    steps = []

    def stop(callback, batch, logs=None):
        steps.append((callback.model.phase.name, callback.model.position))
        if stops and steps[-1] == stops[0]:
            stops.pop(0)
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "on_train_batch_end", stop)
    settings = SearchSettings(tasks=pets, run_dir=tmp_path, checkpoint_seconds=0, **WHOLE_SEARCH)
    broken = len(stops)
    for _ in range(broken):
        with pytest.raises(KeyboardInterrupt):
            run_search(settings)
    result = run_search(settings)
    assert outcome(tmp_path) == outcome(search_run)
    # Only the steps that were broken off ran twice. The shortlist has 3 + 2 epochs of 10 batches.
    assert len(steps) == 18 + len(result["search"]["ranking"]) + (5 + 50) + 2 * 50 + broken


def test_the_found_cell_is_trained_from_scratch_as_train_would(search_run, pets, tmp_path):
    cell = search_run / "cells/pets.json"
    run_train(TrainSettings(tasks=pets, run_dir=tmp_path, cell=cell, **SMALL_RUN))
    assert outcome(tmp_path)[1] == outcome(search_run)[1]


def test_another_seed_gives_other_weights(lstm_run, pets, tmp_path):
    run_train(TrainSettings(tasks=pets, run_dir=tmp_path, cell="lstm", seed=1, **SMALL_RUN))
    ours, theirs = outcome(tmp_path)[1], outcome(lstm_run)[1]
    assert len(ours) > 1 and all(ours[name] != theirs[name] for name in ours)
