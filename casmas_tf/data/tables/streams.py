"""Reads a table row by row, so that memory does not grow with the size of the file."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from casmas_tf.data.tables.delimited import read_delimited
from casmas_tf.data.tables.json_records import is_json, stream_json_lines
from casmas_tf.data.tables.parallel import parallel_files
from casmas_tf.data.tables.passages import is_nested, unnested
from casmas_tf.data.tables.published import read_published
from casmas_tf.data.tables.reading import read_shards
from casmas_tf.data.tables.table import Row, Table
from casmas_tf.data.text_files import TextLines, is_binary, opened

LARGE_FILE = 1_000_000
"""A file of fewer bytes is read whole."""

_FIRST_ROWS = 1000
_START = 10_000  # Bytes.

_Rows = Callable[[], Iterator[Row]]
_Header = Callable[[], Table]


class Stream(NamedTuple):
    """A table whose rows are read on demand.

    Attributes:
        head: The table with all of its columns, and at least its first rows.
        size: The number of rows.
        rows: Yields every row in order, each time that it is called. An empty row has no values.
    """

    head: Table
    size: int
    rows: Callable[[], Iterator[Row]]


def stream_table(paths: Sequence[Path], expected: Collection[str], encoding: str = "") -> Stream:
    """Does the same as `read_shards`. A single CSV, TSV, JSON Lines or Parquet file is not held.

    Such a file is read through once, so that any fault in it is found before its rows are used.
    """
    if len(paths) == 1 and (parts := _parts(paths[0], expected, encoding)):
        stream = _counted(*parts)
        if not is_nested(stream.head):
            return stream
    rows = (table := unnested(read_shards(paths, expected, encoding))).every_row
    return Stream(table, len(rows), lambda: iter(rows))


def stream_lines(path: Path, column: str, encoding: str = "") -> Stream:
    """Reads a text file as one column without a header, with a row for each line."""
    lines = TextLines(path, encoding)

    def rows() -> Iterator[Row]:
        return (Row(number, [line.rstrip("\r\n")]) for number, line in enumerate(lines, start=1))

    return _counted(rows, lambda: Table(path, [column], []))


def first_rows(path: Path, expected: Collection[str], encoding: str = "") -> Table:
    """Returns the start of a table, to judge it by. Of most large files no more is read."""
    if parts := _parts(path, expected, encoding):
        rows, header = parts
        return _counted(lambda: islice(rows(), _FIRST_ROWS), header).head
    table = read_shards([path], expected, encoding)
    return dataclasses.replace(table, rows=table.rows[:_FIRST_ROWS])


def _parts(path: Path, expected: Collection[str], encoding: str) -> tuple[_Rows, _Header] | None:
    """Returns the arguments of `_counted`, if the file is large and can be read row by row."""
    if not path.is_file() or path.stat().st_size < LARGE_FILE or parallel_files(path):
        return None
    names: dict[str, None] = {}
    with opened(path) as file:
        start = file.read(_START)
    if start.startswith(b"PAR1") and path.suffix.lower() != ".gz":
        from casmas_tf.data.tables.arrow import stream_parquet

        return lambda: stream_parquet(path, names), lambda: Table(path, [*names], [], "row")
    if is_binary(start) or not start.strip():
        return None
    lines = TextLines(path, encoding)
    first = [line.strip() for line in islice(filter(str.strip, lines), 2)]
    if len(first) < 2:
        return None
    if is_json(path, first[0] + first[1]):
        if not all(line.startswith("{") and line.endswith("}") for line in first):
            return None
        return lambda: stream_json_lines(path, lines, names), lambda: Table(path, [*names], [])
    if table := read_published(path, lines):
        return lambda: iter(table.rows), lambda: table
    header, _ = read_delimited(path, lines, expected)
    return lambda: read_delimited(path, lines, expected)[1], lambda: header


def _counted(rows: _Rows, header: _Header) -> Stream:
    """`header` is called last, because any line of JSON can bring a new column."""
    rest = rows()
    first = list(islice(rest, _FIRST_ROWS))
    size = len(first) + sum(1 for _ in rest)
    empty = [row.number for row in first if not row.values]
    head = dataclasses.replace(header(), rows=[r for r in first if r.values], empty_rows=empty)
    return Stream(head, size, rows)
