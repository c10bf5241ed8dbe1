"""Which columns hold the two texts and the label."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from casmas_tf.data.tables import Table, column_key, read_table
from casmas_tf.errors import UserError, suggestion

USUAL_PAIRS = (
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("first", "second"),
    ("#1 string", "#2 string"),
    ("question", "passage"),
    ("question", "answer"),
)
USUAL_LABELS = (
    "gold_label",
    "label",
    "labels",
    "entailment_judgment",
    "is_duplicate",
    "quality",
    "class",
    "target",
)


@dataclasses.dataclass(frozen=True)
class Columns:
    """Column names. An empty one is not known."""

    first: str = ""
    second: str = ""
    label: str = ""

    def otherwise(self, other: "Columns") -> "Columns":
        return Columns(
            self.first or other.first, self.second or other.second, self.label or other.label
        )


@dataclasses.dataclass(frozen=True)
class ColumnFinder:
    """Finds columns by the names that the user has `given`, or else by their usual names.

    Attributes:
        familiar: The columns that a model was trained on, which are tried before the usual ones.
    """

    given: Columns = Columns()
    familiar: Columns = Columns()

    def read(self, path: Path) -> Table:
        names = [*dataclasses.astuple(self.given), *dataclasses.astuple(self.familiar)]
        names += [*USUAL_LABELS, *(name for pair in USUAL_PAIRS for name in pair)]
        return read_table(path, [name for name in names if name])

    def texts(self, table: Table) -> tuple[int, int]:
        given = [
            _required(table, name, role) if name else None
            for name, role in ((self.given.first, "first"), (self.given.second, "second"))
        ]
        if given[0] is not None and given[0] == given[1]:
            raise UserError(f"--first_column and --second_column both name {self.given.first!r}.")
        for names in ((self.familiar.first, self.familiar.second), *USUAL_PAIRS):
            first, second = (
                _find(table, [name]) if index is None else index
                for name, index in zip(names, given, strict=True)
            )
            if first is not None and second is not None and first != second:
                return first, second
        raise UserError(
            f"{table.path}: cannot tell which columns hold the two texts. {table.listing} "
            "Name them with --first_column and --second_column, or in task.toml."
        )

    def label(self, table: Table, *, required: bool) -> int | None:
        if self.given.label and required:
            return _required(table, self.given.label, "label")
        names = [self.given.label] if self.given.label else [self.familiar.label, *USUAL_LABELS]
        found = _find(table, names)
        if found is None and required:
            raise UserError(
                f"{table.path}: cannot tell which column holds the label. {table.listing} "
                "Name it with --label_column, or in task.toml."
            )
        return found


def _find(table: Table, names: Iterable[str]) -> int | None:
    for name in filter(None, names):
        found = [i for i, has in enumerate(table.columns) if column_key(has) == column_key(name)]
        if len(found) > 1:
            spellings = " and ".join(repr(table.columns[index]) for index in found)
            raise UserError(f"{table.path} has the columns {spellings}. Rename all but one.")
        if found:
            return found[0]
    return None


def _required(table: Table, name: str, role: str) -> int:
    found = _find(table, [name])
    if found is None:
        raise UserError(
            f"{table.path} has no column {name!r} (named by --{role}_column or task.toml). "
            f"{table.listing}{suggestion(name, table.columns)}"
        )
    return found
