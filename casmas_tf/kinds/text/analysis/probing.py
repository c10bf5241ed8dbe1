"""Prepares the data for `casmas probe`, and runs every probe on it."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.labels import label_key
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.records import Estimate, Findings
from casmas_tf.kinds.text import answering
from casmas_tf.kinds.text.analysis.probes import Probes
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.splits import TextData, read_source
from casmas_tf.kinds.text.data.targets import Target, relabel
from casmas_tf.kinds.text.description import (
    TextDescription,
    described,
    has_fields,
    require_plain,
)
from casmas_tf.settings import ProbeSettings, TaskSettings

_TWO_WAY = {"0", "1", "entailment", "not_entailment"}


class TextFindings(Findings, Estimate):
    """The findings, with the model's score on the test `examples` and a `constant` answer's."""

    form: str
    metric: str
    examples: int
    constant: float


def probe(
    model: ExportedModel,
    data: TextData,
    settings: ProbeSettings,
    train_again: Callable[[TextData], Estimate],
) -> TextFindings:
    """Implements `abilities.Probes.probe` for texts."""
    description = described(model)
    require_plain("probe", data.target, has_columns=has_fields(description))
    data = _relabelled(data, description)
    twins = _read_twins(settings.twins, description) if settings.twins else None
    probes = Probes(data, functools.partial(answering.answers, model))
    return {
        "synthetic": data.source.synthetic,
        "form": data.form,
        "metric": data.target.metric,
        "examples": data.sizes["test"],
        **probes.model_score,
        "constant": probes.constant_score,
        "probes": {
            "second_alone": probes.second_alone(train_again)
            if settings.train_second_alone
            else {"skipped": "it was turned off"},
            "cue_words": probes.cue_words(),
            "word_order": probes.word_order(settings.seed),
            "filler": probes.filler(settings.filler),
            "negation": probes.negation(),
            "twins": {**probes.twins(twins), "source": Path(settings.twins).name},
        },
    }


def _relabelled(data: TextData, description: TextDescription) -> TextData:
    """Spells the labels in the same way as the model spells its classes."""
    if data.form != description["form"]:
        raise UserError(f"--tasks: the examples of {data.source.name} are not of the model's kind.")
    target, splits = Target.of(description), {}
    for split, examples in data.splits.items():
        file = data.files.get(split, data.files["train"])
        splits[split] = relabel(dataclasses.replace(file, pairs=examples), target)
    return dataclasses.replace(data, splits=splits, target=target)


def _read_twins(place: str, description: TextDescription) -> list[Example]:
    """Reads the labelled rows of all splits, because twins are often in different splits."""
    finder = ColumnFinder(familiar=Columns.of(description), form=description["form"])
    files = read_source(Source.parse(place, "--twins"), finder, TaskSettings())
    examples = [row._replace(label=label_key(row.label)) for f in files.values() for row in f.pairs]
    labels, classes = {row.label for row in examples}, set(map(label_key, description["classes"]))
    if not labels <= classes and not (labels <= _TWO_WAY and classes & {"entailment", "1"}):
        raise UserError(
            f"--twins: the labels of {place} ({', '.join(sorted(labels)[:20])}) are not the "
            f"model's ({', '.join(description['classes'][:20])}), nor 1 and 0 for entailment and "
            "the rest."
        )
    return examples
