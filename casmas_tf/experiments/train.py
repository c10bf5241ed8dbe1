"""`casmas train`."""

import dataclasses

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.data.pair_task import PairData
from casmas_tf.experiments.frame import Result, run_in_folder
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import TrainSettings


def run_train(settings: TrainSettings) -> Result:
    """Trains a given cell, scores and exports it. Returns `result.json`."""
    # The run records the cell itself, not the name of a file that may change.
    settings = dataclasses.replace(settings, cell=str(resolve_cell(settings.cell)))
    return run_in_folder("train", settings, _work)


def _work(settings: TrainSettings, data: PairData, folder: RunFolder) -> Result:
    from casmas_tf.experiments import stages

    task = stages.train_cell(data, resolve_cell(settings.cell), settings, folder)
    return {"method": "given_cell", "tasks": {data.source.name: task}}
