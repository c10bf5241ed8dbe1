"""A step under `--space=cell`: searches a cell on the shared weights, and trains it there."""

from collections.abc import Callable, Sequence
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
    """A task with the earlier tasks' weights, of whose units those read the first `used`."""

    task: Task
    used: int
    protections: list[Condition]
    scores: EarlierScores


def learn_cell(
    data: Dataset,
    cell: CellSpec | None,
    recall: Callable[[], Sequence[Ensemble]],
    settings: ContinualSettings,
    stages: Stages,
    known_scores: dict[str, float],
) -> TrainedTask:
    """Learns a task after those that `recall` builds. Without a `cell`, one is searched.

    Each of those holds a copy of the shared weights, so none is kept while a stage trains.
    `known_scores` lasts for the run, and is for `EarlierScores`.
    """
    name = data.source.name

    def begin(cell: CellSpec | int, seeded: FitSettings) -> _Start:
        # A task that is learned again starts from its old weights, which are not protected.
        earlier = sorted(recall(), key=lambda learned: learned.name == name)
        others = [learned for learned in earlier if learned.name != name]
        used = methods.units_in_use(others)
        task = task_building.new_task(data, cell, seeded, methods.working_width(used, settings))
        blocks.inherit(task, earlier)
        watched = [one for one in others if isinstance(one, Task) and isinstance(cell, CellSpec)]
        scores = EarlierScores(task, watched, known_scores if settings.method == "exact" else None)
        return _Start(task, used, methods.protections(task, others, settings), scores)

    search = None
    if cell is None:
        task, _, protections, scores = begin(settings.nodes, with_search_seed(settings))
        allocator.collect_garbage()
        search = search_cell([task], settings, stages, protections)
        cell = CellSpec.parse(search["cell"])
        del task, protections, scores
        allocator.collect_garbage()
    task, used, protections, scores = begin(cell, settings)
    allocator.collect_garbage()
    pruning, width = methods.pruning(task, used, settings), task.shared.units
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
