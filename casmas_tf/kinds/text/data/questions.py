"""The rows that `predict` answers."""

import dataclasses
import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.data.columns import USUAL_TEXTS, ColumnFinder, Columns, id_columns
from casmas_tf.data.questions import is_read_by_line
from casmas_tf.data.tables import Row, Table
from casmas_tf.data.tables.streams import stream_lines
from casmas_tf.kinds.text.data.fields import FieldReader, Fields
from casmas_tf.kinds.text.data.layouts import find_layout

_log = logging.getLogger(__name__)


class Question(NamedTuple):
    """What a model reads of one row."""

    texts: tuple[str, ...]
    fields: Fields = ()


class Questions(NamedTuple):
    """Each row's texts and fields, and its ids under their columns' names."""

    asked: list[Question]
    ids: list[dict[str, Any]]

    @property
    def texts(self) -> list[tuple[str, ...]]:
        return [question.texts for question in self.asked]


class QuestionSheet:
    """Yields every row of a file in order with its question, even a row that is empty or short.

    Args:
        layouts: The published layouts, such as "SST", that the model may have been trained on.

    Raises:
        UserError: On construction, if the file lacks a column that the model needs.
    """

    def __init__(
        self, paths: Sequence[Path], finder: ColumnFinder, layouts: Collection[str] = ()
    ) -> None:
        needs_columns = finder.given.text or finder.numeric or finder.categorical
        needs_columns = needs_columns or finder.familiar.image
        may_be_lines = len(paths) == 1 and finder.form == "single" and not needs_columns
        names = [*finder.familiar.text.split("+"), *USUAL_TEXTS]
        if may_be_lines and is_read_by_line(paths[0], names, finder.encoding, layouts):
            self.head, self.size, self._rows = stream_lines(paths[0], "text", finder.encoding)
            finder = dataclasses.replace(finder, familiar=Columns(text="text"))
        else:
            self.head, self.size, self._rows = finder.stream(paths)
        self.layout = find_layout(self.head, finder)
        self._fields = FieldReader.find(self.head, finder)

    def question(self, row: Row) -> Question:
        return Question(self.layout.texts(row), self._fields(row))

    def __iter__(self) -> Iterator[tuple[Row, Question]]:
        first_empty, empty = "", 0
        for row in self._rows():
            question = self.question(row)
            if not all(question.texts):
                first_empty, empty = first_empty or self.head.place(row), empty + 1
            yield row, question
        if empty:
            _log.warning("%s: a text is empty (%d rows in all).", first_empty, empty)


def read_questions(
    paths: Sequence[Path],
    finder: ColumnFinder,
    ids: Sequence[str] = (),
    layouts: Collection[str] = (),
) -> Questions:
    """Reads all rows of a `QuestionSheet`. `ids` names the columns to carry, if not the usual."""
    sheet, found = QuestionSheet(paths, finder, layouts), Questions([], [])
    table, carried = sheet.head, id_columns(sheet.head, ids)
    for row, question in sheet:
        found.asked.append(question)
        found.ids.append({table.columns[at]: _id(table, row, at) for at in carried})
    return found


def _id(table: Table, row: Row, column: int) -> Any:
    """Reads an id and keeps its JSON type, so "007" stays a string and 7 stays a number."""
    value = table.value(row, column)
    return value if isinstance(value, int | list | dict) else table.text(row, column)
