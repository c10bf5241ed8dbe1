"""The one place that knows what kinds of task there are. TensorFlow is imported on demand."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from casmas_tf.data.columns import Columns
from casmas_tf.data.pair_task import PairData, load_pairs, warn_of_left_out
from casmas_tf.data.pairs import pairs_fingerprint
from casmas_tf.data.sources import Source
from casmas_tf.experiments.scores import test_scores
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import DataSettings, RunSettings

if TYPE_CHECKING:
    from casmas_tf.cells.shared_weights import SharedWeights
    from casmas_tf.tasks.task import Task

Data: TypeAlias = PairData
"""A task's examples. Other modules use only `source`, `fingerprint` and `selects_on_test`."""
Description: TypeAlias = Mapping[str, Any]


def load_data(source: Source, settings: DataSettings, like: Description | None = None) -> Data:
    """Reads a task. The columns of the task described by `like` are tried before the usual ones."""
    return load_pairs(source, settings, Columns(**like["columns"]) if like else None)


def reload_data(source: Source, description: Description) -> Data:
    """Reads and splits a task as when it was described."""
    settings = DataSettings(tasks=str(source), **description["splitting"])
    return load_data(source, settings, description)


def announce(data: Data) -> str:
    """Warns of rows that were left out, and returns the task's size in words."""
    warn_of_left_out(data.files.values())
    sizes = ", ".join(f"{len(pairs):,} {split}" for split, pairs in data.splits.items())
    return f"{data.source.title}: {sizes}"


def size(data: Data, split: str) -> int:
    return len(data.splits[split])


def without_test(data: Data) -> Data:
    """Puts the validation split in the place of the test split, which then cannot be seen."""
    return dataclasses.replace(data, splits={**data.splits, "test": data.splits["validation"]})


def new_task(data: Data, cell: int | str, settings: RunSettings, units: int = 0) -> "Task":
    """A task with fresh weights, for cells of so many nodes or for a reference cell."""
    return new_tasks([data], cell, settings, units)[0]


def new_tasks(
    tasks: Sequence[Data], cell: int | str, settings: RunSettings, units: int = 0
) -> list["Task"]:
    """The same for several tasks on one set of shared weights."""
    from casmas_tf.tasks.pairs.task import describe_pairs

    shared = _shared_weights(cell, settings, units)
    return [_task(describe_pairs(data, settings), data, shared, settings) for data in tasks]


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
    from casmas_tf.tasks.pairs.task import PairTask

    return PairTask(description, data, shared, settings, seed=derive_seed(settings.seed, "weights"))


def card(description: Description) -> dict[str, Any]:
    """What `evaluate` and `predict` need, to read files and find the test rows as training did."""
    return {key: value for key, value in description.items() if key != "words"}


def examples_header(data: Data) -> dict[str, Any]:
    """What it takes to read the per-example results, and to pair them with another run's."""
    fingerprints = {name: pairs_fingerprint(data.splits[name]) for name in ("validation", "test")}
    return {"classes": data.classes, "fingerprints": fingerprints}


def test_report(data: Data, test: Evaluation) -> dict[str, Any]:
    """The test scores, with where the splits come from and what a trivial answer gets."""
    return {
        "synthetic": data.source.synthetic,
        "examples": {split: len(pairs) for split, pairs in data.splits.items()},
        "origins": dict(data.origins),
        "selected_on_test": data.selects_on_test,
        **test_scores(test, data.majority_class),
    }
