"""The columns that `casmas suggest` adds to a sheet, and what they mean when it is read back."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from casmas_tf.data.tables import Row, Table
from casmas_tf.data.tables.writing import as_text

LABEL, REASON, STANDS_FOR, GUESS = "label", "suggested_as", "stands_for", "guess"
RANDOM, TYPICAL, UNCERTAIN = "random", "typical", "uncertain"
GUESS_COLUMNS = (GUESS, "guess_confidence", "guess_2", "guess_2_confidence")


def added_columns(table: Table) -> list[int]:
    """Returns the columns that `suggest` has added beside the label, if it wrote the table."""
    names = (REASON, STANDS_FOR, *GUESS_COLUMNS) if table.all_named(REASON) else ()
    return [column for name in names for column in table.all_named(name)]


def with_original_texts(table: Table) -> Table:
    """Takes off the apostrophe that keeps a text such as "@anna" from being a formula in CSV."""
    if not table.delimiter or not table.all_named(REASON):
        return table

    def original(value: Any) -> Any:
        return value[1:] if value and as_text(value[1:]) == value else value

    rows = [Row(row.number, list(map(original, row.values))) for row in table.rows]
    return dataclasses.replace(table, rows=rows)


def split_notes(test_reasons: Sequence[str], train_reasons: Sequence[str]) -> list[str]:
    """Says how the rows of a suggested sheet were held out, given each one's `REASON`."""
    if {TYPICAL, UNCERTAIN} & {*test_reasons}:
        return [
            "The test rows were suggested, and are no random sample, so the score may be far from "
            f"that on new rows. Label the rows whose {REASON} is {RANDOM}."
        ]
    if {TYPICAL, UNCERTAIN} & {*train_reasons} and (count := test_reasons.count(RANDOM)):
        return [
            f"Suggested rows are no random sample, so none of them is scored. The test split has "
            f"the {count:,} rows that were drawn at random."
        ]
    return []
