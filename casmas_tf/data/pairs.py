"""Sentence pairs as the files publish them."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.labels import label_key, unlabelled_keys
from casmas_tf.data.sources import find_files
from casmas_tf.errors import UserError

_log = logging.getLogger(__name__)


class Pair(NamedTuple):
    """One example. `row` is its line in the file, or its number in a JSON array."""

    first: str
    second: str
    label: str
    row: int


@dataclasses.dataclass(frozen=True)
class PairFile:
    """The labelled pairs of one file, and the numbers of the other rows under their reasons."""

    name: str
    pairs: Sequence[Pair]
    columns: Columns = dataclasses.field(default_factory=Columns)
    left_out: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)


def pairs_fingerprint(pairs: Sequence[Pair]) -> str:
    """The same for the same examples in the same order, whatever file they came from."""
    examples = [(pair.first, pair.second, label_key(pair.label)) for pair in pairs]
    return hashlib.sha256(json.dumps(examples).encode()).hexdigest()


def read_pair_files(path: Path, finder: ColumnFinder) -> dict[str, PairFile]:
    """Reads each split of a task's folder, or a single file as "train"."""
    paths, told = find_files(path)
    finder = dataclasses.replace(finder, given=finder.given.otherwise(told))
    files = {
        split: _read_all_rows(file, finder, labelled=split != "test" or len(paths) == 1)
        for split, file in paths.items()
    }
    labels = {pair.label for file in files.values() for pair in file.pairs}
    marks = unlabelled_keys({label_key(label) for label in labels})
    unlabelled = {label for label in labels if label_key(label) in marks}
    return {split: _usable_rows(file, unlabelled) for split, file in files.items()}


def read_unlabelled(path: Path, finder: ColumnFinder) -> tuple[list[str], list[str]]:
    """The two texts of every row, empty ones too."""
    table = finder.read(path)
    first, second = finder.texts(table)
    for row in table.rows:
        if len(row.values) <= max(first, second):
            raise UserError(
                f"{table.place(row)} ends before the column {table.columns[max(first, second)]!r}. "
                "Complete the row, or remove it."
            )
    firsts, seconds = ([table.text(row, side) for row in table.rows] for side in (first, second))
    if empty := [
        row for row, *texts in zip(table.rows, firsts, seconds, strict=True) if not all(texts)
    ]:
        _log.warning("%s: a text is empty (%d rows in all).", table.place(empty[0]), len(empty))
    return firsts, seconds


def fingerprint(files: Mapping[str, PairFile]) -> str:
    """Changes when an example does, but not when a file is merely moved or saved another way."""
    digest = hashlib.sha256()
    for split in sorted(files):
        for pair in files[split].pairs:
            digest.update(json.dumps([split, pair.first, pair.second, pair.label]).encode())
    return digest.hexdigest()


def _read_all_rows(path: Path, finder: ColumnFinder, *, labelled: bool) -> PairFile:
    table = finder.read(path)
    first, second = finder.texts(table)
    label = finder.label(table, required=labelled)
    if label in (first, second):
        raise UserError(f"{path}: the label and a text cannot both be {table.columns[label]!r}.")
    pairs = [
        Pair(
            table.text(row, first),
            table.text(row, second),
            "" if label is None else table.text(row, label),
            row.number,
        )
        for row in table.rows
    ]
    label_name = "" if label is None else table.columns[label]
    return PairFile(
        str(path), pairs, Columns(table.columns[first], table.columns[second], label_name)
    )


def _usable_rows(file: PairFile, unlabelled: set[str]) -> PairFile:
    header = dataclasses.astuple(file.columns)
    pairs = []
    left_out: dict[str, list[int]] = {}
    for pair in file.pairs:
        if pair.label in unlabelled:
            left_out.setdefault("no label", []).append(pair.row)
        elif not pair.first or not pair.second:
            left_out.setdefault("an empty text", []).append(pair.row)
        elif pair[:3] == header:
            left_out.setdefault("the header again", []).append(pair.row)
        else:
            pairs.append(pair)
    return dataclasses.replace(file, pairs=pairs, left_out=left_out)
