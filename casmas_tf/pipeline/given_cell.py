"""The run that trains a given cell. `casmas train` is one, and so is a teacher's fine-tuning."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from casmas_tf.cells.choice import is_pretrained, resolve_cell
from casmas_tf.data.task_data import TaskData
from casmas_tf.data.task_lists import single_source
from casmas_tf.errors import UserError
from casmas_tf.kinds.registry import load_data
from casmas_tf.pipeline.baselines import labelled, with_resolved_baselines
from casmas_tf.pipeline.run_setup import run_in_folder
from casmas_tf.pipeline.task_building import check_cell_supported
from casmas_tf.runs.folder import RunFolder, as_begun
from casmas_tf.runs.records import TrainResult
from casmas_tf.settings import TrainSettings
from casmas_tf.settings.model import LEARNED
from casmas_tf.zoo.entries import Zoo

_FINE_TUNING_DEFAULTS: dict[str, Any] = {"learning_rate": 5e-5, "retrain_epochs": 4}


def prepare(settings: TrainSettings) -> tuple[TrainSettings, TaskData]:
    """Reads the task. Returns it with settings that mean the same from any working directory."""
    settings = with_resolved_baselines(_with_resolved_cell(as_begun(settings)))
    source = single_source(settings.tasks, settings.task_column, settings.encoding)
    data = load_data(source, settings)
    check_cell_supported([data], [settings.cell, *settings.baselines])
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

    def work(folder: RunFolder) -> TrainResult:
        from casmas_tf.pipeline.final_training import FinalTrainings
        from casmas_tf.pipeline.stages import Stages

        stages = Stages(folder.checkpoints(), folder.tensorboard)
        final = FinalTrainings(teach(data, folder), settings, folder, stages)
        task = final.run(resolve_cell(settings.cell), labelled(settings.baselines))
        return {"command": "train", "method": "given_cell", "tasks": {data.source.name: task}}

    return run_in_folder("train", settings, [data], work, inputs)


def _with_resolved_cell(settings: TrainSettings) -> TrainSettings:
    """Replaces a zoo name or a file with the cell that it holds, which cannot change later."""
    cell = str(Zoo(settings.zoo).cell(settings.cell))
    if not is_pretrained(cell):
        return dataclasses.replace(settings, cell=cell)
    if settings.baselines or settings.embeddings != LEARNED:
        raise UserError(
            f"{cell} has token vectors and a learning rate of its own. Leave out --embeddings and "
            "--baselines, and compare it with other runs."
        )
    defaults = {k: v for k, v in _FINE_TUNING_DEFAULTS.items() if not settings.was_given(k)}
    return dataclasses.replace(settings, cell=cell, **defaults)
