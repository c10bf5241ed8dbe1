"""Named columns and numbered rows."""

import dataclasses
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.data.text_files import with_plain_breaks
from casmas_tf.errors import UserError

MAX_FIELD = 1_000_000  # Characters.
MAX_COLUMNS = 2_000
HEADER_WITHIN = 30  # Rows that are not empty.


_CELL_REFERENCE = re.compile(r"\b[A-Z]{1,3}\$?[0-9]")


class Formula(str):
    """The text of a workbook's formula whose result the file does not hold."""


class Row(NamedTuple):
    number: int
    values: Sequence[Any]


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's columns and rows.

    Attributes:
        columns: The names in the header. Without a header they are "1", "2" and so on.
        rows: The rows that hold anything. A row may be shorter than `columns`.
        unit: What the row numbers count.
        empty_rows: The numbers of the rows whose fields are all empty.
        names_are_guessed: Whether `columns` come neither from a header nor from a known layout.
        layout: The name of that layout, such as "fastText".
        is_sheet: Whether the line breaks inside a field depend on the program that saved it.
        delimiter: What separates the fields of a text file.
        in_memory: Whether a program has given the rows, so that every value means what it says.
        weights: How much each of those rows counts.
    """

    path: Path
    columns: list[str]
    rows: list[Row]
    unit: str = "line"
    empty_rows: Sequence[int] = ()
    names_are_guessed: bool = False
    layout: str = ""
    is_sheet: bool = False
    delimiter: str = ""
    in_memory: bool = False
    weights: Sequence[float] = ()

    def __post_init__(self) -> None:
        require_few_columns(self.path, len(self.columns))

    @property
    def listing(self) -> str:
        if self.columns == numbered_columns(len(self.columns)) and self.rows:
            fields = (f"{n} = {str(one)[:30]!r}" for n, one in enumerate(self.rows[0].values, 1))
            return f"It has no header, and its first row is {', '.join(list(fields)[:30])}."
        return f"Its columns are {', '.join(repr(name[:40]) for name in self.columns[:30])}."

    @property
    def every_row(self) -> list[Row]:
        """The `rows` with the empty ones in their places, for answers that line up with a file."""
        empty = (Row(number, ()) for number in self.empty_rows)
        return sorted([*self.rows, *empty], key=lambda row: row.number)

    @property
    def weighted_rows(self) -> Iterable[tuple[Row, float]]:
        return zip(self.rows, self.weights or [1.0] * len(self.rows), strict=True)

    def place(self, row: Row) -> str:
        return f"{self.path}, {self.unit} {row.number}"

    def all_named(self, name: str) -> list[int]:
        return [at for at, own in enumerate(self.columns) if column_key(own) == column_key(name)]

    def find(self, names: Iterable[str]) -> int | None:
        """Returns the column with the first of these names that the table has."""
        for found in map(self.all_named, filter(None, names)):
            if len(found) > 1:
                spellings = " and ".join(repr(self.columns[index]) for index in found)
                raise UserError(f"{self.path} has the columns {spellings}. Rename all but one.")
            if found:
                return found[0]
        return None

    def value(self, row: Row, column: int) -> Any:
        return row.values[column] if column < len(row.values) else None

    def text(self, row: Row, column: int) -> str:
        """Returns a field without the spaces around it, and the same from any program's sheet."""
        text = self.exact_text(row, column)
        return (with_plain_breaks(text).replace("\ufeff", "") if self.is_sheet else text).strip()

    def item_text(self, row: Row, column: int, item: Any) -> str:
        """Like `text`, for an `item` of the list or the object that a field holds."""
        return self.text(Row(row.number, [item] * (column + 1)), column)

    def exact_text(self, row: Row, column: int) -> str:
        """Returns a field with all its spaces and line breaks, which offsets count."""
        value = self.value(row, column)
        if isinstance(value, Formula) and _CELL_REFERENCE.search(value):
            raise UserError(
                f"{self.place(row)}: {self.columns[column]!r} is the formula {value[:40]!r}, and "
                "the file does not hold its result. Open the file in a spreadsheet, and save it."
            )
        if isinstance(value, str):
            if len(value) > MAX_FIELD:
                raise UserError(
                    f"{self.place(row)}: {self.columns[column]!r} has {len(value):,} characters, "
                    f"and the limit is {MAX_FIELD:,}."
                )
            # JSON can spell half of a surrogate pair, which UTF-8 cannot hold.
            return value if value.isascii() else value.encode(errors="replace").decode()
        if isinstance(value, list | dict | bytes):
            raise UserError(
                f"{self.place(row)}: {self.columns[column]!r} must be text, "
                f"but is {json.dumps(value, default=str)[:60]}."
            )
        if value is None or value != value:  # pandas writes NaN for an empty field.
            return ""
        return json.dumps(value) if isinstance(value, int | float) else str(value)


def column_key(name: str) -> str:
    """Normalises a column name, so that case, spaces and punctuation do not matter.

    >>> column_key(" Sentence_A") == column_key("sentence a")
    True
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold()) or name.strip()


def numbered_columns(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def header_names(fields: Iterable[str]) -> list[str]:
    names = [name.strip() for name in fields]
    while names and not names[-1]:
        names.pop()
    return names


def require_few_columns(path: Path, count: int) -> None:
    if count > MAX_COLUMNS:
        raise UserError(f"{path} has over {MAX_COLUMNS:,} columns, which is the limit.")
