"""Reads a table in any supported format, which is detected from the file's content."""

import dataclasses
import io
from collections.abc import Collection, Sequence
from pathlib import Path

from casmas_tf.data.tables.delimited import read_delimited
from casmas_tf.data.tables.json_records import JSON_SUFFIXES, is_json, read_json_table
from casmas_tf.data.tables.parallel import SUFFIX, parallel_files, read_class_folders, read_parallel
from casmas_tf.data.tables.passages import race_files, read_race
from casmas_tf.data.tables.published import read_published
from casmas_tf.data.tables.table import Row, Table
from casmas_tf.data.text_files import (
    ARROW_STARTS,
    WORKBOOK_STARTS,
    exact_text,
    read_bytes,
    with_plain_breaks,
)
from casmas_tf.errors import UserError

SUFFIXES = (
    *(".tsv", ".csv", ".txt", *JSON_SUFFIXES),
    *(".parquet", ".arrow", ".feather", ".xlsx", ".xlsm", ".xls", ".ods", ".label", SUFFIX),
)


def read_table(path: Path, expected: Collection[str], encoding: str = "") -> Table:
    """Reads a table.

    Args:
        expected: Column names that help to find the header row.
        encoding: As in `text_files.decode`.
    """
    if path.is_dir():
        return (read_race if race_files(path) else read_class_folders)(path, encoding)
    if parallel_files(path):
        return read_parallel(path, encoding)
    content = read_bytes(path)
    if content.startswith(WORKBOOK_STARTS):
        from casmas_tf.data.tables.workbooks import read_workbook

        return read_workbook(path, content, expected)
    if content.startswith(ARROW_STARTS):
        from casmas_tf.data.tables.arrow import read_arrow

        return read_arrow(path, content)
    # Each form of a large file is let go once the next is made.
    text = exact_text(content, path, encoding)
    del content
    if not text or text.isspace():
        raise UserError(f"{path} is empty.")
    if is_json(path, text):
        return read_json_table(path, with_plain_breaks(text))
    lines = list(io.StringIO(text, newline=""))
    del text
    if table := read_published(path, lines):
        return table
    table, found = read_delimited(path, lines, expected)
    rows = list(found)
    empty = [row.number for row in rows if not row.values]
    return dataclasses.replace(table, rows=[row for row in rows if row.values], empty_rows=empty)


def read_shards(paths: Sequence[Path], expected: Collection[str], encoding: str = "") -> Table:
    """Reads files with the same columns as one table, and numbers their rows consecutively."""
    first, *others = (read_table(path, expected, encoding) for path in paths)
    for other in others:
        if other.columns != first.columns:
            raise UserError(f"{other.path} has other columns than {first.path}. {other.listing}")
    if not others:
        return first
    values = (row.values for table in (first, *others) for row in table.rows)
    path = first.path.with_name(f"{first.path.name} and {len(others)} more")
    rows = [Row(*row) for row in enumerate(values, start=1)]
    return dataclasses.replace(first, path=path, rows=rows, unit="row", empty_rows=())
