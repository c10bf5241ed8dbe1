"""What a trained task leaves behind: scores, its cell, its weights and its exports."""

import dataclasses
import logging
from typing import Any

import tensorflow as tf

from casmas_tf.cells.choice import Cell
from casmas_tf.cells.spec import cell_to_json
from casmas_tf.data.pair_task import PairData
from casmas_tf.experiments.scores import test_scores
from casmas_tf.export import saved_models
from casmas_tf.export.cell_export import cell_servable
from casmas_tf.files import write_json, write_text
from casmas_tf.runs.checkpoints import save_variables
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import RunSettings
from casmas_tf.tasks.task import Task

_log = logging.getLogger(__name__)


def write_outputs(
    task: Task,
    data: PairData,
    cell: Cell,
    architecture: tf.Tensor | None,
    settings: RunSettings,
    folder: RunFolder,
) -> dict[str, Any]:
    """Scores the test split, now that all choosing is over. Returns the task's result."""
    _log.info("Scoring the test split and exporting.")
    name, description = task.name, {"cell": str(cell), **task.description()}
    validation, test = (task.evaluate(split, architecture) for split in ("validation", "test"))
    examples = {"validation": validation.examples, "test": test.examples}
    write_json(folder.examples(name), {"classes": data.classes, **examples}, indent=None)
    write_text(folder.cell(name), cell_to_json(str(cell)))
    save_variables(
        folder.checkpoint("model"), {"weights": task.variables}, {"tasks": {name: description}}
    )

    card = {
        "task": name,
        "synthetic": data.source.synthetic,
        "cell": str(cell),
        "units": settings.units,
    }
    model = task.servable(architecture)
    saved_models.save(model, folder.model_export(name), {**card, **_pair_card(data, settings)})
    trained_cell = cell_servable(task.encoder.extract(architecture))
    saved_models.save(trained_cell, folder.cell_export(name), {**card, "kind": "cell"})

    exports = {"model": folder.model_export(name), "cell": folder.cell_export(name)}
    return {
        "cell": str(cell),
        "synthetic": data.source.synthetic,
        "examples": {split: len(pairs) for split, pairs in data.splits.items()},
        "origins": dict(data.origins),
        "selected_on_test": data.selects_on_test,
        "validation": validation.scores,
        **test_scores(test, data.majority_class),
        "weights": model.weight_count,
        "exports": {
            kind: path.relative_to(folder.path).as_posix() for kind, path in exports.items()
        },
    }


def _pair_card(data: PairData, settings: RunSettings) -> dict[str, Any]:
    """What `evaluate` and `predict` need, to read files and find the test rows as training did."""
    return {
        "kind": "pairs",
        "classes": data.classes,
        "max_tokens": settings.max_tokens,
        "columns": dataclasses.asdict(data.files["train"].columns),
        "data": data.fingerprint,
        "splitting": {
            name: getattr(settings, name)
            for name in ("holdout_share", "split_seed", "select_on_dev")
        },
    }
