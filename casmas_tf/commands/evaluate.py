"""`casmas evaluate`."""

from typing import Any

from casmas_tf.data.sources import Source
from casmas_tf.data.task_lists import distinct_sources
from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT
from casmas_tf.pipeline.model_lookup import ExportedModel, find_model
from casmas_tf.pipeline.task_building import KINDS, kind_of
from casmas_tf.settings import EvaluateSettings


def run_evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Scores exported models on each task's test split, or on all rows of a file new to it."""
    sources = distinct_sources(settings.tasks, task_column=settings.task_column)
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
    kind = KINDS[model.card["kind"]]
    if source.synthetic and kind_of(source, settings) is not kind:
        raise UserError(f"{model.path} is for {model.card['kind']}, and {source.generator} is not.")
    return {
        "model": str(model.path),
        "cell": model.card["cell"],
        "synthetic": source.synthetic,
        **kind.evaluate(model, source, settings),
    }
