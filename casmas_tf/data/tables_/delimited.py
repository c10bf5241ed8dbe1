"""A file as named columns and numbered rows."""

import csv
import dataclasses
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".tsv", ".csv", ".txt", *JSON_SUFFIXES)
_DELIMITERS = "\t,;|"
_HEADER_WITHIN = 30  # Lines.


class Row(NamedTuple):
    number: int
    values: list[Any]


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows may be shorter than `columns`. `unit` says what their numbers count."""

    path: Path
    columns: list[str]
    rows: list[Row]
    unit: str = "line"

    @property
    def listing(self) -> str:
        return f"Its columns are {', '.join(repr(name[:40]) for name in self.columns[:30])}."

    def place(self, row: Row) -> str:
        return f"{self.path}, {self.unit} {row.number}"

    def text(self, row: Row, column: int) -> str:
        value = row.values[column] if column < len(row.values) else None
        if isinstance(value, list | dict):
            raise UserError(
                f"{self.place(row)}: {self.columns[column]!r} must be text, "
                f"but is {json.dumps(value)[:60]}."
            )
        if isinstance(value, str):
            # JSON can spell half of a surrogate pair, which UTF-8 cannot hold.
            return value.encode(errors="replace").decode().strip()
        return "" if value is None else json.dumps(value)


def column_key(name: str) -> str:
    """Names that differ only in case, spaces or punctuation are the same name.

    >>> column_key(" Sentence_A") == column_key("sentence a")
    True
    """
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


def read_table(path: Path, expected: Collection[str]) -> Table:
    """Reads TSV, CSV, JSON or JSON Lines. The `expected` column names help to find the header."""
    text = read_text(path)
    if not text.strip():
        raise UserError(f"{path} is empty.")
    if path.suffix.lower() in JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _read_json(path, text)
    return _read_delimited(path, text.split("\n"), {column_key(name) for name in expected})


def _read_delimited(path: Path, lines: list[str], expected: set[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 2**27))
    start, delimiter = _find_header(lines, expected)
    numbered = list(enumerate(lines, start=1))[start:]
    if delimiter == "\t":
        header, *rows = _split_tabs(path, numbered)
    else:
        header, *rows = _split_quoted(path, numbered, delimiter)
    columns = [name.strip() for name in header.values]
    while columns and not columns[-1]:
        columns.pop()
    table = Table(path, columns, [row for row in rows if "".join(row.values).strip()])
    for row in table.rows:
        if "".join(row.values[len(columns) :]).strip():
            raise UserError(
                f"{table.place(row)} has {len(row.values)} fields, but the header names "
                f"{len(columns)}. A text that holds {delimiter!r} must be in double quotes."
            )
    return table


def _find_header(lines: list[str], expected: set[str]) -> tuple[int, str]:
    """The line and delimiter that give the most expected names, or else the most fields."""

    def merit(candidate: tuple[int, str]) -> tuple[int, bool, int, int]:
        index, delimiter = candidate
        names = [key for name in lines[index].split(delimiter) if (key := column_key(name))]
        return len(expected.intersection(names)), len(names) > 1, -index, len(names)

    indices = [index for index, line in enumerate(lines) if line.strip()][:_HEADER_WITHIN]
    return max(((index, delimiter) for index in indices for delimiter in _DELIMITERS), key=merit)


def _split_tabs(path: Path, lines: list[tuple[int, str]]) -> list[Row]:
    """A spreadsheet quotes its TSV, whereas in GLUE's a double quote is an ordinary character."""
    bare = [Row(number, line.split("\t")) for number, line in lines]
    try:
        quoted = _split_quoted(path, lines, "\t")
    except UserError:
        return bare
    if len({len(row.values) for row in bare if row.values != [""]}) > 1:
        return quoted
    # Both readings are well formed. Whatever quotes its fields leaves no quote in an unquoted one,
    # and does not have the lines of one field each look like a whole row.
    fields = (field for row in bare for field in row.values if '"' in field)
    if len(quoted) != len(bare) or any(not field.lstrip().startswith('"') for field in fields):
        return bare
    return quoted


def _split_quoted(path: Path, lines: list[tuple[int, str]], delimiter: str) -> list[Row]:
    reader = csv.reader(
        # Spaces after a line's closing quote would be an error to the strict reader.
        (re.sub(r'" +$', '"', line) + "\n" for _, line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    rows = []
    first = number = lines[0][0]
    try:
        for values in reader:
            rows.append(Row(number, values))
            number = first + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a quoted field is not closed properly ({error}). "
            'Inside double quotes, write a double quote as "".'
        ) from None
    return rows


def _read_json(path: Path, text: str) -> Table:
    unit = "item" if text.lstrip().startswith("[") else "line"
    positions: dict[str, int] = {}
    rows = []
    for number, record in _json_records(path, text):
        if not isinstance(record, dict):
            raise UserError(
                f"{path}, {unit} {number}: expected an object with a key for each column, "
                f"but found {json.dumps(record)[:60]}."
            )
        for name in record:
            positions.setdefault(name, len(positions))
        rows.append(Row(number, [record.get(name) for name in positions]))
    if not rows:
        raise UserError(f"{path} is empty.")
    for row in rows:
        row.values.extend([None] * (len(positions) - len(row.values)))
    return Table(path, list(positions), rows, unit)


def _json_records(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """The items of one array, or the values that follow one another, each with its number."""
    decoder, space = json.JSONDecoder(parse_constant=lambda _: None), re.compile(r"\S")
    try:
        if text.lstrip().startswith("["):
            yield from enumerate(decoder.decode(text), start=1)
            return
        line, counted, position = 1, 0, 0
        while start := space.search(text, position):
            line, counted = line + text.count("\n", counted, start.start()), start.start()
            record, position = decoder.raw_decode(text, counted)
            yield line, record
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path}: its JSON cannot be read ({error}).") from None
