"""The sheet that `suggest` writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from casmas_tf.data.piles import Pile, PileRow
from casmas_tf.data.suggestions import GUESS, GUESS_COLUMNS, LABEL, REASON, STANDS_FOR
from casmas_tf.data.tables import column_key, read_table
from casmas_tf.data.tables.writing import Sheet, beside
from casmas_tf.errors import UserError
from casmas_tf.suggesting.picking import Pick
from casmas_tf.terminal import in_words

_OURS = (LABEL, REASON, STANDS_FOR, *GUESS_COLUMNS)


def sheet_of(
    pile: Pile,
    picked: Sequence[tuple[PileRow, Pick, Sequence[Any]]],
    earlier: Sequence[Pile],
) -> Sheet:
    """Has the picked rows with any guesses, and then the labelled rows of `earlier` sheets."""
    added = _OURS[: 3 + max((len(guess) for *_, guess in picked), default=0)]
    # A pile may itself be a suggested sheet, whose columns are then replaced.
    is_ours = REASON in pile.columns
    own = [name for name in pile.columns if not (is_ours and name in _OURS)]
    names = beside(own, _OURS)[: len(own)]
    rows = [
        [
            *(value for n, value in zip(pile.columns, row.values, strict=True) if n in own),
            *(None, pick.reason, pick.stands_for, *guess),
        ]
        for row, pick, guess in picked
    ]
    columns = [*names, *added]
    for sheet in earlier:
        as_in_pile = dict(zip(sheet.text_columns, pile.text_columns, strict=True))
        theirs = [as_in_pile.get(name, name) for name in sheet.columns]
        keys, known = list(map(column_key, theirs)), set(map(column_key, [*columns, *_OURS]))
        columns += [name for name in theirs if column_key(name) not in known]
        for row in filter(has_label, sheet.rows):
            values = {**dict(zip(keys, row.values, strict=True)), LABEL: row.label}
            rows.append([values.get(column_key(name)) for name in columns])
    rows = [[*row, *[None] * (len(columns) - len(row))] for row in rows]
    return Sheet(columns, rows, len(rows), [path for one in (pile, *earlier) for path in one.paths])


def require_labels(sheet: Pile, pile: Pile) -> None:
    """Refuses an earlier sheet whose rows could not be copied into the pile's."""
    if not any(map(has_label, sheet.rows)):
        raise UserError(
            f"--labelled: {sheet.paths[0]} has no labels. If they are not in the column {LABEL}, "
            "name theirs as --label_column."
        )
    if len(sheet.text_columns) != len(pile.text_columns):
        raise UserError(
            f"--labelled: {sheet.paths[0]} has its texts in {in_words(sheet.text_columns)}, but "
            f"the pile in {in_words(pile.text_columns)}."
        )


def is_untouched(path: Path) -> bool:
    """Returns whether a file is empty, or is a suggested sheet in which nothing is labelled."""
    try:
        table = read_table(path, _OURS)
        label, guess = table.find([LABEL]), table.find([GUESS])
    except UserError:
        return not path.stat().st_size
    if label is None or not table.all_named(REASON):
        return False
    # A file for doccano has the guessed spans as its labels too.
    guessed = [None if guess is None else table.value(row, guess) for row in table.rows]
    return all(
        (value := table.value(row, label)) in (None, "") or (value == own and isinstance(own, list))
        for row, own in zip(table.rows, guessed, strict=True)
    )


def has_label(row: PileRow) -> bool:
    return row.label is not None and row.label == row.label and bool(str(row.label).strip())
