"""A whole run of `casmas tune`, as its chief or as one of its workers."""

import dataclasses
import logging
import os
import shlex
import tempfile
from typing import Any

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.cells.spec import cell_to_json
from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT, write_text
from casmas_tf.kinds.registry import kind_named
from casmas_tf.planning.plan import TunePlan
from casmas_tf.running.run_setup import tensorflow_running
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.identity import differences
from casmas_tf.runs.records import TuneResult
from casmas_tf.settings import ContinualSettings, RunSettings, TuneSettings, flag_text
from casmas_tf.settings.runs import OF_ONE_MACHINE

_NOT_PASSED_ON = (*OF_ONE_MACHINE, "threads", "trials")
_VARIABLES = ("KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID")

_log = logging.getLogger(__name__)


def is_worker() -> bool:
    """Reads keras-tuner's variables as it does."""
    if _VARIABLES[0] not in os.environ:
        return False
    if missing := [name for name in _VARIABLES if not os.environ.get(name)]:
        raise UserError(f"To tune with workers, set {' and '.join(missing)} too.")
    return "chief" not in os.environ["KERASTUNER_TUNER_ID"]


def assist(plan: TunePlan, *, owns_process: bool) -> dict[str, Any]:
    """Runs trials for the chief, which keeps their scores. Nothing is written to `--run_dir`."""
    from casmas_tf.running.tuning.trials import Trials
    from casmas_tf.running.tuning.tuner import new_tuner

    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(scratch)
        running = tensorflow_running(plan, folder, owns_process=owns_process)
        with running, new_tuner(plan.settings, plan.ranges) as tuner:
            _log.info("Waiting for the chief, which runs the first trial itself.")
            brief = tuner.brief()
            if found := differences(brief["identity"], plan.identity):
                raise UserError(f"The chief is tuning another run: {'; '.join(found)}.")
            cells: Any = {name: resolve_cell(cell) for name, cell in brief["cells"].items()}
            trials = Trials(dataclasses.replace(plan, cells=cells), folder)
            return {"format": FORMAT, "command": "tune", "trials_run": tuner.follow(trials)}


def lead(plan: TunePlan, folder: RunFolder) -> TuneResult:
    """Runs the trials, with the help of any workers, and writes `best.flags`."""
    from casmas_tf.running.tuning.trials import Trials
    from casmas_tf.running.tuning.tuner import new_tuner

    settings, ranges, trials = plan.settings, plan.ranges, Trials(plan, folder)
    given, epochs = {name: getattr(settings, name) for name in ranges}, settings.retrain_epochs
    trials.add(given, epochs, trials.score(given, epochs))
    cells = {name: str(cell) for name, cell in trials.cells.items()}
    with new_tuner(settings, ranges) as tuner:
        tuner.lead(trials, {"identity": plan.identity, "cells": cells})
    finished = [record for record in trials.records if record["score"] is not None]
    if not finished:
        raise UserError("Every trial has diverged. Tune a lower --learning_rate in a new run.")
    best = max(finished, key=lambda record: trials.metric.oriented(record["score"]))

    for name, cell in cells.items():
        write_text(folder.cell(name), cell_to_json(cell))
    values: dict[str, Any] = best["values"]
    best_settings = dataclasses.replace(settings, **values, cells=str(folder.path))
    first_cell = next(iter(cells.values()), "")
    command = ["continual"] if plan.is_sequence else ["train", f"--cell={first_cell}"]
    _write_flags(best_settings.as_replay(), list(ranges), command, folder)
    return {
        "command": "tune",
        "method": settings.tuner,
        "tasks": {
            data.source.name: {
                "cell": cells[data.source.name],
                "metric": kind_named(data.kind).main_metric(data).name,
                "synthetic": data.source.synthetic,
                "examples": {split: data.sizes[split] for split in ("train", "validation")},
                "selected_on_test": data.selects_on_test,
            }
            for data in plan.new_data
        },
        "trials": trials.records,
        "best": {"trial": trials.records.index(best) + 1, **best},
        "use": command,
    }


def _write_flags(
    settings: TuneSettings, tuned: list[str], command: list[str], folder: RunFolder
) -> None:
    """A single task's file leaves the cell out, so that `search` can read it too."""
    kind = ContinualSettings if command[0] == "continual" else RunSettings
    left_out = (*tuned, *_NOT_PASSED_ON)
    fixed = [
        name for name in kind.flag_names() if name in settings.flag_names() and name not in left_out
    ]
    lines = [
        f"# format {FORMAT}. Use: casmas {shlex.join(command)} --flagfile=THIS --run_dir=NEW",
        "# Tuned:",
        *(flag_text(name, getattr(settings, name)) for name in tuned),
        "# The same in every trial:",
        *(flag_text(name, getattr(settings, name)) for name in fixed),
    ]
    write_text(folder.best_flags, "\n".join([*lines, ""]))
