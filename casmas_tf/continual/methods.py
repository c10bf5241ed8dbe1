"""What each `--method` does in a step: how wide the model is, and which conditions hold."""

from collections.abc import Mapping

import numpy as np

from casmas_tf.cells.axes import Role
from casmas_tf.continual.condition import Condition
from casmas_tf.continual.frozen_blocks import FrozenBlocks
from casmas_tf.continual.penalties import BlockSparsity, L2Pull, OrthogonalChange, SparseChange
from casmas_tf.continual.unit_pruning import UnitPruning
from casmas_tf.models.task import Task
from casmas_tf.settings import MethodSettings


def working_width(used: int, settings: MethodSettings) -> int:
    """Returns the width to search and train at, if other tasks read the first `used` units."""
    if settings.method != "exact":
        return max(used, settings.units)
    if not used:
        return min(settings.units, settings.max_task_units or settings.units)
    return used + (settings.max_task_units or max(settings.units - used, settings.units // 2, 1))


def protections(
    task: Task, entries: Mapping[str, np.ndarray], settings: MethodSettings
) -> list[Condition]:
    """Returns the conditions that apply both in the search and in the final training.

    `entries` marks those of the shared weights that other tasks read, if there are any.
    """
    shared = list(task.shared.variables.values())
    if not entries:
        strength = settings.sparsity_weight * (settings.method == "penalty")
        return [BlockSparsity(shared, strength)] if strength else []
    read = list(entries.values())
    if settings.method == "exact":
        return [FrozenBlocks(zip(shared, read, strict=True))]
    penalties = {
        "penalty": [
            (SparseChange, settings.change_sparsity_weight),
            (OrthogonalChange, settings.orthogonality_weight),
        ],
        "l2": [(L2Pull, settings.l2_weight)],
        "none": [],
    }[settings.method]
    return [kind(shared, strength, covered=read) for kind, strength in penalties if strength]


def pruning(task: Task, used: int, settings: MethodSettings) -> UnitPruning | None:
    """Returns the callback that prunes the task's new units in the final training, if any."""
    if settings.method != "exact" or not settings.unit_cost:
        return None
    consumers = [
        (task.variables[name], axes.index(Role.READS))
        for name, axes in task.axes.items()
        if Role.READS in axes
    ]
    return UnitPruning(consumers, task.shared.units, settings.unit_cost, protected=used)
