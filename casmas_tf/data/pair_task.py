"""A sentence-pair task: three checked splits and their classes."""

import collections
import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.holdout import hold_out
from casmas_tf.data.labels import find_classes, label_key
from casmas_tf.data.pairs import Pair, PairFile, fingerprint, read_pair_files
from casmas_tf.data.sources import SPLITS, Source
from casmas_tf.data.synthetic import generate_logic
from casmas_tf.errors import UserError, suggestion
from casmas_tf.settings import DataSettings, TaskSettings

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class PairData:
    """
    Attributes:
        files: What was read, under the split that each file was published as.
        splits: The examples of "train", "validation" and "test", labelled as in `classes`.
        origins: Where each split comes from, in words.
    """

    kind: ClassVar[str] = "pairs"
    source: Source
    files: Mapping[str, PairFile]
    classes: tuple[str, ...]
    splits: Mapping[str, Sequence[Pair]]
    origins: Mapping[str, str]

    @property
    def majority_class(self) -> str:
        return most_frequent_label(self.splits["train"])

    @property
    def selects_on_test(self) -> bool:
        return self.splits["validation"] is self.splits["test"]

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.files)


def most_frequent_label(pairs: Sequence[Pair]) -> str:
    return collections.Counter(pair.label for pair in pairs).most_common(1)[0][0]


def column_finder(settings: TaskSettings, familiar: Columns | None = None) -> ColumnFinder:
    given = Columns(settings.first_column, settings.second_column, settings.label_column)
    return ColumnFinder(given, familiar or Columns())


def read_source(source: Source, finder: ColumnFinder) -> dict[str, PairFile]:
    return read_pair_files(source.path, finder) if source.path else generate_logic()


def load_pairs(source: Source, settings: DataSettings, familiar: Columns | None = None) -> PairData:
    return split_pairs(source, read_source(source, column_finder(settings, familiar)), settings)


def split_pairs(source: Source, files: Mapping[str, PairFile], settings: DataSettings) -> PairData:
    """Uses the published splits, and makes those that are missing."""
    if "train" not in files:
        raise UserError(
            f"{source.path} has no training file, such as train.tsv. Add one, or write "
            'train = "FILE" in a task.toml there.'
        )
    for split, file in files.items():
        if split != "test" or not (file.pairs or file.left_out.get("no label")):
            require_pairs(file)
    training = files["train"]
    classes = find_classes((pair.label for pair in training.pairs), training.name)
    splits = {split: relabel(file, classes) for split, file in files.items() if file.pairs}
    _warn_of_lone_classes(training.name, splits["train"])
    origins = {split: Path(files[split].name).name for split in splits}

    if "test" not in splits and "validation" in splits:
        splits["test"], origins["test"] = splits["validation"], origins["validation"]
        if not settings.select_on_dev:
            del splits["validation"]
    for split in ("test", "validation"):
        if split not in splits:
            # A share of all the training file's rows, however many are left by now.
            share = settings.holdout_share * len(training.pairs) / len(splits["train"])
            splits["train"], splits[split] = hold_out(splits["train"], share, settings.split_seed)
            origins[split] = f"a slice of {origins['train']}"
            if not splits[split]:
                raise UserError(
                    f"{training.name} has too few distinct pairs ({len(training.pairs)} rows) "
                    f"to hold out a {split} split. Add rows, or a {split} file."
                )
    return PairData(
        source,
        files,
        classes,
        {split: splits[split] for split in SPLITS},
        {split: origins[split] for split in SPLITS},
    )


def require_pairs(file: PairFile) -> None:
    if not file.pairs:
        reasons = [f"{len(rows):,} with {reason}" for reason, rows in file.left_out.items()]
        found = f"its rows are {', '.join(reasons)}" if reasons else "it has only a header"
        raise UserError(f"{file.name} has no labelled pairs: {found}.")


def warn_of_left_out(files: Iterable[PairFile]) -> None:
    for file in files:
        if not file.pairs:
            _log.info("%s has no labels, so it is not used.", file.name)
        for reason, rows in file.left_out.items() if file.pairs else ():
            first = ", ".join(map(str, rows[:5])) + ", ..." * (len(rows) > 5)
            _log.warning("%s: left out %d with %s (line %s).", file.name, len(rows), reason, first)


def _warn_of_lone_classes(file: str, pairs: Sequence[Pair]) -> None:
    counts = collections.Counter(pair.label for pair in pairs)
    for pair in [pair for pair in pairs if counts[pair.label] == 1][:5]:
        _log.warning("%s, line %d: no other row has the label %r.", file, pair.row, pair.label)


def relabel(file: PairFile, classes: Sequence[str]) -> list[Pair]:
    """The file's pairs, each label spelled as its class is."""
    by_key = {label_key(name): name for name in classes}
    spelled: dict[str, str] = {}
    for pair in file.pairs:
        if pair.label not in spelled:
            if label_key(pair.label) not in by_key:
                raise UserError(
                    f"{file.name}, line {pair.row}: the label {pair.label!r} is not among the "
                    f"classes of the training data ({', '.join(classes[:20])})."
                    f"{suggestion(pair.label, classes)} Correct the row, or remove it."
                )
            spelled[pair.label] = by_key[label_key(pair.label)]
    return [pair._replace(label=spelled[pair.label]) for pair in file.pairs]
