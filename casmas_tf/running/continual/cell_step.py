"""A step under `--space=cell`: searches a cell on the shared weights, and trains it there."""

from collections.abc import Sequence

import numpy as np

from casmas_tf import allocator
from casmas_tf.cells.spec import CellSpec
from casmas_tf.continual import blocks, methods
from casmas_tf.continual.watching import EarlierScores, ZeroRows
from casmas_tf.data.dataset import Dataset
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.task import Task
from casmas_tf.running import outputs, task_building
from casmas_tf.running.cell_search import search_cell, with_search_seed
from casmas_tf.running.continual.trained import TrainedTask
from casmas_tf.running.stages import Stages
from casmas_tf.runs.records import Step
from casmas_tf.settings import ContinualSettings, FitSettings


def learn_cell(
    data: Dataset,
    cell: CellSpec | None,
    earlier: Sequence[Ensemble],
    settings: ContinualSettings,
    stages: Stages,
) -> TrainedTask:
    """Learns a task after the `earlier` ones. Without a `cell`, one is searched."""
    name = data.source.name
    # A task that is learned again starts from its old weights, which are not protected.
    earlier = sorted(earlier, key=lambda learned: learned.name == name)
    others = [learned for learned in earlier if learned.name != name]
    used = methods.units_in_use(others)
    width = methods.working_width(used, settings)

    def begin(cell: CellSpec | int, seeded: FitSettings) -> Task:
        task = task_building.new_task(data, cell, seeded, width)
        blocks.inherit(task, earlier)
        return task

    search = None
    if cell is None:
        task = begin(settings.nodes, with_search_seed(settings))
        search = search_cell([task], settings, stages, methods.protections(task, others, settings))
        cell = CellSpec.parse(search["cell"])
        del task
        allocator.collect_garbage()
    task = begin(cell, settings)
    pruning = methods.pruning(task, used, settings)
    watched = [learned for learned in others if isinstance(learned, Task)]
    training = stages.train(
        task,
        settings,
        [*methods.protections(task, others, settings), *([pruning] if pruning else [])],
        watchers=[ZeroRows(task), EarlierScores(task, watched)],
        keep_after=pruning.share if pruning else 0.0,
    )
    if settings.calibrate:
        task.calibrate()
    units = pruning.survivors if pruning else np.arange(width)
    record: Step = {
        "task": name,
        "method": settings.method,
        "cell": str(cell),
        "units": len(units),
        "new_units": len(units) - used,
        "offered_units": width - used,
        "search": search,
        "training": training,
        "rescore_cell": settings.rescore_cell,
        "scores": {},
    }
    stored = outputs.stored_task(task, len(units))
    return TrainedTask(stored, blocks.cut_to_units(task, units), record)
