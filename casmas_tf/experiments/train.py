"""`casmas train`."""

import dataclasses

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.experiments.frame import Result, load_single, run_in_folder
from casmas_tf.experiments.kinds import Data
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import TrainSettings


def run_train(settings: TrainSettings) -> Result:
    """Trains a given cell, scores and exports it. Returns `result.json`."""
    # The run records the cell itself, not the name of a file that may change.
    settings = dataclasses.replace(settings, cell=str(resolve_cell(settings.cell)))
    settings, data = load_single(settings)
    return run_in_folder("train", settings, [data], lambda folder: _work(settings, data, folder))


def _work(settings: TrainSettings, data: Data, folder: RunFolder) -> Result:
    from casmas_tf.experiments import stages

    task = stages.train_cell(data, resolve_cell(settings.cell), settings, folder)
    return {"method": "given_cell", "tasks": {data.source.name: task}}
