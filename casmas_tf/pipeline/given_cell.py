"""The run that trains a given cell. `casmas train` is one, and so is a teacher's fine-tuning."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from casmas_tf import cluster
from casmas_tf.cells.choice import LINEAR, LINEAR_TOKENS, is_pretrained, resolve_cell, tuned_export
from casmas_tf.data.task_data import TaskData
from casmas_tf.data.task_lists import single_source
from casmas_tf.errors import UserError
from casmas_tf.files import absolute, read_record
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import load_data, require
from casmas_tf.pipeline.baselines import labelled, with_resolved_baselines
from casmas_tf.pipeline.run_setup import run_in_folder
from casmas_tf.pipeline.task_building import check_cell_supported, searchable_task
from casmas_tf.runs.folder import RunFolder, as_begun
from casmas_tf.runs.records import TrainResult
from casmas_tf.settings import TrainSettings
from casmas_tf.settings.model import LEARNED
from casmas_tf.spaces.model_spec import ModelSpec
from casmas_tf.zoo.entries import Zoo

# The defaults for fine-tuning.
_OF_A_TRANSFORMER: dict[str, Any] = {"learning_rate": 5e-5, "retrain_epochs": 4}
_OF_A_LANGUAGE_MODEL: dict[str, Any] = {"learning_rate": 0.005, "batch_size": 16, "max_tokens": 200}


def prepare(settings: TrainSettings) -> tuple[TrainSettings, TaskData]:
    """Reads the task. Returns it with settings that mean the same from any working directory."""
    settings = as_begun(settings)
    resolve = _with_model_spec if settings.model_spec else _with_resolved_cell
    settings = with_resolved_baselines(resolve(settings))
    source = single_source(settings.tasks, settings.task_column, settings.encoding)
    data = load_data(source, settings)
    check_cell_supported([data], [*filter(None, [settings.cell]), *settings.baselines])
    if settings.model_spec:
        kind = require(data.kind, SearchesModels, "An ensemble as --model_spec")
        try:
            kind.check_members(_read_spec(settings)["members"])
        except UserError as error:
            raise UserError(f"{settings.model_spec}: {error}") from None
    return dataclasses.replace(settings, tasks=[str(source)]), data


def train(
    settings: TrainSettings,
    data: TaskData,
    teach: Callable[[TaskData, RunFolder], TaskData] = lambda data, folder: data,
    inputs: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Runs or resumes what `prepare` returned. Returns `result.json`.

    Args:
        teach: Adds a teacher's answers to the data.
        inputs: As in `run_in_folder`.
    """
    members = _read_spec(settings)["members"] if settings.model_spec else []
    if members:
        inputs = {
            **(inputs or {}),
            "model_spec": hashlib.sha256(json.dumps(members).encode()).hexdigest(),
        }

    def work(folder: RunFolder) -> TrainResult:
        from casmas_tf.pipeline.final_training import FinalTrainings
        from casmas_tf.pipeline.model_search.run import EnsembleTrainings
        from casmas_tf.pipeline.stages import Stages

        stages = Stages(folder.checkpoints(), folder.tensorboard)
        taught = teach(data, folder)
        if members:
            base = searchable_task(taught, settings, members[0]["choices"])
            ensemble = EnsembleTrainings(taught, settings, folder, stages, base, members)
            task = cluster.on_chief(ensemble.finish)
        else:
            final = FinalTrainings(taught, settings, folder, stages)
            task = final.run(resolve_cell(settings.cell), labelled(settings.baselines))
        return {"command": "train", "method": "given_cell", "tasks": {data.source.name: task}}

    return run_in_folder("train", settings, [data], work, inputs, of_ensemble=bool(members))


def _read_spec(settings: TrainSettings) -> ModelSpec:
    return read_record(absolute(settings.model_spec), ModelSpec)


def _with_model_spec(settings: TrainSettings) -> TrainSettings:
    """Turns the spec of a single model into flags. An ensemble's spec stays in its file."""
    spec, changes = _read_spec(settings), dict[str, Any]()
    if "members" not in spec:
        choices = spec["choices"].items()
        changes = {name: value for name, value in choices if not settings.was_given(name)}
        if unknown := [name for name in changes if name not in settings.defining_values()]:
            raise UserError(f'{settings.model_spec}: "{unknown[0]}" is not a choice of this model.')
        return _with_resolved_cell(
            dataclasses.replace(settings, **changes, cell=spec["cell"], model_spec="")
        )
    if not any(member["weight"] > 0 for member in spec["members"]):
        raise UserError(f'{settings.model_spec}: no member has a "weight" above 0.')
    embeddings = str(spec["members"][0]["choices"].get("embeddings", LEARNED))
    path = str(absolute(settings.model_spec))
    return dataclasses.replace(settings, model_spec=path, embeddings=embeddings)


def _with_resolved_cell(settings: TrainSettings) -> TrainSettings:
    """Replaces a zoo name or a file with the cell that it holds, which cannot change later."""
    cell = str(Zoo(settings.zoo).cell(settings.cell))
    if cell == LINEAR and not settings.baselines:
        return dataclasses.replace(
            settings, cell=cell, max_tokens=max(settings.max_tokens, LINEAR_TOKENS)
        )
    if not is_pretrained(cell):
        return dataclasses.replace(settings, cell=cell)
    if settings.baselines or settings.embeddings != LEARNED:
        raise UserError(
            f"{cell} has token vectors and a learning rate of its own. Leave out --embeddings and "
            "--baselines, and compare it with other runs."
        )
    usual = _OF_A_LANGUAGE_MODEL if tuned_export(cell) else _OF_A_TRANSFORMER
    defaults = {k: v for k, v in usual.items() if not settings.was_given(k)}
    return dataclasses.replace(settings, cell=cell, **defaults)
