"""Reads TSV and CSV files, and detects their delimiter and quoting."""

import csv
import re
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from casmas_tf.data.tables.table import (
    HEADER_WITHIN,
    Row,
    Table,
    column_key,
    header_merit,
    header_names,
)
from casmas_tf.errors import UserError

_DELIMITERS = "\t,;|"
_COLA_ROW = re.compile(r"[\w-]+\t[01]\t[*?]*\t[^\t]+")
_COLA_COLUMNS = ["source", "label", "original judgment", "sentence"]


def read_delimited(path: Path, lines: list[str], expected: Collection[str]) -> Table:
    if all(map(_COLA_ROW.fullmatch, islice(filter(None, lines), HEADER_WITHIN))):
        return Table(
            path, _COLA_COLUMNS, _split_bare(lines, 0)
        )  # It is published without a header.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    start, delimiter = _find_header(lines, expected)
    if not delimiter:
        header, *rows = _single_column(path, lines, start)
    elif delimiter == "\t":
        header, *rows = _split_tabs(path, lines, start)
    else:
        header, *rows = _split_quoted(path, lines, start, delimiter)
    table = Table(path, header_names(header.values), rows)
    width = len(table.columns)
    for row in rows:
        if len(row.values) > width and "".join(row.values[width:]).strip():
            raise UserError(
                f"{table.place(row)} has {len(row.values)} fields, but the header names "
                f"{width}. A text that holds {delimiter!r} must be in double quotes."
            )
    return table


def _find_header(lines: list[str], expected: Collection[str]) -> tuple[int, str]:
    """Returns the header's line index and the delimiter, which is "" for a single column."""
    filled = (index for index, line in enumerate(lines) if line.strip())
    indices = list(islice(filled, HEADER_WITHIN))
    start, delimiter = max(
        ((index, delimiter) for index in indices for delimiter in _DELIMITERS),
        key=lambda one: header_merit(lines[one[0]].split(one[1]), expected, one[0]),
    )
    lone = delimiter not in lines[start] and column_key(lines[start]) in expected
    return start, "" if lone else delimiter


def _single_column(path: Path, lines: list[str], start: int) -> list[Row]:
    """Reads one column. A spreadsheet quotes lines with a comma, but a typed list does not."""
    try:
        return _split_quoted(path, lines, start, "\0")
    except UserError:
        return _split_bare(lines, start, "\0")


def _split_bare(lines: list[str], start: int, delimiter: str = "\t") -> list[Row]:
    numbered = islice(enumerate(lines, start=1), start, None)
    return [Row(number, line.split(delimiter)) for number, line in numbered if line.strip()]


def _split_tabs(path: Path, lines: list[str], start: int) -> list[Row]:
    """Splits TSV lines. Spreadsheets quote fields, but in GLUE a double quote is ordinary text."""
    body = [line for line in islice(lines, start, None) if line.strip()]
    fields = [field for line in body if '"' in line for field in line.split("\t") if '"' in field]
    opened = [field.lstrip().startswith('"') for field in fields]
    even = len({line.count("\t") for line in body}) == 1
    # Whatever quotes its fields leaves no quote in an unquoted one, and does not have the lines
    # of one field each look like a whole row.
    if any(opened) and (all(opened) or not even):
        try:
            quoted = _split_quoted(path, lines, start, "\t")
        except UserError:
            pass
        else:
            if not even or not _joins_lines(quoted):
                return quoted
    return _split_bare(lines, start)


def _joins_lines(rows: Sequence[Row]) -> bool:
    return any("\n" in value for row in rows for value in row.values)


def _split_quoted(path: Path, lines: list[str], start: int, delimiter: str) -> list[Row]:
    reader = csv.reader(
        # Spaces after a line's closing quote would be an error to the strict reader.
        (
            (re.sub(r'" +$', '"', line) if line.endswith(" ") else line) + "\n"
            for line in islice(lines, start, None)
        ),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    rows: list[Row] = []
    number = start + 1
    try:
        for values in reader:
            if any(map(str.strip, values)) or not rows:
                rows.append(Row(number, values))
            number = start + 1 + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a quoted field is not closed properly ({error}). "
            'Inside double quotes, write a double quote as "".'
        ) from None
    return rows
