"""What a trained task leaves behind: scores, its cell, its weights and its exports."""

import functools
import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import tensorflow as tf

from casmas_tf import __version__
from casmas_tf.backbone.files import HUB
from casmas_tf.cells.choice import has_encoder
from casmas_tf.cells.spec import cell_to_json
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.learned import hash_rows
from casmas_tf.errors import Diverged, UserError
from casmas_tf.export import saved_models
from casmas_tf.export.cards import CELL
from casmas_tf.export.cell_export import cell_servable
from casmas_tf.export.samples import sample_inputs
from casmas_tf.export.saved_models import Servable
from casmas_tf.export.timing import latency_of
from casmas_tf.files import EXPORT_CARD, copy_folder, read_json, read_record, write_json, write_text
from casmas_tf.kinds.abilities import ExportsCell, Reviews, TakesAdditions
from casmas_tf.kinds.records import ExampleResults
from casmas_tf.kinds.registry import kind_named
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.task import Task
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import Outputs, Scored, Timings
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.settings import FitSettings
from casmas_tf.training.callbacks import LOWER_RATE

_log = logging.getLogger(__name__)


def write_outputs(
    task: Task, folder: RunFolder, memory: Path, settings: FitSettings
) -> tuple[Scored, Outputs]:
    """Scores and exports a trained task, and stores its weights in the file `memory`."""
    _log.info("Scoring the test split and exporting.")
    scores = score(task, folder.examples(task.name))
    write_specs(task, folder)
    store_model(task, memory, settings)
    shown, servable = for_the_report(task, folder.examples(task.name)), task.servable()
    exported = export(task, folder, servable)
    _record_latency(task, folder, servable)
    return scores, {**shown, **exported}


def _record_latency(task: Task, folder: RunFolder, servable: Servable) -> None:
    """A lone network trains in another graph than it answers in, so its export is what is timed."""
    if task.is_lone:
        answer = servable.signatures["serving_default"]
        specs = {spec.name: spec for spec in answer.input_signature}
        inputs = sample_inputs(specs, kind_named(task.data.kind).string_samples, rows=1)
        request = map(tf.constant, inputs.values())
        latency = latency_of(functools.partial(answer.get_concrete_function(), *request))
    else:
        latency = task.latency_ms()
    timings: Timings = folder.read_timings() or {"trials": []}
    timings.setdefault("exported", {})[task.name] = float(f"{latency:.3g}")
    write_json(folder.timings, timings)


def store_model(task: Task, path: Path, settings: FitSettings) -> None:
    """Writes the file from which `task_building.load_model` builds the model again."""
    weights = {name: variable.numpy() for name, variable in task.variables.items()}
    stored = stored_task(task, task.units, getattr(settings, "keep_rows", 0))
    model = StoredModel().with_task(task.name, stored, weights)
    model.with_sums(task.name, sums_of(task, settings)).save(path)


def sums_of(task: Task, settings: FitSettings) -> Mapping[str, np.ndarray]:
    is_limited = any(getattr(settings, name, 0) for name in ("max_weights", "max_latency_ms"))
    return task.parts.sums_of(task, is_limited)


def kept_rows(data: Dataset, count: int) -> Mapping[str, Any]:
    """Rows in memory have no test split to keep rows of."""
    kind = kind_named(data.kind)
    can_keep = count and isinstance(kind, TakesAdditions) and not data.source.given
    return cast(TakesAdditions, kind).rows_to_keep(data, count) if can_keep else {}


def stored_task(task: Task, units: int, keep_rows: int = 0) -> StoredTask:
    """Returns what a run keeps of a task that reads the first `units` units of the cell."""
    spec, data = task.spec, task.data
    return StoredTask(
        spec["cell"],
        units,
        str(data.source),
        task.description,
        {**spec["choices"], "units": units},
        spec.get("members", []),
        kept_rows=kept_rows(data, 0 if task.is_lone else keep_rows),
        learned=[hash_rows(data.learned_keys(), salt=data.fingerprint)],
    )


def write_specs(model: Ensemble, folder: RunFolder) -> None:
    """Writes `cells/TASK.json` and `models/TASK.json`."""
    write_text(folder.cell(model.name), cell_to_json(str(model.cell)))
    write_json(folder.model_spec(model.name), model.spec)


def for_the_report(task: Task, examples: Path) -> Outputs:
    """Returns a few answers, the encoder and the review. `score` has written `examples`."""
    outputs: Outputs = {"samples": samples} if (samples := task.objective.samples(task)) else {}
    if backbone := task.description.get("backbone"):
        name, revision = backbone["name"], ""
        if name.startswith(HUB):
            name, _, revision = name.partition("@")
        outputs["encoder"] = {"name": name, "revision": revision, "sha256": backbone["digest"]}
    if isinstance(kind := kind_named(task.data.kind), Reviews):
        outputs["review"] = dict(kind.review(task, read_record(examples, ExampleResults)))
    return outputs


def score(task: Task, examples: Path) -> Scored:
    """Scores the validation and test splits, and writes each example's result to `examples`."""
    data, kind = task.data, kind_named(task.data.kind)
    validation, test = task.evaluate("validation"), task.evaluate("test")
    if not (validation.is_finite and test.is_finite):
        raise Diverged(f"The model of {task.name} gives numbers that are not finite. {LOWER_RATE}")
    write_json(examples, kind.example_results(data, validation, test), indent=None)
    return {
        "kind": data.kind,
        "validation": validation.scores,
        "synthetic": data.source.synthetic,
        "examples": data.sizes,
        "origins": dict(data.origins),
        "selected_on_test": data.selects_on_test,
        **kind.test_scores(data, test),  # type: ignore[typeddict-item]
        "notes": kind.notes(data, task.description),
    }


def export(
    model: Ensemble,
    folder: RunFolder,
    servable: Servable | None = None,
    earlier: RunFolder | None = None,
) -> Outputs:
    """Exports a model, and also its trained cell if the kind supports that.

    If the `earlier` run has exported the same model, that is copied, which is far quicker.
    """
    places, servable = {"model": folder.model_export(model.name)}, servable or model.servable()
    twin = earlier and earlier.model_export(model.name)
    if twin and _is_export_of(twin, model, servable):
        copy_folder(twin, places["model"])
    else:
        save_model(model, places["model"], servable)
    if isinstance(kind_named(model.description["kind"]), ExportsCell) and has_encoder(model.cell):
        places["cell"] = folder.cell_export(model.name)
        _save(model, _cell_alone(model), places["cell"], {"kind": CELL})
    relative = {part: path.relative_to(folder.path).as_posix() for part, path in places.items()}
    return {"weights": model.weight_count, "exports": relative}


def save_model(model: Ensemble, path: Path, servable: Servable | None = None) -> Servable:
    """Exports the whole model. Its card has the description, to read files as training did."""
    return _save(model, servable or model.servable(), path, card_facts(model))


def card_facts(model: Ensemble) -> dict[str, Any]:
    """Returns the model's description without the fields that are too large for a card."""
    bulky = kind_named(model.description["kind"]).bulky_fields
    return {key: value for key, value in model.description.items() if key not in bulky}


def save_cell_with_front_end(model: Ensemble, path: Path) -> Servable:
    facts = {"kind": CELL, "requires": model.description.get("requires", [])}
    return _save(model, _cell_alone(model).joined(model.network.front_end()), path, facts)


def _cell_alone(model: Ensemble) -> Servable:
    return cell_servable(model.network.encoder.extract())


def _save(model: Ensemble, servable: Servable, path: Path, facts: Mapping[str, Any]) -> Servable:
    description = model.description
    card = {
        "task": model.name,
        "synthetic": description["synthetic"],
        "cell": str(model.cell),
        "units": model.units,
        "digest": _digest(model, servable),
        "spec": model.spec,
    }
    strings = kind_named(description["kind"]).string_samples
    saved_models.save(servable, path, {**card, **facts}, strings)
    return servable


def _is_export_of(path: Path, model: Ensemble, servable: Servable) -> bool:
    try:
        digest = read_json(path / EXPORT_CARD).get("digest")
    except UserError:
        return False
    return digest == _digest(model, servable) and saved_models.is_whole(path)


def _digest(model: Ensemble, servable: Servable) -> str:
    return digest_of(servable, str(model.cell), sorted(servable.signatures), model.description)


def digest_of(servable: Servable, *made_of: object) -> str:
    """Two exports of one model have the same digest, although their files differ."""
    digest = hashlib.sha256(json.dumps([__version__, *made_of], sort_keys=True).encode())
    for variable in servable.weights:
        digest.update(memoryview(variable.value()))  # A copy of a word table would take 400 MB.
    return digest.hexdigest()
