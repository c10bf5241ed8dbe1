"""The input of `predict` for a model that reads one text a row, and its answers beside it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from casmas_tf.data.columns import id_columns, required_column
from casmas_tf.data.tables import SUFFIXES, Row, Table, read_shards
from casmas_tf.data.tables.plain_text import starts_table
from casmas_tf.data.tables.streams import stream_lines
from casmas_tf.data.tables.table import HEADER_WITHIN
from casmas_tf.data.tables.writing import Sheet, beside
from casmas_tf.data.text_files import TextLines, is_binary, opened, plain_name
from casmas_tf.errors import UserError
from casmas_tf.settings import ColumnSettings

_TEXT_COLUMNS = ("text", "sentence", "utterance", "query", "prompt")

Answers = Sequence[Mapping[str, Any]]


class Questions(NamedTuple):
    """An input's rows, and the `column` that the model reads. `every_row` gets an answer.

    Attributes:
        question_in: Returns what the model is given of a row, if that is not the column's text.
    """

    table: Table
    column: int
    question_in: Callable[[Row], Any] | None = None

    @classmethod
    def of(cls, path: Path, name: str, values: Iterable[Any]) -> Self:
        return cls(Table(path, [name], [Row(n, [one]) for n, one in enumerate(values, start=1)]), 0)

    @property
    def asked(self) -> list[Any]:
        return list(map(self.question_in or self.text, self.table.every_row))

    def text(self, row: Row) -> str:
        return self.table.exact_text(row, self.column)

    def with_ids(self, answers: Answers, named: Sequence[str]) -> list[dict[str, Any]]:
        """`named` is the value of `--id_columns`."""
        columns = id_columns(self.table, named)
        names = [self.table.columns[at] for at in columns]
        keys = beside(names, list(answers[0]) if answers else [])
        return [dict(zip(keys, row, strict=True)) for row in self._rows(columns, answers)]

    def sheet(self, answers: Answers, keys: Sequence[str]) -> Sheet:
        """Returns the input's columns and then the answers. An answer may replace what was read."""
        names = self.table.columns
        kept = [at for at, name in enumerate(names) if at != self.column or name not in keys]
        columns = beside([names[at] for at in kept], keys)
        return Sheet(columns, self._rows(kept, answers), len(answers), [self.table.path])

    def _rows(self, columns: Sequence[int], answers: Answers) -> list[list[Any]]:
        return [
            [*(self.table.value(row, at) for at in columns), *answer.values()]
            for row, answer in zip(self.table.every_row, answers, strict=True)
        ]


def read_questions(
    paths: Sequence[Path], settings: ColumnSettings, preferred: Sequence[str] = ()
) -> Questions:
    """Reads a sheet or its shards, or a plain file with a text on each line.

    Args:
        preferred: The names of columns to read in place of the usual text columns.
    """
    if getattr(settings, "submission", ""):
        raise UserError("--submission is only for models of GLUE's and SuperGLUE's tasks.")
    names, encoding = [*preferred, *_TEXT_COLUMNS], settings.encoding
    if not settings.text_column and is_read_by_line(paths[0], ["text", *names], encoding):
        rows = (row for path in paths for row in stream_lines(path, "text", encoding).rows())
        return Questions.of(paths[0], "text", (row.values[0] for row in rows))
    table = read_shards(paths, [settings.text_column] if settings.text_column else names, encoding)
    if settings.text_column:
        return Questions(table, required_column(table, settings.text_column, "text"))
    if (column := table.find(names)) is None:
        wanted = " or ".join(map(repr, ["text", *preferred[:1]]))
        raise UserError(
            f"{table.path} has no column {wanted}. {table.listing} Choose one with --text_column."
        )
    return Questions(table, column)


def is_read_by_line(
    path: Path, names: Sequence[str], encoding: str, layouts: Collection[str] = ()
) -> bool:
    """Returns whether each line of an input is one text, since it is plain text and no table."""
    if not path.is_file() or plain_name(path).suffix.lower() in {*SUFFIXES} - {".txt"}:
        return False
    with opened(path) as file:
        if is_binary(file.read(8)):
            return False
    lines = filter(None, map(str.strip, TextLines(path, encoding)))
    return not starts_table(path, list(islice(lines, HEADER_WITHIN)), names, layouts)
