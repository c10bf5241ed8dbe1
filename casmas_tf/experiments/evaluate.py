"""`casmas evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.pair_task import (
    SPLITS,
    most_frequent_label,
    read_source,
    relabel,
    require_pairs,
    split_pairs,
    warn_of_left_out,
)
from casmas_tf.data.pairs import Pair, PairFile, fingerprint
from casmas_tf.data.sources import Source, distinct_sources
from casmas_tf.experiments.models import ExportedModel, find_model
from casmas_tf.experiments.scores import test_scores
from casmas_tf.files import FORMAT
from casmas_tf.metrics.evaluation import evaluate_labels
from casmas_tf.settings import DataSettings, EvaluateSettings


def run_evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Scores exported models on each task's test split, or on all rows of a file new to it."""
    sources = distinct_sources(settings.tasks)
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
    given = Columns(settings.first_column, settings.second_column, settings.label_column)
    files = read_source(source, ColumnFinder(given, model.columns))
    pairs, origin, majority, selected_on_test = _test_split(source, files, model)

    answers = model.classify([pair.first for pair in pairs], [pair.second for pair in pairs])
    test = evaluate_labels([pair.label for pair in pairs], [answer["label"] for answer in answers])
    return {
        "model": str(model.path),
        "cell": model.card["cell"],
        "synthetic": source.synthetic,
        "examples": {"test": len(pairs)},
        "origins": {"test": origin},
        "selected_on_test": selected_on_test,
        **test_scores(test, majority),
    }


class _TestSplit(NamedTuple):
    pairs: Sequence[Pair]
    origin: str
    majority_class: str
    chose_the_model: bool


def _test_split(source: Source, files: Mapping[str, PairFile], model: ExportedModel) -> _TestSplit:
    if fingerprint(files) == model.card["data"]:
        # The model's own data: its test rows may be a slice of the file that it trained on.
        data = split_pairs(
            source, files, DataSettings(tasks=str(source), **model.card["splitting"])
        )
        return _TestSplit(
            data.splits["test"], data.origins["test"], data.majority_class, data.selects_on_test
        )
    published = [files[split] for split in reversed(SPLITS) if split in files]
    file = next((file for file in published if file.pairs), published[0])
    require_pairs(file)
    warn_of_left_out([file])
    pairs = relabel(file, model.card["classes"])
    return _TestSplit(pairs, Path(file.name).name, most_frequent_label(pairs), False)
