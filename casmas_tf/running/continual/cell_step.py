"""A step under `--space=cell`: searches a cell on the shared weights, and trains it there."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from casmas_tf import allocator
from casmas_tf.cells.spec import CellSpec
from casmas_tf.continual import blocks, methods
from casmas_tf.continual.condition import Condition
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


class _Start(NamedTuple):
    """A task with the earlier tasks' weights."""

    task: Task
    protections: list[Condition]
    scores: EarlierScores


def learn_cell(
    data: Dataset,
    cell: CellSpec | None,
    widths: Mapping[str, int],
    recall: Callable[[str], Ensemble],
    settings: ContinualSettings,
    stages: Stages,
    before: Step | None,
) -> TrainedTask:
    """Learns a task after some earlier ones. Without a `cell`, one is searched.

    Args:
        widths: The units that each earlier task reads.
        recall: Builds one of them. Each holds a copy of the shared weights, so a frozen one is
            dropped before the next is built.
        before: The latest step.
    """
    name = data.source.name
    others = [other for other in widths if other != name]
    used = max(map(widths.__getitem__, others), default=0)
    width = methods.working_width(used, settings)
    history = before["training"]["history"] if before and before["method"] == "exact" else []
    known = history[-1] if history else {}

    def begin(cell: CellSpec | int, seeded: FitSettings) -> _Start:
        task, read = task_building.new_task(data, cell, seeded, width), dict[str, np.ndarray]()
        scores = EarlierScores(task, known if settings.method == "exact" else None)
        for other in map(recall, others):
            blocks.inherit(task, other)
            read = {
                n: read.get(n, own) | own for n, own in blocks.entries_read(task, [other]).items()
            }
            if isinstance(other, Task) and isinstance(cell, CellSpec):
                scores.watch(other)
            del other
            allocator.collect_garbage()
        if name in widths:  # It starts from its old weights, which are not protected.
            blocks.inherit(task, recall(name))
        return _Start(task, methods.protections(task, read, settings), scores)

    search = None
    if cell is None:
        task, protections, scores = begin(settings.nodes, with_search_seed(settings))
        search = search_cell([task], settings, stages, protections)
        cell = CellSpec.parse(search["cell"])
        del task, protections, scores
        allocator.collect_garbage()
    task, protections, scores = begin(cell, settings)
    pruning = methods.pruning(task, used, settings)
    training = stages.train(
        task,
        settings,
        [*protections, *([pruning] if pruning else [])],
        watchers=[ZeroRows(task), scores],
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
