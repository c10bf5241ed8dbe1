"""The rows that `predict` answers."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.data.columns import ColumnFinder, id_columns
from casmas_tf.data.tables import Row, Table
from casmas_tf.kinds.text.data.layouts import find_layout

_log = logging.getLogger(__name__)


class Questions(NamedTuple):
    """Each row's texts, and its ids under their columns' names."""

    texts: list[tuple[str, ...]]
    ids: list[dict[str, Any]]


def read_questions(
    paths: Sequence[Path], finder: ColumnFinder, ids: Sequence[str] = ()
) -> Questions:
    """Reads every row in order, even a row that is empty or too short."""
    table = finder.read(paths)
    layout = find_layout(table, finder)
    rows = sorted([*table.rows, *(Row(n, ()) for n in table.empty_rows)], key=lambda r: r.number)
    table = dataclasses.replace(table, rows=rows)
    texts = list(map(layout.texts, rows))
    if empty := [row for row, own in zip(table.rows, texts, strict=True) if not all(own)]:
        _log.warning("%s: a text is empty (%d rows in all).", table.place(empty[0]), len(empty))
    carried = id_columns(table, ids)
    return Questions(
        texts, [{table.columns[at]: _id(table, row, at) for at in carried} for row in table.rows]
    )


def _id(table: Table, row: Row, column: int) -> Any:
    """Reads an id and keeps its JSON type, so "007" stays a string and 7 stays a number."""
    value = table.value(row, column)
    return value if isinstance(value, int | list | dict) else table.text(row, column)
