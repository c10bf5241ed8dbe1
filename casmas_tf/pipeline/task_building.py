"""The one place that knows what kinds of task there are. TensorFlow is imported on demand."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.data.sources import SHAPES, Source
from casmas_tf.kinds.captions.data.folders import is_for_captions
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.kind import CaptionKind
from casmas_tf.kinds.kind import Description as Description
from casmas_tf.kinds.kind import Kind
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.kind import TextKind
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import DataSettings, RunSettings, TaskSettings

if TYPE_CHECKING:
    from casmas_tf.cells.shared_weights import SharedWeights
    from casmas_tf.training.task import Task

Data: TypeAlias = TextData | CaptionData
"""A task's examples. Other modules use only `source`, `fingerprint` and `selects_on_test`."""

KINDS: dict[str, Kind[Any]] = {"pairs": TextKind(), "captions": CaptionKind()}
_NOT_ON_CARD = ("words", "feature_mean")


def kind_of(source: Source, settings: TaskSettings, like: Description | None = None) -> Kind[Any]:
    """Sentence pairs stay pairs, whatever videos or arrays lie beside them."""
    if source.path is None or source.entry or not is_for_captions(source.path):
        return KINDS["captions" if source.generator == SHAPES else "pairs"]
    return KINDS["pairs" if TextKind().recognises(source, settings, like) else "captions"]


def load_data(source: Source, settings: DataSettings, like: Description | None = None) -> Data:
    """Reads a task. The columns of the task described by `like` are tried before the usual ones."""
    return kind_of(source, settings, like).load(source, settings, like)


def reload_data(source: Source, description: Description) -> Data:
    """Reads and splits a task as when it was described."""
    kind = KINDS[description["kind"]]
    return kind.load(source, kind.settings_as_described(source, description), description)


def announce(data: Data) -> str:
    """Warns of examples that were left out, and returns the task's size in words."""
    KINDS[data.kind].warn_of_left_out(data)
    sizes = ", ".join(f"{len(examples):,} {split}" for split, examples in data.splits.items())
    return f"{data.source.title}: {sizes}"


def check_cell_supported(tasks: Iterable[Data], cells: Iterable[str]) -> None:
    for data, cell in itertools.product(tasks, map(resolve_cell, cells)):
        KINDS[data.kind].check_cell_supported(cell)


def size(data: Data, split: str) -> int:
    return len(data.splits[split])


def without_test(data: Data) -> Data:
    """Puts the validation split in the place of the test split, which then cannot be seen."""
    splits: Any = {**data.splits, "test": data.splits["validation"]}
    return dataclasses.replace(data, splits=splits)


def new_task(data: Data, cell: int | str, settings: RunSettings, units: int = 0) -> "Task":
    """A task with fresh weights, for cells of so many nodes or for a reference cell."""
    return new_tasks([data], cell, settings, units)[0]


def new_tasks(
    tasks: Sequence[Data], cell: int | str, settings: RunSettings, units: int = 0
) -> list["Task"]:
    """The same for several tasks on one set of shared weights."""
    shared = _shared_weights(cell, settings, units)
    return [_task(KINDS[d.kind].describe(d, settings), d, shared, settings) for d in tasks]


def build_task(
    description: Description,
    data: Data | None,
    cell: int | str,
    settings: RunSettings,
    units: int = 0,
) -> "Task":
    """The described task with fresh weights. Its cell has `units` units, or else the settings'."""
    return _task(description, data, _shared_weights(cell, settings, units), settings)


def _shared_weights(cell: int | str, settings: RunSettings, units: int) -> "SharedWeights":
    from casmas_tf.cells.shared_weights import SharedWeights

    seed = derive_seed(settings.seed, "weights")
    return SharedWeights(cell, units=units or settings.units, seed=seed)


def _task(
    description: Description, data: Data | None, shared: "SharedWeights", settings: RunSettings
) -> "Task":
    task_type = KINDS[description["kind"]].task_type(shared.cell)
    return task_type(
        description, data, shared, settings, seed=derive_seed(settings.seed, "weights")
    )


def card(description: Description) -> dict[str, Any]:
    """What `evaluate` and `predict` need, to read files and find the test rows as training did."""
    return {key: value for key, value in description.items() if key not in _NOT_ON_CARD}


def examples_header(data: Data) -> dict[str, Any]:
    """What it takes to read the per-example results, and to pair them with another run's."""
    return KINDS[data.kind].examples_header(data)


def test_report(data: Data, test: Evaluation) -> dict[str, Any]:
    """The test scores, with where the splits come from and what a trivial answer gets."""
    return {
        "synthetic": data.source.synthetic,
        "examples": {split: len(examples) for split, examples in data.splits.items()},
        "origins": dict(data.origins),
        "selected_on_test": data.selects_on_test,
        **KINDS[data.kind].test_scores(data, test),
    }
