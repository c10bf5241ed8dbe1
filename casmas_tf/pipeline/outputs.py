"""What a trained task leaves behind: scores, its cell, its weights and its exports."""

import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from casmas_tf import __version__
from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.choice import Cell, is_pretrained
from casmas_tf.cells.spec import cell_to_json
from casmas_tf.export import saved_models
from casmas_tf.export.cell_export import cell_servable
from casmas_tf.export.saved_models import Servable
from casmas_tf.files import write_json, write_text
from casmas_tf.pipeline import task_building
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.training.task import Task

_log = logging.getLogger(__name__)


def architecture_of(cell: Cell) -> tf.Tensor | None:
    return None if isinstance(cell, str) else to_architecture(cell)


def write_outputs(
    task: Task, data: task_building.Data, cell: Cell, folder: RunFolder, memory: Path
) -> dict[str, Any]:
    """Ends a task's training, now that all choosing is over. Returns the task's result."""
    _log.info("Scoring the test split and exporting.")
    scores = score(task, data, cell, folder.examples(task.name))
    write_text(folder.cell(task.name), cell_to_json(str(cell)))
    stored = StoredTask(str(cell), task.shared.units, str(data.source), task.description)
    weights = {name: variable.numpy() for name, variable in task.variables.items()}
    StoredModel().with_task(task.name, stored, weights).save(memory)
    return {"cell": str(cell), **scores, **samples(task, cell), **export(task, cell, folder)}


def samples(task: Task, cell: Cell) -> dict[str, Any]:
    found = task.samples(architecture_of(cell))
    return {"samples": found} if found else {}


def score(task: Task, data: task_building.Data, cell: Cell, examples: Path) -> dict[str, Any]:
    """Scores the validation and test splits, and writes each example's result to `examples`."""
    architecture = architecture_of(cell)
    validation, test = (task.evaluate(split, architecture) for split in ("validation", "test"))
    results = {"validation": validation.examples, "test": test.examples}
    write_json(examples, {**task_building.examples_header(data), **results}, indent=None)
    return {"validation": validation.scores, **task_building.test_report(data, test)}


def export(task: Task, cell: Cell, folder: RunFolder) -> dict[str, Any]:
    """Writes the task's model and its trained cell. Returns the model's size and their places."""
    places = {"model": folder.model_export(task.name)}
    model = save_model(task, cell, places["model"])
    if not is_pretrained(cell):
        places["cell"] = folder.cell_export(task.name)
        _save(task, cell, _cell_alone(task, cell), places["cell"], {"kind": "cell"})
    relative = {kind: path.relative_to(folder.path).as_posix() for kind, path in places.items()}
    return {"weights": model.weight_count, "exports": relative}


def save_model(task: Task, cell: Cell, path: Path) -> Servable:
    model = task.servable(architecture_of(cell))
    return _save(task, cell, model, path, task_building.card(task.description))


def save_cell_with_front_end(task: Task, cell: Cell, path: Path) -> Servable:
    facts = {"kind": "cell", "requires": task.description.get("requires", [])}
    return _save(task, cell, _cell_alone(task, cell).joined(task.front_end()), path, facts)


def _cell_alone(task: Task, cell: Cell) -> Servable:
    return cell_servable(task.encoder.extract(architecture_of(cell)))


def _save(
    task: Task, cell: Cell, servable: Servable, path: Path, facts: Mapping[str, Any]
) -> Servable:
    """Two exports of one model have the same `digest`, although their files differ."""
    made_of = [__version__, str(cell), sorted(servable.signatures), task.description]
    digest = hashlib.sha256(json.dumps(made_of, sort_keys=True).encode())
    for variable in servable.weights:
        digest.update(variable.numpy().tobytes())
    card = {
        "task": task.name,
        "synthetic": task.description["synthetic"],
        "cell": str(cell),
        "units": task.shared.units,
        "digest": digest.hexdigest(),
    }
    saved_models.save(servable, path, {**card, **facts})
    return servable
