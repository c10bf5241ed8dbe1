"""Rows that may lack a label, as a kind reads them for `casmas suggest`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.errors import UserError

MOST_ROWS = 1_000_000


class PileRow(NamedTuple):
    """One row.

    Attributes:
        values: A value for each of the pile's `columns`.
        question: What a `TrainedModel` is asked.
        text: All that an encoder reads of it.
        content: As in `Dataset.content_of`. It is empty if the row has no text.
        label: As the file has it, or None.
    """

    values: Sequence[Any]
    question: Any
    text: str
    content: str
    label: Any = None


class Pile(NamedTuple):
    """The rows of some files. The `columns` include the `text_columns`, but not the label's."""

    columns: Sequence[str]
    text_columns: Sequence[str]
    rows: Sequence[PileRow]
    paths: Sequence[Path]


class Guesses(NamedTuple):
    """What a model makes of some rows.

    Attributes:
        doubts: How unsure it is of each, from 0 to 1, if it can tell.
        values: For each, the values of the first few of `suggestions.GUESS_COLUMNS`.
    """

    doubts: Sequence[float] | None
    values: Sequence[Sequence[Any]]


def require_few_rows(path: Path, count: int) -> None:
    if count > MOST_ROWS:
        raise UserError(
            f"{path} has {count:,} rows, and the limit is {MOST_ROWS:,}. Give a random sample."
        )
