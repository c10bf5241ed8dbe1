"""`casmas search`."""

from casmas_tf.experiments.frame import Result, load_single, run_in_folder
from casmas_tf.experiments.kinds import Data
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import SearchSettings


def run_search(settings: SearchSettings) -> Result:
    """Searches a cell, trains it from scratch, scores and exports it. Returns `result.json`."""
    settings, data = load_single(settings)
    return run_in_folder("search", settings, [data], lambda folder: _work(settings, data, folder))


def _work(settings: SearchSettings, data: Data, folder: RunFolder) -> Result:
    from casmas_tf.experiments import stages

    cell, search = stages.search_cell(data, settings, folder)
    task = stages.train_cell(data, cell, settings, folder)
    return {"method": "enas", "tasks": {data.source.name: task}, "search": search}
