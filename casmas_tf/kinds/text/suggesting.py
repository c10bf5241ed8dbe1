"""The pile of texts that `casmas suggest` picks from, and a model's guesses about it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from casmas_tf.data.columns import USUAL_TEXTS, required_column
from casmas_tf.data.holdout import content_key
from casmas_tf.data.labels import label_key, unlabelled_keys
from casmas_tf.data.piles import Guesses, Pile, PileRow, require_few_rows
from casmas_tf.data.questions import is_read_by_line
from casmas_tf.data.sources import Source
from casmas_tf.data.suggestions import LABEL
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.text.answering import Answerer, finder_for
from casmas_tf.kinds.text.data.questions import QuestionSheet
from casmas_tf.kinds.text.data.splits import column_finder
from casmas_tf.kinds.text.description import described
from casmas_tf.settings import SuggestSettings, TaskSettings


def read_pile(source: Source, settings: SuggestSettings, model: ExportedModel | None) -> Pile:
    """A column such as `category` may be mere metadata, so the label's is never guessed."""
    paths = next(iter(source.files().values()))
    finder = finder_for(model, source, settings) if model else column_finder(source, settings)
    if not model and is_read_by_line(paths[0], USUAL_TEXTS, settings.encoding):
        finder = dataclasses.replace(finder, form="single")
    sheet = QuestionSheet(paths, finder)
    require_few_rows(paths[0], sheet.size)
    table, label = sheet.head, sheet.head.find([finder.given.label, LABEL, finder.familiar.label])
    if finder.given.label and label is None and not settings.labelled:
        label = required_column(table, finder.given.label, "label")
    kept = [at for at in range(len(table.columns)) if at != label]
    rows = [
        PileRow(
            [table.value(row, at) for at in kept],
            question,
            " ".join(question.texts),
            content_key(*question.texts, *question.fields) if all(question.texts) else "",
            None if label is None else table.value(row, label),
        )
        for row, question in sheet
    ]
    keys = {str(row.label): label_key(str(row.label)) for row in rows if row.label is not None}
    # -1 is a class only beside others that do not count from 0.
    marks = unlabelled_keys({*keys.values()} - {"", "-1"} or {"0"}, TaskSettings.unlabelled)
    rows = [row._replace(label=None) if keys.get(str(row.label)) in marks else row for row in rows]
    columns, text_columns = ([table.columns[at] for at in own] for own in (kept, sheet.layout.read))
    return Pile(columns, text_columns, rows, paths)


def guesses(model: ExportedModel, rows: Sequence[PileRow]) -> Guesses:
    """A classifier doubts a row whose two best classes are close. A regression cannot tell."""
    description = described(model)
    has_classes, doubts, values = bool(description["classes"]), list[float](), []
    answerer = Answerer(model, top_k=2 if has_classes else 1)
    for outputs in answerer.outputs(answerer.counted([row.question for row in rows])):
        values += list(answerer.decisions(outputs))
        if description.get("separator"):
            doubts += (1 - np.abs(2 * outputs - 1).min(axis=1)).tolist()
        elif has_classes:
            doubts += (1 - np.diff(np.sort(outputs)[:, -2:])[:, 0]).tolist()
    return Guesses(doubts if has_classes else None, values)
