"""`casmas evaluate`."""

import logging
from typing import Any

from casmas_tf.data.sources import Source
from casmas_tf.data.task_lists import distinct_sources
from casmas_tf.errors import UserError
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import FORMAT
from casmas_tf.kinds.abilities import Reviews
from casmas_tf.kinds.registry import kind_named, kind_of, require
from casmas_tf.planning.learned_rows import knowing_its_rows
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.settings import EvaluateSettings

_log = logging.getLogger(__name__)


def run_evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Scores an exported model on its test split, or on those rows of a file that are new to it.

    Returns:
        The scores of each task, under `result["tasks"][NAME]["test"]`.

    Raises:
        UserError: The model or the data cannot be read, or they do not fit each other.
    """
    sources = distinct_sources(
        settings.tasks, task_column=settings.task_column, encoding=settings.encoding
    )
    if settings.output and len(sources) > 1:
        raise UserError(f"--output is for one task, but there are {len(sources)}.")
    models = [find_model(settings, source.name) for source in sources]
    return {
        "format": FORMAT,
        "command": "evaluate",
        "method": "exported_model",
        "tasks": {
            source.name: _evaluate(model, source, settings)
            for source, model in zip(sources, models, strict=True)
        },
    }


def _evaluate(model: ExportedModel, source: Source, settings: EvaluateSettings) -> dict[str, Any]:
    kind = kind_named(model.card["kind"])
    if settings.output:
        require(kind.name, Reviews, "evaluate --output")
    if source.synthetic and kind_of(source, settings) is not kind:
        raise UserError(
            f"{model.path} is for {kind.wording.examples}, and {source.generator} is not."
        )
    scores = kind.trained_model(knowing_its_rows(model)).evaluate(source, settings)
    for note in scores.get("notes", ()):
        _log.warning("%s", note)
    return {
        "kind": kind.name,
        "model": str(model.path),
        "cell": model.card["cell"],
        **({"members": members} if (members := members_of(model.card)) else {}),
        "synthetic": source.synthetic,
        **scores,
    }
