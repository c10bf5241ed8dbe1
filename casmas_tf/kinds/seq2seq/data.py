"""A task of sources and targets: three checked splits, and the units in which they are read."""

import dataclasses
import functools
import re
import statistics
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from casmas_tf.data.dataset import Dataset, PublishedSplits
from casmas_tf.data.holdout import by_key, complete_splits, content_key
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.data.sources import Source
from casmas_tf.data.tables import Row, Table
from casmas_tf.errors import UserError, abridged
from casmas_tf.files import json_digest
from casmas_tf.kinds.seq2seq.files import UNKNOWN, Columns, parallel_files, read_tables
from casmas_tf.kinds.seq2seq.units import are_sentences, unit_of, units_in
from casmas_tf.settings import DataSettings

MAX_CHARACTERS = 1000
"""A longer source or target is refused."""
SPACES = r"[ \t-\r]+"

_SAMPLE = 5000


class Pair(NamedTuple):
    source: str
    target: str
    weight: float = 1.0

    @property
    def content(self) -> str:
        return unicodedata.normalize("NFC", self.source)


@dataclasses.dataclass(frozen=True)
class PairData(Dataset):
    """Sources and their targets, with any `unlabelled` texts to pretrain on."""

    kind = "seq2seq"

    splits: dict[str, Sequence[Pair]]
    columns: Columns
    unlabelled: Sequence[str] = ()

    @functools.cached_property
    def units(self) -> tuple[str, str]:
        """Those of the sources and of the targets."""
        return unit_of(self._sample(0)), unit_of(self._sample(1))

    @functools.cached_property
    def has_sentences(self) -> bool:
        """Whether the targets are sentences, which are seldom exactly right."""
        return are_sentences(self._sample(1))

    @functools.cached_property
    def mean_lengths(self) -> list[float]:
        """About how many units a source and a target have, with their ends."""
        sides = enumerate(self.units)
        return [
            1 + statistics.fmean(units_in(t, unit) for t in self._sample(n)) for n, unit in sides
        ]

    def _sample(self, side: int) -> list[str]:
        train = self.splits["train"]
        return [str(train[row][side]) for row in sample_evenly(len(train), _SAMPLE)]


def checked(text: str, place: str, side: str = "source") -> str:
    """Returns the text with single spaces, as a model reads it."""
    if len(text := re.sub(SPACES, " ", text).strip(" ")) > MAX_CHARACTERS:
        raise UserError(
            f"{place}: the {side} has {len(text):,} characters, and the limit is "
            f"{MAX_CHARACTERS:,}. Split it into sentences."
        )
    return text


def source_in(table: Table, columns: Sequence[int], row: Row) -> str:
    return checked(" ".join(table.text(row, at) for at in columns), table.place(row))


def read_pairs(
    source: Source, given: Columns, encoding: str, familiar: Columns = UNKNOWN
) -> tuple[PublishedSplits, Columns]:
    splits, origins, notes = dict[str, list[Pair]](), {}, list[str]()
    tables = read_tables(source, given, familiar, encoding)
    for split, (table, sources, target) in tables.items():
        pairs, empty = list[Pair](), list[int]()
        for row, weight in table.weighted_rows:
            text = source_in(table, sources, row)
            pair = Pair(text, checked(table.text(row, target), table.place(row), "target"), weight)
            if text and pair.target:
                pairs.append(pair)
            else:
                empty.append(row.number)
        if empty:
            notes.append(
                f"{table.path.name}: left out {len(empty):,} without a source or a target "
                f"({table.unit} {abridged(empty)})."
            )
        if pairs:
            splits[split], origins[split] = pairs, table.path.name
        elif split == "train" or len(tables) == 1:
            raise UserError(f"{table.path} has no row with both a source and a target.")
    columns = next(iter(tables.values())).columns
    if not any([*given, *familiar]) and parallel_files(source.path, given):
        notes.append(
            f"The sources are the .{columns.source} files, and the targets the .{columns.target} "
            f"files. For the other direction, give --text_column={columns.target}."
        )
    digest = json_digest({split: [pair[:2] for pair in own] for split, own in splits.items()})
    return PublishedSplits(splits, origins, source.fingerprint(digest), notes), columns


def load_pairs(source: Source, settings: DataSettings) -> PairData:
    read, columns = read_pairs(source, Columns.given(source, settings), settings.encoding)
    if "train" not in read.splits:
        raise UserError(f"{source.path} has no training file, such as train.tsv.")

    def assign(pairs: Sequence[Pair], missing: Sequence[str]) -> list[str]:
        return by_key([content_key(pair.source) for pair in pairs], missing, settings)

    splits, origins = complete_splits(
        read.splits, read.origins, settings, assign, needs_test=not source.given
    )
    for split in (split for split, pairs in splits.items() if not pairs):
        raise UserError(f"{read.origins['train']} has too few sources to hold out a {split} split.")
    return PairData(source, splits, origins, read.fingerprint, columns, reading_notes=read.notes)
