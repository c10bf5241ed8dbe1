"""A teacher's answers in a file, and how its classes are matched with a task's."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from casmas_tf.data.columns import ColumnFinder
from casmas_tf.data.labels import label_key
from casmas_tf.data.tables import Row, Table
from casmas_tf.errors import UserError
from casmas_tf.kinds.text.data.layouts import find_layout

Texts = tuple[str, ...]
_PREFIXES = ("probabilities", "probability", "prob", "p", "")
_NOT_ENTAILED = ("neutral", "contradiction")
_ROUNDING = 0.03


def class_sources(theirs: Sequence[str], ours: Sequence[str], teacher: str) -> list[list[str]]:
    """For each of our classes, those of the teacher's that it stands for.

    >>> class_sources(["Neutral", "entailment", "contradiction"], ["not_entailment"], "")
    [['Neutral', 'contradiction']]
    """
    by_key = {label_key(name): name for name in theirs}
    sources = []
    for name in ours:
        merged = label_key(name) == "not_entailment" and label_key(name) not in by_key
        keys = _NOT_ENTAILED if merged else (label_key(name),)
        if not all(key in by_key for key in keys):
            raise UserError(
                f"--teacher: {teacher} has no class {name!r}. Classes are matched by name, and its "
                f"are {', '.join(theirs[:20]) or 'none, since it gives scores'}."
            )
        sources.append([by_key[key] for key in keys])
    return sources


def in_our_classes(shares: Mapping[str, float], sources: Sequence[Sequence[str]]) -> list[float]:
    """Sums a teacher's probabilities into our classes, and drops the classes that we lack."""
    ours = [sum(shares[name] for name in names) for names in sources]
    return [share / sum(ours) if sum(ours) else 1 / len(ours) for share in ours]


def read_answers(
    path: Path, finder: ColumnFinder, classes: Sequence[str], in_order: Callable[[], list[Texts]]
) -> dict[Texts, list[float]]:
    """Each example's probabilities in the order of `classes`, or else its score.

    Args:
        in_order: Gives the examples that the rows answer, if the file has no texts.
    """
    table = finder.read([path], "probabilities", *classes)
    answer = _probabilities(table, classes) if classes else _score(table)
    answers = list(map(answer, table.rows))
    try:
        texts = list(map(find_layout(table, finder).texts, table.rows))
    except UserError:
        texts = in_order()
        if len(texts) != len(answers):
            raise UserError(
                f"--teacher: {path} has no columns of texts, so it needs a row for each of the "
                f"{len(texts):,} rows of the training file and then of --unlabelled_texts, in "
                f"their order. It has {len(answers):,}."
            ) from None
    return dict(zip(texts, answers, strict=True))


def _score(table: Table) -> Callable[[Row], list[float]]:
    if (column := table.find(["score", "prediction"])) is None:
        raise UserError(f"--teacher: {table.path} has no column 'score'. {table.listing}")
    return lambda row: [_number(table, row, table.value(row, column))]


def _probabilities(table: Table, classes: Sequence[str]) -> Callable[[Row], list[float]]:
    """Reads probabilities, from an object under `probabilities` or from a column for each class."""
    nested = table.find(["probabilities"])
    columns = {
        name: column
        for name in [*classes, *_NOT_ENTAILED]
        if (column := table.find(f"{prefix} {name}" for prefix in _PREFIXES)) is not None
    }
    if not columns and nested is None:
        raise UserError(
            f"--teacher: {table.path} needs a column of probabilities for each class "
            f"({', '.join(classes[:20])}), or the `probabilities` that 'casmas predict' prints. "
            f"{table.listing}"
        )

    def answer(row: Row) -> list[float]:
        given: Any = {name: table.value(row, column) for name, column in columns.items()}
        if nested is not None and not isinstance(given := table.value(row, nested), dict):
            raise UserError(
                f"{table.place(row)}: `probabilities` must name the classes, as in "
                f'{{"{classes[0]}": 0.9, ...}}.'
            )
        shares = {label_key(name): _number(table, row, value) for name, value in given.items()}
        sources = class_sources(list(shares), classes, table.place(row))
        if min(shares.values()) < 0 or not 0 < sum(shares.values()) <= 1 + _ROUNDING:
            raise UserError(
                f"{table.place(row)}: expected probabilities that add up to 1, but found "
                f"{', '.join(f'{one:g}' for one in shares.values())}. Put logits through a softmax."
            )
        return in_our_classes(shares, sources)

    return answer


def _number(table: Table, row: Row, value: Any) -> float:
    try:
        if math.isfinite(number := float(str(value).replace(",", "."))):
            return number
    except ValueError:
        pass
    raise UserError(f"{table.place(row)}: expected a number, but found {str(value or '')[:40]!r}.")
