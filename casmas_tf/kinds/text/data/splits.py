"""A task of labelled texts: three checked splits, and what is to be predicted."""

import collections
import contextlib
import dataclasses
import gc
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.data.catalog import CATALOG
from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.holdout import SLICE, complete_splits
from casmas_tf.data.labels import find_separator
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import unread_notes
from casmas_tf.errors import UserError, abridged
from casmas_tf.kinds.records import TeacherRecord
from casmas_tf.kinds.text.data.choices import JUDGED_ANSWERS, USUAL_BOOK
from casmas_tf.kinds.text.data.examples import (
    Example,
    ExampleFile,
    fingerprint,
    read_example_files,
    read_given_tables,
)
from casmas_tf.kinds.text.data.fields import picture_in
from casmas_tf.kinds.text.data.holdout import assign_splits
from casmas_tf.kinds.text.data.synthetic import generate_logic
from casmas_tf.kinds.text.data.targets import Target, find_target, relabel
from casmas_tf.pictures.files import Picture, Pictures
from casmas_tf.settings import ColumnSettings, DataSettings, TaskSettings

BY_THE_TEACHER = "unlabelled texts, with labels drawn from the teacher's probabilities"
"""The origin of a validation split that stands in for one that a teacher has learned."""

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Teaching:
    """A teacher's answers, and how a student learns from them.

    Attributes:
        unlabelled: The texts of further examples, which only the teacher has answered.
        answers: The teacher's probabilities [examples, classes] or scores [examples, 1], for the
            training split and then for the unlabelled examples.
        record: What the result says of the teacher.
        copies: How many of the last `unlabelled` examples are altered copies of other ones.
    """

    unlabelled: Sequence[tuple[str, ...]]
    answers: np.ndarray
    weight: float
    temperature: float
    record: TeacherRecord
    copies: int = 0


@dataclasses.dataclass(frozen=True)
class Addition:
    """What the rows of `--add_to` come with.

    Attributes:
        classes: Those that the task had before.
        kept: For each split, how many of its last rows are ones that the run had kept.
        earlier: If the run has no sums, those of its learned rows that can still be had.
        fields: What the task's description is to say of how the rows were read.
    """

    classes: Sequence[str]
    kept: Mapping[str, int]
    earlier: Sequence[Example]
    fields: Any


@dataclasses.dataclass(frozen=True)
class TextData(Dataset):
    """A text task's examples.

    Attributes:
        files: What was read, under the split that each file was published as.
        splits: The examples of "train", "validation" and "test", labelled as `target` spells it.
        metric_was_chosen: False if the metric, and so regression, was inferred from the labels.
    """

    kind = "pairs"
    files: Mapping[str, ExampleFile]
    target: Target
    splits: Mapping[str, Sequence[Example]]
    metric_was_chosen: bool = False
    teaching: Teaching | None = None
    addition: Addition | None = None

    @property
    def learns_validation(self) -> bool:
        return self.origins["validation"] != BY_THE_TEACHER and super().learns_validation

    def learned_keys(self) -> Iterator[str]:
        """Each row counts with its label too, so that `--add_to` can tell a corrected one."""
        for example in self.learned_examples():
            yield (content := example.content)
            yield self.target.labelled(content, example.label)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.target.classes

    @property
    def form(self) -> str:
        return self.files["train"].form

    @property
    def pictures(self) -> list[Picture]:
        """The distinct ones of all splits, if the rows have any."""
        rows = self.splits.values() if self.files["train"].columns.image else ()
        return list(
            dict.fromkeys(filter(None, (picture_in(r.fields) for own in rows for r in own)))
        )

    @property
    def answers_from_a_list(self) -> bool:
        return self.form == "choice" or self.files["train"].columns.first == JUDGED_ANSWERS

    @property
    def training_texts(self) -> list[tuple[str, ...]]:
        """The texts of the training examples, followed by any that only a teacher has answered."""
        unlabelled = self.teaching.unlabelled if self.teaching else ()
        return [*(pair.texts for pair in self.splits["train"]), *unlabelled]

    @property
    def own_rows(self) -> int:
        """The number of `training_texts` before the altered copies, which repeat rare words."""
        more = len(self.teaching.unlabelled) - self.teaching.copies if self.teaching else 0
        return len(self.splits["train"]) + more

    def texts_for_vocabulary(self, *, rare_words: bool) -> list[tuple[int, str]]:
        """Returns the texts whose words a model may keep, each after the number of its row."""
        examples = self.training_texts[: None if rare_words else self.own_rows]
        return [(row, text) for row, example in enumerate(examples) for text in example]

    @property
    def validation_is_a_slice(self) -> bool:
        """Whether the validation split was cut from the training file."""
        return self.origins["validation"].startswith(SLICE)

    @property
    def trivial_answer(self) -> str:
        return self.target.trivial_answer(self.splits["train"])

    def class_sizes(self, split: str) -> dict[str, int]:
        labels = (self.target.classes_in(pair.label) for pair in self.splits[split])
        counts = collections.Counter(itertools.chain.from_iterable(labels))
        return {name: counts[name] for name in self.classes}


def column_finder(
    source: Source, settings: ColumnSettings, familiar: Columns | None = None, form: str = ""
) -> ColumnFinder:
    """Combines the column names from flags and from `task.toml`. The flags take precedence."""
    given, told = (
        Columns(**{role: names.get(f"{role}_column", "") for role in vars(Columns())})
        for names in (vars(settings), source.told)
    )
    numeric, categorical = (
        getattr(settings, key, ()) or [*filter(None, source.told.get(key, "").split(","))]
        for key in ("numeric_columns", "categorical_columns")
    )
    book = source.told.get("book")
    book = settings.book or (str(source.path / book) if book and source.path else "")
    return ColumnFinder(
        given.otherwise(told),
        familiar or Columns(),
        form,
        settings.encoding,
        numeric,
        categorical,
        book,
        bool(source.path and source.path.is_dir()),
        getattr(settings, "data_version", DataSettings.data_version),
    )


def read_source(
    source: Source, finder: ColumnFinder, settings: TaskSettings
) -> dict[str, ExampleFile]:
    if source.synthetic:
        return generate_logic()
    if source.given:
        return read_given_tables(source.given.tables, finder)
    with _without_collector():
        return read_example_files(source.files(), finder, source.part, settings.unlabelled)


def load_texts(source: Source, settings: DataSettings, familiar: Columns | None = None) -> TextData:
    if source.entry and source.benchmark and source.benchmark.only_for_evaluation:
        raise UserError(
            f"{source.entry} is only for evaluation. Train on superglue/rte or glue/mnli, then "
            f"run: casmas evaluate --model=RUN --tasks={source.entry}"
        )
    files = read_source(source, column_finder(source, settings, familiar), settings)
    with contextlib.nullcontext() if source.given else _without_collector():
        return split_examples(source, files, settings)


def wanted_metric(source: Source, settings: TaskSettings) -> str:
    official = source.benchmark.metric if source.benchmark else ""
    return source.setting("metric", settings) or official


def split_examples(
    source: Source,
    files: Mapping[str, ExampleFile],
    settings: DataSettings,
    target_of: Callable[[ExampleFile], Target] | None = None,
) -> TextData:
    """Uses the published splits, and makes those that are missing.

    Args:
        target_of: Returns the target for the training file, if the file alone must not decide it.
    """
    if "train" not in files:
        raise UserError(
            f"{source.path} has no training file, such as train.tsv. Add one, or write "
            'train = "FILE" in a task.toml there.'
        )
    for split, file in files.items():
        if split != "test" or not (file.pairs or file.left_out.get("no label")):
            require_examples(file)
    training = files["train"]
    _require_equally_many_texts(files.values())
    positive = source.setting("positive_label", settings)
    if (separator := settings.label_separator) == DataSettings.label_separator:
        labels = {pair.label for pair in training.pairs}
        if settings.data_version > 1 and not any(separator in label for label in labels):
            separator = find_separator(labels) or separator
        separator = source.told.get("label_separator", separator)
    metric = wanted_metric(source, settings)
    if not metric and training.columns.first == JUDGED_ANSWERS:
        metric = CATALOG["superglue/multirc"].metric
    if target_of:
        target = target_of(training).judged_by(metric, training.name, positive)
    else:
        merge = settings.merge_labels and not source.given
        target = find_target(training, metric, positive, merge, separator)
    splits: Mapping[str, Sequence[Example]] = {
        split: relabel(file, target) for split, file in files.items() if file.pairs
    }
    if target.classes and not target.is_multi_label:
        _warn_of_lone_classes(training.name, splits["train"])
    origins = {split: Path(files[split].name).name for split in splits}

    splits, origins = complete_splits(
        splits,
        origins,
        settings,
        lambda rows, missing: assign_splits(rows, missing, target, settings),
        needs_test=not source.given,
    )
    for split in [split for split in ("test", "validation") if not splits[split]]:
        units = "groups" if training.columns.group else "distinct pairs"
        raise UserError(
            f"{training.name} has too few {units} ({len(training.pairs)} rows) "
            f"to hold out a {split} split. Add rows, or a {split} file."
        )
    digest, notes = source.fingerprint(fingerprint(files)), unread_file_notes(source, training)
    return TextData(
        source, splits, origins, digest, files, target, bool(metric), reading_notes=notes
    )


def unread_file_notes(source: Source, file: ExampleFile) -> list[str]:
    """A catalog task's folder holds what its publisher has put there."""
    if not source.path or source.entry:
        return []
    books = [source.path / source.told.get("book", USUAL_BOOK)]
    read = [*source.all_paths(), *(books if file.form == "choice" else ())]
    read += [place for path in read if file.columns.image for place in Pictures(path).places]
    return unread_notes(source.path, read)


def require_examples(file: ExampleFile) -> None:
    if not file.pairs:
        reasons = [f"{len(rows):,} with {reason}" for reason, rows in file.left_out.items()]
        found = f"its rows are {', '.join(reasons)}" if reasons else "it has only a header"
        raise UserError(f"{file.name} has no labelled pairs: {found}.")


def warn_of_left_out(files: Iterable[ExampleFile]) -> None:
    for file in files:
        if not file.pairs:
            _log.warning("%s has no labels, so it is not used.", file.name)
        for reason, rows in file.left_out.items() if file.pairs else ():
            first = abridged(rows)
            _log.warning("%s: left out %d with %s (line %s).", file.name, len(rows), reason, first)


def _require_equally_many_texts(files: Iterable[ExampleFile]) -> None:
    counts = {file.name: len(file.pairs[0].texts) - 1 for file in files if file.pairs}
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise UserError(f"All files of a task must have equally many alternatives, but {found}.")


def _warn_of_lone_classes(file: str, pairs: Sequence[Example]) -> None:
    counts = collections.Counter(pair.label for pair in pairs)
    for pair in [pair for pair in pairs if counts[pair.label] == 1][:5]:
        _log.warning("%s, line %d: no other row has the label %r.", file, pair.row, pair.label)


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """Pauses the garbage collector, which would scan all the rows for cycles again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
