"""`casmas probe`."""

import functools
import logging
import os
import tempfile
from typing import Any

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.sources import Source
from casmas_tf.data.task_lists import single_source
from casmas_tf.errors import UserError
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import FORMAT, write_json
from casmas_tf.kinds.abilities import Probes
from casmas_tf.kinds.records import Estimate
from casmas_tf.kinds.registry import kind_named, kind_of, reload_data, require
from casmas_tf.planning.model_lookup import find_model, run_of, stored_task
from casmas_tf.products import rebuilding
from casmas_tf.running.run_setup import write_report
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import ProbeSettings, TaskSettings

_log = logging.getLogger(__name__)


def run_probe(settings: ProbeSettings) -> dict[str, Any]:
    """Tests whether a model relies on shallow cues.

    If the data is that of the model's run, the findings are also added to the run's report.

    Returns:
        The findings of each probe, under `result["tasks"][NAME]["probes"]`.

    Raises:
        UserError: The model or its data is missing, or this kind of model cannot be probed.
    """
    source = single_source(settings.tasks) if settings.tasks else None
    model = find_model(settings, source.name if source else "")
    kind = kind_named(model.card["kind"])
    prober, description = require(kind.name, Probes, "probe"), kind.description_of(model)
    source = source or _own_source(model)
    if kind_of(source, TaskSettings(), description) is not kind:
        raise UserError(f"--tasks: the examples of {source.name} are not of the model's kind.")
    data = reload_data(source, description)
    folder = run_of(model) if data.fingerprint == description["data"] else None
    if folder and not os.access(folder.path, os.W_OK):
        _log.warning("%s is read-only, so its report does not get the findings.", folder.path)
        folder = None

    found = prober.probe(model, data, settings, functools.partial(_train_again, model, folder))
    if folder:
        write_json(folder.probes(model.card["task"]), found)
        write_report(folder, folder.read_result())
    return {
        "format": FORMAT,
        "command": "probe",
        "kind": kind.name,
        "method": "changed_examples",
        "report": folder and str(folder.report),
        "tasks": {source.name: found},
    }


def _own_source(model: ExportedModel) -> Source:
    if source := rebuilding.own_source(model):
        return source
    stored = stored_task(model)
    gone = f", which is no longer at {stored.source.partition('=')[2]}" if stored else ""
    raise UserError(f"probe needs the data of {model.card['task']}{gone}. Give it as --tasks.")


def _train_again(model: ExportedModel, folder: RunFolder | None, data: Dataset) -> Estimate:
    """Trains the model on changed data. Inside a run folder, this resumes and is kept."""
    from casmas_tf.running.final_training import train_model
    from casmas_tf.running.stages import Stages

    cell, settings = resolve_cell(model.card["cell"]), rebuilding.settings_of(model)

    def train(stages: Stages) -> Estimate:
        task, _ = train_model(data, members_of(model.card) or cell, settings, stages)
        test, metric = task.evaluate("test"), task.metric.name
        return {"score": test.scores[metric], "interval": test.intervals[metric]}

    with tempfile.TemporaryDirectory() as scratch:
        home = folder or RunFolder(scratch)
        stages = Stages(home.checkpoints(), home.tensorboard).within(f"probe-{model.card['task']}")
        with home.lock():
            return stages.once(Estimate, lambda: train(stages), "train")
