"""The numeric and categorical columns that a model reads beside its texts."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from casmas_tf.data.columns import ColumnFinder
from casmas_tf.data.tables import Row, Table
from casmas_tf.errors import UserError

Fields = tuple[str, ...]
"""A row's numbers and then its categories, as text. A missing value is empty."""

_MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_DECORATION = re.compile(r"[$€£¥₹%\s']")
_FORMS = (
    # A pattern, its mark for thousands, and its decimal mark.
    (re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"), "", "."),
    (re.compile(r"[-+]?\d{1,3}((,\d{3})+\.\d*|(,\d{3}){2,})"), ",", "."),
    (re.compile(r"[-+]?\d{1,3}((\.\d{3})+,\d*|(\.\d{3}){2,})"), ".", ","),
    (re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+"), "", ","),
)
_LARGEST = 1e38  # The model reads float32.


class FieldReader(NamedTuple):
    """The positions of the numeric and the categorical columns in a table."""

    table: Table
    numeric: Sequence[int]
    categorical: Sequence[int]

    @classmethod
    def find(cls, table: Table, finder: ColumnFinder) -> "FieldReader":
        return cls(table, *finder.further_inputs(table))

    @property
    def columns(self) -> list[int]:
        return [*self.numeric, *self.categorical]

    def __call__(self, row: Row) -> Fields:
        if not (self.numeric or self.categorical):
            return ()
        categories = (self.table.text(row, at) for at in self.categorical)
        return (*(self._number(row, at) for at in self.numeric), *categories)

    def _number(self, row: Row, column: int) -> str:
        text = self.table.text(row, column)
        if text.lower() in _MISSING or text == self.table.columns[column]:
            return ""
        if math.isnan(number := read_number(text)):
            raise UserError(
                f"{self.table.place(row)}: {self.table.columns[column]!r} must be a number such as "
                f"1234.5, or empty, but is {text[:40]!r}. If the column holds categories, name it "
                "in --categorical_columns."
            )
        return repr(number)


def read_number(text: str) -> float:
    """Reads a number as a spreadsheet shows it. Anything else, or an ambiguous number, is NaN.

    >>> [read_number(one) for one in ("$1,234.50", "1.234,5", "12,5 %", "1,234")]
    [1234.5, 1234.5, 12.5, nan]
    """
    bare = _DECORATION.sub("", text).replace("\u2212", "-")
    for pattern, thousands, decimals in _FORMS:
        if pattern.fullmatch(bare):
            number = float(bare.replace(thousands, "").replace(decimals, "."))
            return number if abs(number) < _LARGEST else math.nan
    return math.nan
