"""`casmas train`."""

import dataclasses
from typing import Any

from casmas_tf.cells.choice import is_pretrained, resolve_cell
from casmas_tf.errors import UserError
from casmas_tf.pipeline import task_building
from casmas_tf.pipeline.baselines import labelled, with_resolved_baselines
from casmas_tf.pipeline.run_setup import Result, load_single, run_in_folder
from casmas_tf.pipeline.teachers import Teachers, with_resolved_teacher
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import TrainSettings
from casmas_tf.settings.runs import FINE_TUNING
from casmas_tf.settings.tasks import LEARNED
from casmas_tf.zoo.entries import Zoo


def run_train(settings: TrainSettings) -> Result:
    """Trains a given cell, scores and exports it. Returns `result.json`."""
    settings, data = load_single(
        with_resolved_teacher(with_resolved_baselines(_with_cell(settings)))
    )
    task_building.check_cell_supported([data], [settings.cell, *settings.baselines])
    teachers = Teachers.of(settings, [data])

    def work(folder: RunFolder) -> Result:
        from casmas_tf.pipeline.final_training import FinalTrainings
        from casmas_tf.pipeline.stages import Stages

        (taught,) = teachers.teach([data], folder)
        stages = Stages(folder.checkpoints(), folder.tensorboard)
        final = FinalTrainings(taught, settings, folder, stages)
        task = final.run(resolve_cell(settings.cell), labelled(settings.baselines))
        return {"method": "given_cell", "tasks": {data.source.name: task}}

    return run_in_folder("train", settings, [data], work, teachers.inputs)


def _with_cell(settings: TrainSettings) -> TrainSettings:
    """The run records the cell itself, not the name of a file that may change."""
    cell = str(Zoo(settings.zoo).cell(settings.cell))
    if not is_pretrained(cell):
        return dataclasses.replace(settings, cell=cell)
    if settings.baselines or settings.embeddings != LEARNED:
        raise UserError(
            f"{cell} has token vectors and a learning rate of its own. Leave out --embeddings and "
            "--baselines, and compare it with other runs."
        )
    defaults: dict[str, Any] = {k: v for k, v in FINE_TUNING.items() if not settings.was_given(k)}
    return dataclasses.replace(settings, cell=cell, **defaults)
