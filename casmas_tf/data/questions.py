"""The input of `predict` for a model that reads one text a row, and its answers beside it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from casmas_tf.data.tables import SUFFIXES, Row, Table, read_table
from casmas_tf.data.tables.writing import Sheet, beside
from casmas_tf.data.text_files import plain_name, read_text
from casmas_tf.errors import UserError
from casmas_tf.settings import InputSettings

_TEXT_COLUMNS = ("text", "sentence", "utterance", "query", "prompt")
_ID_COLUMNS = ("id", "index", "idx")

Answers = Sequence[Mapping[str, Any]]


class Questions(NamedTuple):
    """An input's rows, and the `column` that the model reads."""

    table: Table
    column: int

    @classmethod
    def of(cls, path: Path, name: str, values: Iterable[Any]) -> Self:
        return cls(Table(path, [name], [Row(n, [one]) for n, one in enumerate(values, start=1)]), 0)

    def text(self, row: Row) -> str:
        """Unlike `Table.text`, it keeps the spaces at both ends."""
        if isinstance(value := self.table.value(row, self.column), str):
            return value.encode(errors="replace").decode()
        return self.table.text(row, self.column)

    def with_ids(self, answers: Answers, id_columns: Sequence[str]) -> list[dict[str, Any]]:
        table = self.table
        named = id_columns or [name for name in _ID_COLUMNS if table.all_named(name)]
        columns = [_column(table, name, "--id_columns") for name in named]
        keys = beside([table.columns[at] for at in columns], list(answers[0]) if answers else [])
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
            for row, answer in zip(self.table.rows, answers, strict=True)
        ]


def read_questions(path: Path, settings: InputSettings, preferred: Sequence[str] = ()) -> Questions:
    """Reads a sheet, or a plain file with a text on each line.

    Args:
        preferred: The names of columns to read in place of the usual text columns.
    """
    if getattr(settings, "submission", ""):
        raise UserError("--submission is only for models of GLUE's and SuperGLUE's tasks.")
    suffix = plain_name(path).suffix.lower()
    if not settings.text_column and (suffix == ".txt" or suffix not in SUFFIXES):
        lines = read_text(path, settings.encoding).removesuffix("\n").split("\n")
        return Questions.of(path, "text", lines)
    names = [settings.text_column] if settings.text_column else [*preferred, *_TEXT_COLUMNS]
    table = read_table(path, names, settings.encoding)
    if settings.text_column:
        return Questions(table, _column(table, settings.text_column, "--text_column"))
    if (column := table.find(names)) is None:
        wanted = " or ".join(map(repr, ["text", *preferred[:1]]))
        raise UserError(
            f"{path} has no column {wanted}. {table.listing} Choose one with --text_column."
        )
    return Questions(table, column)


def _column(table: Table, name: str, flag: str) -> int:
    if (found := table.find([name])) is not None:
        return found
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    raise UserError(f"{flag}: {table.path} has no column {name!r}. {table.listing}")
