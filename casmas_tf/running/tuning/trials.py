"""Runs the trials of `casmas tune`, on data that has no test split."""

import dataclasses
import hashlib
import json
import logging
import shutil
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from casmas_tf.cells.choice import Cell, resolve_cell
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.dataset import Dataset
from casmas_tf.errors import Diverged
from casmas_tf.kinds.registry import kind_named, metric_named
from casmas_tf.metrics.metric import mean_metric, mean_over_tasks
from casmas_tf.planning.plan import TunePlan
from casmas_tf.reports.tensorboard import Board
from casmas_tf.running.cell_search import find_cell
from casmas_tf.running.continual.steps import ContinualRun
from casmas_tf.running.final_training import train_model
from casmas_tf.running.stages import Stages
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import Trial
from casmas_tf.runs.stage_records import recalled, remembered
from casmas_tf.settings import TuneSettings, flag_text

Values = dict[str, float]

_log = logging.getLogger(__name__)


class Outcome(TypedDict):
    """A trial's mean validation score, or None if it diverged, and the cells that it searched."""

    score: float | None
    cells: NotRequired[dict[str, str]]


class Trials:
    """Each trial is one training, or in a sequence a whole continual run, on the same cells.

    Attributes:
        cells: Each task's cell. A cell that is not given is searched once, with the given settings.
        metric: The metric of a trial's score.
        records: The trials so far.
    """

    def __init__(self, plan: TunePlan, folder: RunFolder) -> None:
        self._plan = dataclasses.replace(
            plan,
            new_data=[_without_test(data) for data in plan.new_data],
            earlier_data={name: _without_test(old) for name, old in plan.earlier_data.items()},
        )
        self._folder, self._sequence = folder, plan.is_sequence
        self._board = Board(folder.tensorboard / "tune")
        self.records: list[Trial] = []
        tasks = [*plan.earlier_data.values(), *plan.new_data]
        self.metric = mean_metric([kind_named(data.kind).main_metric(data) for data in tasks])
        self.cells: dict[str, Cell] = dict(plan.cells)
        if not plan.is_sequence and not self.cells:
            (data,), stages = self._plan.new_data, Stages(folder.checkpoints(), folder.tensorboard)
            cell = plan.settings.cell or find_cell([data], plan.settings, stages)["cell"]
            self.cells = {data.source.name: resolve_cell(cell)}

    def score(self, values: Values, epochs: int) -> float | None:
        """The mean validation score of all tasks at the end, or None if training diverges."""
        record = remembered(self._path(values, epochs), Outcome, lambda: self._run(values, epochs))
        self.cells = self.cells or {name: resolve_cell(c) for name, c in record["cells"].items()}
        return record["score"]

    def stored(self, values: Values, epochs: int) -> Outcome | None:
        return recalled(self._path(values, epochs), Outcome)

    def add(self, values: Values, epochs: int, score: float | None) -> None:
        """Counts a trial, whether it has run here or on a worker."""
        remembered(self._path(values, epochs), Outcome, lambda: {"score": score})
        self.records.append({"values": values, "epochs": epochs, "score": score})
        outcome = "has diverged" if score is None else f"scores {self.metric.text(score)}"
        _log.info("Trial %d %s: %s.", len(self.records), outcome, _in_words(values, epochs))
        if score is not None:
            self._board.scalars({"tune/validation": score}, len(self.records))
            self._board.flush()

    def _path(self, values: Values, epochs: int) -> Path:
        return self._folder.checkpoints() / f"trial-{_key(values)}-{epochs}.json"

    def _run(self, values: Values, epochs: int) -> Outcome:
        _log.info("Trying %s.", _in_words(values, epochs))
        key = _key(values)
        changes: dict[str, Any] = {**values, "retrain_epochs": epochs}
        settings = dataclasses.replace(self._plan.settings, **changes)
        # A single training that Hyperband promotes goes on from its checkpoint.
        name = f"{key}-{epochs}" if self._sequence else key
        trial = RunFolder(self._folder.trials / name)
        trial.tensorboard = self._folder.tensorboard / f"trial-{len(self.records) + 1}"
        try:
            record = (self._learn_all if self._sequence else self._train)(settings, trial)
        except Diverged:
            if not self.cells:
                raise
            record = {"score": None}
        if self._sequence or epochs == self._plan.settings.retrain_epochs:
            shutil.rmtree(trial.path, ignore_errors=True)
        return record

    def _train(self, settings: TuneSettings, trial: RunFolder) -> Outcome:
        (data,), (cell,) = self._plan.new_data, self.cells.values()
        task, training = train_model(
            data, cell, settings, Stages(trial.checkpoints(), trial.tensorboard)
        )
        history = training["history"][: settings.retrain_epochs]
        key = f"validation_{task.metric.name}"
        scores = [logs[key] for logs in history if key in logs]
        return {"score": task.metric.best(scores) if scores else None}

    def _learn_all(self, settings: TuneSettings, trial: RunFolder) -> Outcome:
        cells = {name: CellSpec.parse(str(cell)) for name, cell in self.cells.items()}
        run = ContinualRun(dataclasses.replace(self._plan, settings=settings, cells=cells), trial)
        run.learn()
        tasks = run.finish(export=False)["tasks"]
        rescored = [task for task in tasks.values() if task["rescored"]]
        scores = [(metric_named(t["metric"]), t["validation"][t["metric"]]) for t in rescored]
        learned = [data.source.name for data in self._plan.new_data]
        return {
            "score": mean_over_tasks(scores),
            "cells": {name: tasks[name]["cell"] for name in learned},
        }


def _without_test(data: Dataset) -> Dataset:
    """Replaces the test split with the validation split, so that no trial can see it."""
    splits = {**data.splits, "test": data.splits["validation"]}
    return dataclasses.replace(data, splits=splits)


def _key(values: Values) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def _in_words(values: Values, epochs: int) -> str:
    return f"{' '.join(flag_text(name, value) for name, value in values.items())}, {epochs} epochs"
