"""`predict` and `evaluate` for an exported tagger."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.data.sources import Source
from casmas_tf.data.tables import SUFFIXES, Row, Table, read_table
from casmas_tf.data.tables.writing import Sheet, beside
from casmas_tf.data.text_files import plain_name, read_text
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.records import Scores, SplitScores
from casmas_tf.kinds.tagging import scoring
from casmas_tf.kinds.tagging.data import formats, splits
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.settings import DataSettings, EvaluateSettings, PredictSettings

_KEYS = ("tokens", "tags", "spans")
_TEXT_COLUMNS = ("text", "sentence", "utterance", "query")
_PADDED_TOKENS = 8192


class Asked(NamedTuple):
    """An input's rows, and the `column` that holds each one's text or list of tokens."""

    table: Table
    column: int


def batches_by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Groups positions so that a padded batch stays small, however long one sentence is.

    >>> list(batches_by_length([3, 9000, 2]))
    [[2, 0], [1]]
    """
    batch = list[int]()
    for place in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * max(lengths[place], 1) > _PADDED_TOKENS:
            yield batch
            batch = []
        batch.append(place)
    if batch:
        yield batch


def answers_to(model: ExportedModel, asked: Sequence[str | Sequence[str]]) -> list[dict[str, Any]]:
    """Tags texts, or lists of tokens. A list's offsets are in its tokens joined by spaces."""
    answers: dict[int, dict[str, Any]] = {}
    for is_text, name in ((True, "serving_default"), (False, "tokenized")):
        rows = [row for row, one in enumerate(asked) if isinstance(one, str) == is_text]
        texts = [one if isinstance(one := asked[row], str) else _with_tabs(one) for row in rows]
        for batch in batches_by_length([len(text) // 4 for text in texts]):
            found = model.loaded.signatures[name](text=[texts[at] for at in batch])
            found = {key: values.numpy() for key, values in found.items()}
            for place, at in enumerate(batch):
                own = {key: values[place] for key, values in found.items()}
                answers[rows[at]] = _answer(
                    texts[at] if is_text else " ".join(asked[rows[at]]), own
                )
    return [answers[row] for row in range(len(asked))]


def predict(model: ExportedModel, settings: PredictSettings) -> list[dict[str, Any]]:
    asked = _read_input(settings)
    table = asked.table
    named = settings.id_columns or [
        name for name in ("id", "index", "idx") if table.all_named(name)
    ]
    columns = [_column(table, name, "--id_columns") for name in named]
    keys = beside([table.columns[column] for column in columns], _KEYS)
    return [
        dict(zip(keys, [*(table.value(row, at) for at in columns), *own.values()], strict=True))
        for row, own in zip(table.rows, _answers(model, asked), strict=True)
    ]


def answer_sheet(model: ExportedModel, settings: PredictSettings) -> Sheet:
    asked = _read_input(settings)
    table = asked.table
    kept = [at for at, name in enumerate(table.columns) if (at, name) != (asked.column, "tokens")]
    rows = [
        [*(table.value(row, at) for at in kept), *answer.values()]
        for row, answer in zip(table.rows, _answers(model, asked), strict=True)
    ]
    return Sheet(beside([table.columns[at] for at in kept], _KEYS), rows, len(rows), [table.path])


def evaluate(
    model: ExportedModel,
    description: TaggingDescription,
    source: Source,
    settings: EvaluateSettings,
    as_trained: DataSettings,
) -> SplitScores:
    """Scores the model's own test split, or else the last of the files that are new to it."""
    has_spans, column = description["has_spans"], settings.label_column or as_trained.label_column
    read = splits.read_files(source, column, settings.encoding or as_trained.encoding)
    if splits.files_fingerprint(read) == description["data"]:
        data = splits.load_tagging(source, as_trained)
        sentences, origin, is_chosen = (
            data.splits["test"],
            data.origins["test"],
            data.selects_on_test,
        )
    else:
        split, is_chosen = list(read)[-1], False
        sentences = splits.with_bio(read[split]) if has_spans else read[split]
        origin = splits.tagging_files(source)[split][0].name
    predicted = [one["tags"] for one in answers_to(model, [one.tokens for one in sentences])]
    test = scoring.evaluation_of(sentences, predicted, has_spans)
    scores: Scores = scoring.tagging_scores(sentences, test, description["tags"][0], has_spans)
    return {
        "examples": {"test": len(sentences)},
        "origins": {"test": origin},
        "selected_on_test": is_chosen,
        **scores,
    }


def _with_tabs(tokens: Sequence[str]) -> str:
    return "\t".join(token.replace("\t", " ") or " " for token in tokens)


def _answer(text: str, found: dict[str, Any]) -> dict[str, Any]:
    count, keys = found["token_counts"], ("labels", "starts", "ends", "confidences")
    spans = zip(*(found[f"span_{key}"].tolist() for key in keys), strict=True)
    return {
        "tokens": [token.decode() for token in found["tokens"][:count]],
        "tags": [tag.decode() for tag in found["tags"][:count]],
        "spans": [
            {
                "label": label.decode(),
                "text": text[start:end],
                "start": start,
                "end": end,
                "confidence": round(confidence, 4),
            }
            for label, start, end, confidence in itertools.islice(spans, found["span_counts"])
        ],
    }


def _answers(model: ExportedModel, asked: Asked) -> list[dict[str, Any]]:
    table, column = asked

    def question(row: Row) -> str | list[str]:
        if isinstance(value := table.value(row, column), list):
            return formats.list_in(table, row, column)
        # `Table.text` strips spaces, which would shift the offsets.
        return (
            value.encode(errors="replace").decode()
            if isinstance(value, str)
            else table.text(row, column)
        )

    return answers_to(model, list(map(question, table.rows)))


def _read_input(settings: PredictSettings) -> Asked:
    """A file that is neither in columns nor a table has a text on each line."""
    if settings.submission:
        raise UserError("--submission is for GLUE's tasks, and not for tagging.")
    source = Source.parse(settings.input, "--input")
    path = list(splits.tagging_files(source).values())[-1][0]
    suffix = plain_name(path).suffix.lower()
    if not settings.text_column and suffix not in formats.LIST_SUFFIXES:
        if formats.tag_file(path):
            lines = read_text(path, settings.encoding).rstrip().split("\n")
            return _of_one_column(path, "tokens", map(formats.split_line, lines))
        if formats.has_columns(path):
            sentences = formats.read_columns(path, "", settings.encoding)
            return _of_one_column(path, "tokens", (list(one.tokens) for one in sentences))
        if suffix == ".txt" or suffix not in SUFFIXES:
            lines = read_text(path, settings.encoding).removesuffix("\n").split("\n")
            return _of_one_column(path, "text", lines)
    names = (
        [settings.text_column] if settings.text_column else [*_TEXT_COLUMNS, *formats.TOKEN_KEYS]
    )
    table = read_table(path, names, settings.encoding)
    if settings.text_column:
        return Asked(table, _column(table, settings.text_column, "--text_column"))
    # Tokens win over a text, so that the answer has a tag for each token of the input.
    if (column := table.find([*formats.TOKEN_KEYS, *_TEXT_COLUMNS])) is None:
        raise UserError(
            f"{path} has no column 'text' or 'tokens'. {table.listing} Choose one with "
            "--text_column."
        )
    return Asked(table, column)


def _of_one_column(path: Path, name: str, values: Any) -> Asked:
    return Asked(Table(path, [name], [Row(n, [one]) for n, one in enumerate(values, start=1)]), 0)


def _column(table: Table, name: str, flag: str) -> int:
    if (found := table.find([name])) is not None:
        return found
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    raise UserError(f"{flag}: {table.path} has no column {name!r}. {table.listing}")
