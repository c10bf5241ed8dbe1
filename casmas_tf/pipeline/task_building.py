"""Builds the `Task` for some data, whatever its kind. TensorFlow is imported on demand."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from casmas_tf.cells.choice import resolve_cell, shape_of
from casmas_tf.data.task_data import Description, TaskData
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.runs.stored_model import StoredTask
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import FitSettings, ModelSettings
from casmas_tf.spaces.model_spec import ModelSpec

if TYPE_CHECKING:
    from casmas_tf.cells.shared_weights import SharedWeights
    from casmas_tf.training.task import Task


def new_task(data: TaskData, cell: int | str, settings: FitSettings, units: int = 0) -> "Task":
    """Builds a task with fresh weights.

    Args:
        cell: The number of nodes of a searched cell, or the name of a reference cell.
        units: The width of the cell, if it is not `--units`.
    """
    return new_tasks([data], cell, settings, units)[0]


def new_tasks(
    tasks: Sequence[TaskData], cell: int | str, settings: FitSettings, units: int = 0
) -> list["Task"]:
    """Builds several tasks on one set of shared weights. See `new_task`."""
    seed, built = derive_seed(settings.seed, "weights"), []
    shared = _shared_weights(cell, units or settings.units, seed)
    for data in tasks:
        kind = kind_named(data.kind)
        choices = {**kind.model_choices(settings), "units": shared.units}
        built.append(kind.build_task(kind.describe(data, settings), data, shared, choices, seed))
    return built


def task_of_spec(description: Description, spec: ModelSpec, data: TaskData | None = None) -> "Task":
    """Builds a described model, ready to be given its trained weights."""
    if members := spec.get("members"):
        kind = require(description["kind"], SearchesModels, "An ensemble")
        return kind.ensemble_task(description, data, members)
    shared = _shared_weights(shape_of(resolve_cell(spec["cell"])), int(spec["choices"]["units"]), 0)
    return kind_named(description["kind"]).build_task(description, data, shared, spec["choices"], 0)


def stored_spec(stored: StoredTask, settings: ModelSettings) -> ModelSpec:
    """Returns a stored task's spec. `settings` supply what an earlier release did not store."""
    if stored.members:
        return {"cell": stored.cell, "choices": stored.choices, "members": list(stored.members)}
    from_flags = kind_named(stored.description["kind"]).model_choices(settings)
    return {"cell": stored.cell, "choices": {**from_flags, **stored.choices, "units": stored.units}}


def _shared_weights(cell: int | str, units: int, seed: int) -> "SharedWeights":
    from casmas_tf.cells.shared_weights import SharedWeights

    return SharedWeights(cell, units=units, seed=seed)
