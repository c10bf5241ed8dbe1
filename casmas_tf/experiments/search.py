"""`casmas search`."""

from casmas_tf.data.pair_task import PairData
from casmas_tf.experiments.frame import Result, run_in_folder
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import SearchSettings


def run_search(settings: SearchSettings) -> Result:
    """Searches a cell, trains it from scratch, scores and exports it. Returns `result.json`."""
    return run_in_folder("search", settings, _work)


def _work(settings: SearchSettings, data: PairData, folder: RunFolder) -> Result:
    from casmas_tf.experiments import stages

    cell, search = stages.search_cell(data, settings, folder)
    task = stages.train_cell(data, cell, settings, folder)
    return {"method": "enas", "tasks": {data.source.name: task}, "search": search}
