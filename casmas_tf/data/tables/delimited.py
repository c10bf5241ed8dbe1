"""Reads TSV and CSV files, and detects their delimiter and quoting."""

import csv
import re
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from casmas_tf.data.tables.headers import columns_without_header, find_header, known_names
from casmas_tf.data.tables.published import read_published
from casmas_tf.data.tables.table import (
    HEADER_WITHIN,
    Row,
    Table,
    header_names,
)
from casmas_tf.data.text_files import plain_name
from casmas_tf.errors import UserError

_DELIMITERS = "\t,;|"
_LONGEST_HEADER = 100_000  # Characters.


def read_delimited(path: Path, lines: list[str], expected: Collection[str]) -> Table:
    """Reads lines as a table. The `expected` column names help to find the header."""
    if table := read_published(path, lines):
        return table
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    start, delimiter, columns = _find_layout(path, lines, expected)
    if not delimiter:
        rows = _single_column(path, lines, start)
    elif delimiter == "\t":
        rows = _split_tabs(path, lines, start)
    else:
        rows = _split_quoted(path, lines, start, delimiter)
    guessed = columns is not None
    if columns is None:
        columns = header_names(rows.pop(0).values)
    filled = [row for row in rows if any(map(str.strip, row.values))]
    # A blank line is a row only in a single column, and only before the last row.
    last = filled[-1].number if filled and not delimiter else 0
    empty = [
        row.number
        for row in (rows if len(filled) < len(rows) else ())
        if not any(map(str.strip, row.values))
        if row.number < last or lines[row.number - 1].strip(" ")
    ]
    table = Table(path, columns, filled, empty_rows=empty, names_are_guessed=guessed)
    width = len(table.columns)
    for row in filled:
        if len(row.values) > width and "".join(row.values[width:]).strip():
            raise UserError(
                f"{table.place(row)} has {len(row.values)} fields, but the header names "
                f"{width}. A text that holds {delimiter!r} must be in double quotes."
            )
    return table


def _find_layout(
    path: Path, lines: list[str], expected: Collection[str]
) -> tuple[int, str, list[str] | None]:
    """Returns the first line's index, the delimiter, and the columns if there is no header.

    The delimiter is "" for a single column.
    """
    filled = list(islice((at for at, line in enumerate(lines) if line.strip()), HEADER_WITHIN))
    sample = [lines[at][:_LONGEST_HEADER] for at in filled]
    fields = {one: [_fields(line, one) for line in sample] for one in _DELIMITERS}
    headers = {one: find_header(rows, expected) for one, rows in fields.items()}

    def merit(delimiter: str) -> tuple[int, ...]:
        rows, at = fields[delimiter], headers[delimiter]
        known = 0 if at is None else known_names(rows[at], expected)
        width = len(header_names(rows[at or 0]))
        regular = 2 * sum(len(row) >= width for row in rows[at or 0 :]) > len(rows) - (at or 0)
        is_table = width > 1 and regular
        # A first line that is nothing but a known name wins over any later line.
        opens = at == 0 and known == width and not _heads_a_table(fields, headers, expected)
        tabbed = is_table and delimiter == "\t"
        return opens, known, is_table, tabbed, -(at or 0), width, len(rows[at or 0])

    delimiter = max(_DELIMITERS, key=merit)
    rows, at = fields[delimiter], headers[delimiter]
    if at is not None:
        return filled[at], delimiter if len(rows[at]) > 1 else "", None
    in_prose = delimiter != "\t" and plain_name(path).suffix.lower() != ".csv"
    if (in_prose and len(set(map(len, rows))) > 1) or not merit(delimiter)[2]:
        return filled[0], "", ["1"]
    return filled[0], delimiter, columns_without_header(rows)


def _heads_a_table(
    fields: dict[str, list[list[str]]], headers: dict[str, int | None], expected: Collection[str]
) -> bool:
    """Returns whether, under some delimiter, a later line is the header of several columns."""
    return any(at and known_names(fields[one][at], expected) for one, at in headers.items())


def _fields(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _single_column(path: Path, lines: list[str], start: int) -> list[Row]:
    """Reads one column. A spreadsheet quotes lines with a comma, but a typed list does not."""
    try:
        return _split_quoted(path, lines, start, "\0")
    except UserError:
        return _split_bare(lines, start, "\0")


def _split_bare(lines: list[str], start: int, delimiter: str = "\t") -> list[Row]:
    numbered = islice(enumerate(lines, start=1), start, None)
    return [Row(number, line.split(delimiter)) for number, line in numbered]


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
            rows.append(Row(number, values))
            number = start + 1 + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a quoted field is not closed properly ({error}). "
            'Inside double quotes, write a double quote as "".'
        ) from None
    return rows
