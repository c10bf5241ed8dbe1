"""The numbers, categories and pictures that a model reads beside its texts."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from casmas_tf.data.columns import ColumnFinder
from casmas_tf.data.numbers import TWO_WAYS, decimal_mark, read_number, readings
from casmas_tf.data.tables import Row, Table
from casmas_tf.errors import UserError
from casmas_tf.pictures.files import Picture, Pictures

Fields = tuple[str, ...]
"""A row's numbers and its categories as text, and then any `Picture`. A missing value is empty."""

_MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")


def picture_in(fields: Fields) -> Picture | None:
    return fields[-1] if fields and isinstance(fields[-1], Picture) else None


class FieldReader(NamedTuple):
    """The positions of the numeric and the categorical columns in a table.

    Attributes:
        marks: The decimal mark of each numeric column.
        reads_percent: Whether 12% is 0.12. Under `--data_version=1` it is 12.
        image: The column that names a row's picture among the `pictures`, if there is one.
    """

    table: Table
    numeric: Sequence[int]
    categorical: Sequence[int]
    marks: Mapping[int, str]
    reads_percent: bool
    image: int | None
    pictures: Pictures | None

    @classmethod
    def find(cls, table: Table, finder: ColumnFinder) -> "FieldReader":
        numeric, categorical = finder.further_inputs(table)
        marks = {column: decimal_mark(table, column) for column in numeric}
        pictures = None if (image := finder.image(table)) is None else Pictures(table.path)
        return cls(table, numeric, categorical, marks, finder.data_version > 1, image, pictures)

    @property
    def columns(self) -> list[int]:
        return [*self.numeric, *self.categorical, *([] if self.image is None else [self.image])]

    def __call__(self, row: Row) -> Fields:
        if not (self.numeric or self.categorical or self.pictures):
            return ()
        categories = (self.table.text(row, at) for at in self.categorical)
        fields = (*(self._number(row, at) for at in self.numeric), *categories)
        if self.pictures is None or self.image is None:
            return fields
        return (
            *fields,
            self.pictures.named(self.table.text(row, self.image), self.table.place(row)),
        )

    def _number(self, row: Row, column: int) -> str:
        text = self.table.text(row, column)
        if text.lower() in _MISSING or text == self.table.columns[column]:
            return ""
        mark = self.marks[column] if isinstance(self.table.value(row, column), str) else "."
        number = read_number(text if self.reads_percent else text.replace("%", ""), mark)
        if not math.isnan(number):
            return repr(number)
        place = f"{self.table.place(row)}: {self.table.columns[column]!r}"
        if readings(text):
            raise UserError(f"{place} is {text!r}, which {TWO_WAYS}")
        raise UserError(
            f"{place} must be a number such as 1234.5, or empty, but is {text[:40]!r}. If the "
            "column holds categories, name it in --categorical_columns."
        )
