"""The pile of sentences that `casmas suggest` picks from, and the spans for annotation tools."""

from collections.abc import Sequence
from typing import Any

from casmas_tf.data.holdout import content_key
from casmas_tf.data.piles import Guesses, Pile, PileRow, require_few_rows
from casmas_tf.data.sources import Source
from casmas_tf.data.suggestions import GUESS, LABEL, REASON
from casmas_tf.data.tables.nested_fields import unpacked
from casmas_tf.data.tables.writing import Sheet
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.tagging.answering import read_input, tagged
from casmas_tf.kinds.tagging.data import annotations
from casmas_tf.settings import SuggestSettings


def read_pile(source: Source, settings: SuggestSettings, model: ExportedModel | None) -> Pile:
    """The text goes into the column `text`, which both tools read. Tokens are joined by spaces."""
    questions = read_input(
        source, settings, str(model.card.get("text_column", "")) if model else ""
    )
    table, rows = questions.table, list[PileRow]()
    require_few_rows(table.path, len(table.rows))
    label = annotations.span_column(table, settings.label_column)
    replaced = {questions.column, label, *table.all_named("text"), *table.all_named(LABEL)}
    kept = [at for at in range(len(table.columns)) if at not in replaced]
    for row, asked in zip(table.every_row, questions.asked, strict=True):
        text = asked if isinstance(asked, str) else " ".join(asked)
        spans = None if label is None else unpacked(table.value(row, label))
        values = [*(table.value(row, at) for at in kept), text]
        rows.append(PileRow(values, text, text, content_key(text), spans or None))
    return Pile([*(table.columns[at] for at in kept), "text"], ["text"], rows, [table.path])


def guesses(model: ExportedModel, rows: Sequence[PileRow]) -> Guesses:
    """A sentence is as doubtful as its least sure span."""
    answers = [answer["spans"] for answer in tagged(model, [row.question for row in rows])]
    least = [min((span["confidence"] for span in spans), default=1.0) for spans in answers]
    listed = [[[one["start"], one["end"], one["label"]] for one in spans] for spans in answers]
    return Guesses([1 - sure for sure in least], list(zip(listed, least, strict=True)))


def for_annotation_tool(sheet: Sheet, suffix: str) -> Sheet:
    """doccano imports `.jsonl` with the spans as `label`, and Label Studio `.json` with tasks."""
    rows = [dict(zip(sheet.columns, row, strict=True)) for row in sheet.rows]
    if suffix == ".json":
        tasks = [_task(row) for row in rows if row[REASON] and row[LABEL] is None]
        return sheet._replace(columns=["data", "predictions"], rows=tasks, size=len(tasks))
    for row in rows:
        spans = row.get(GUESS) if row[LABEL] is None else row[LABEL]
        # doccano reads the rows with pandas, which turns a missing number into NaN.
        row |= {name: "" for name, value in row.items() if value is None} | {LABEL: spans}
    return sheet._replace(rows=[list(row.values()) for row in rows])


def _task(row: dict[str, Any]) -> list[Any]:
    """The names `label` and `text` are those of Label Studio's template for named entities."""
    results = [
        {
            "from_name": "label",
            "to_name": "text",
            "type": "labels",
            "value": {"start": start, "end": end, "text": row["text"][start:end], "labels": [name]},
        }
        for start, end, name in row.get(GUESS) or ()
    ]
    data = {name: value for name, value in row.items() if name not in (LABEL, GUESS)}
    return [data, [{"model_version": "casmas", "result": results}] if GUESS in row else []]
