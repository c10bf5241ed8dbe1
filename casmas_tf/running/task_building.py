"""Builds models and tasks of any kind. TensorFlow is imported on demand."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from casmas_tf.backbone.files import find_backbone
from casmas_tf.cells.choice import Cell, member_type, resolve_cell
from casmas_tf.data.dataset import Dataset, Description
from casmas_tf.kinds.abilities import ReadsBackbone, SearchesModels
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.planning.embeddings import has_backbone
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import FitSettings, ModelSettings
from casmas_tf.settings.model import LEARNED
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec

if TYPE_CHECKING:
    from casmas_tf.cells.shared_weights import SharedWeights
    from casmas_tf.models.ensemble import Ensemble
    from casmas_tf.models.task import Task


def new_task(data: Dataset, cell: Cell | int, settings: FitSettings, units: int = 0) -> "Task":
    """Builds a single model with fresh weights, as the flags describe it.

    Args:
        cell: A cell, or for a search the number of nodes of the cells that it tries.
        units: The width of the cell, if it is not `--units`.
    """
    return new_tasks([data], cell, settings, units)[0]


def new_tasks(
    datasets: Sequence[Dataset], cell: Cell | int, settings: FitSettings, units: int = 0
) -> list["Task"]:
    """Builds several tasks on one set of shared weights. See `new_task`."""
    from casmas_tf.models.task import Task

    seed, units, tasks = derive_seed(settings.seed, "weights"), units or settings.units, []
    shared = _shared_weights(cell, units, seed)
    for data in datasets:
        kind = kind_named(data.kind)
        specs = _single(cell, {**kind.model_choices(settings), "units": units})
        description = describe_single(data, settings, cell)
        tasks.append(Task(kind.model_parts(), description, specs, shared, seed, data))
    return tasks


def searchable_task(
    data: Dataset, settings: ModelSettings, fixed: Choices, earlier: Sequence[Description] = ()
) -> "Task":
    """Prepares the data for the members of an ensemble. See `Kind.describe_for_search`."""
    from casmas_tf.models.task import Task

    kind, searcher = kind_named(data.kind), require(data.kind, SearchesModels, "An ensemble")
    # Networks with the choice "embeddings" read all layers of that model, and share nothing.
    is_shared = "embeddings" not in fixed and has_backbone(settings, [data])
    description = _described(data, settings, is_shared, earlier)
    description = searcher.describe_for_search(description, data, settings, fixed, earlier)
    task = Task(kind.model_parts(), description, [searcher.first_member(fixed)], None, 0, data)
    task.preprocessor.load_pretrained()
    return task


def model_of_spec(
    description: Description, spec: ModelSpec, data: Dataset | None = None
) -> "Ensemble":
    """Builds a described model, ready for its trained weights. With `data`, it is a `Task`."""
    from casmas_tf.models.ensemble import Ensemble
    from casmas_tf.models.task import Task

    parts, specs, shared = kind_named(description["kind"]).model_parts(), spec.get("members"), None
    if not specs:
        cell = resolve_cell(spec["cell"])
        specs = _single(cell, spec["choices"])
        shared = _shared_weights(cell, int(spec["choices"]["units"]), 0)
    if data is None:
        return Ensemble(parts, description, specs, shared)
    return Task(parts, description, specs, shared, 0, data)


def load_model(
    memory: StoredModel,
    name: str,
    settings: ModelSettings | None = None,
    data: Dataset | None = None,
    cell: str = "",
) -> "Ensemble":
    """Builds a stored task's model with its trained weights. With `data`, it is a `Task`.

    Args:
        settings: Those of its run. They supply the choices that version 0.1.0 did not store.
        cell: A cell to run in place of the model's own.
    """
    stored = memory.tasks[name]
    spec: ModelSpec = {"cell": cell or stored.cell, "choices": stored.choices}
    if stored.members:
        spec["members"] = list(stored.members)
    elif settings:
        from_flags = kind_named(stored.description["kind"]).model_choices(settings)
        spec["choices"] = {**from_flags, **stored.choices, "units": stored.units}
    model = model_of_spec(stored.description, spec, data)
    memory.restore(model.variables)
    return model


def describe_single(data: Dataset, settings: ModelSettings, cell: Cell | int) -> Description:
    """Describes the model of one member, with a pretrained model only if that member reads it."""
    sort = member_type(cell)
    if not (sort.is_network or sort.reads_backbone):
        settings = dataclasses.replace(settings, embeddings=LEARNED)
    return _described(data, settings, sort.reads_backbone)


def _described(
    data: Dataset, settings: ModelSettings, with_backbone: bool, earlier: Sequence[Description] = ()
) -> Description:
    """Beside a pretrained encoder that is shared, the other members learn their own words."""
    from casmas_tf.backbone.model import describe_backbone

    kind = kind_named(data.kind)
    if not with_backbone:
        return kind.describe(data, settings)
    files = find_backbone(settings.embeddings)
    assert files and isinstance(kind, ReadsBackbone)
    description = kind.describe(data, dataclasses.replace(settings, embeddings=LEARNED))
    before = [one["backbone"] for one in earlier if "backbone" in one]
    description["backbone"] = describe_backbone(files, kind.backbone_texts(data), before)
    return description


def _single(cell: Cell | int, choices: Choices) -> list[MemberSpec]:
    """The flags' `choices` are for networks."""
    choices = choices if member_type(cell).is_network else {}
    return [{"cell": str(cell), "choices": choices, "weight": 1.0}]


def _shared_weights(cell: Cell | int, units: int, seed: int) -> "SharedWeights | None":
    from casmas_tf.cells.shared_weights import SharedWeights

    return SharedWeights(cell, units=units, seed=seed) if member_type(cell).is_network else None
