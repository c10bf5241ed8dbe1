"""What every kind of task has in common once it has been read."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, NotRequired, Self, TypedDict

import numpy as np

from casmas_tf.data import suggestions
from casmas_tf.data.given_rows import LabelTypes
from casmas_tf.data.holdout import SLICE
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import SPLITS
from casmas_tf.settings.data import SplitSettings, Splitting
from casmas_tf.settings.model import ModelSettings

RELABELLED = "relabelled"
"""Stands in for the fingerprint of data whose labels the model no longer has."""


@dataclasses.dataclass(frozen=True)
class PublishedSplits:
    """What a task's files hold, before missing splits are made. `Dataset` explains the fields."""

    splits: Mapping[str, Sequence[Any]]
    origins: Mapping[str, str]
    fingerprint: str
    notes: Sequence[str]

    @property
    def split_to_score(self) -> str:
        """The test split, or else the validation split, or else the training split."""
        return max(self.splits, key=SPLITS.index)


class Repeats(NamedTuple):
    """`learned` of a split's `total` examples are in an earlier split too.

    Attributes:
        are_left_out: False if nothing else would remain to be scored.
    """

    learned: int
    total: int
    are_left_out: bool

    def note(self, split: str, earlier: str) -> str:
        if not self.are_left_out:
            return (
                f"All {self.learned:,} {split} examples are {earlier} examples too. Their score "
                "says nothing about new rows."
            )
        return (
            f"{self.learned:,} of the {self.total:,} {split} examples are {earlier} examples too. "
            f"Only the other {self.total - self.learned:,} are scored."
        )


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A task's checked examples. Each kind subclasses this with a frozen dataclass.

    Attributes:
        kind: The name of the kind in the registry.
        splits: The examples of "train", "validation" and "test".
        origins: For each split, where it comes from, in words.
        fingerprint: A hash that changes when an example does, but not when a file moves.
        reading_notes: What reading has left out or decided, for the user to check.
        repeats: What `without_repeats` has found in each split. None if it has not looked.
    """

    kind: ClassVar[str]

    source: Source
    splits: Mapping[str, Sequence[Any]]
    origins: Mapping[str, str]
    fingerprint: str
    _: dataclasses.KW_ONLY
    reading_notes: Sequence[str] = ()
    repeats: Mapping[str, Repeats] | None = None

    def content_of(self, example: Any) -> str:
        """Returns what a model reads of an example, by which `evaluate` knows it in any file."""
        content = getattr(example, "content", None)
        return repr(example) if content is None else content

    def weights(self, split: str) -> np.ndarray | None:
        """Returns how much each example of the split counts in a loss, or None if all count 1."""
        weights = np.array([getattr(example, "weight", 1.0) for example in self.splits[split]])
        return weights if (weights != 1).any() else None

    @property
    def learns_validation(self) -> bool:
        """Whether the validation split has rows of its own, which are not the test rows."""
        if self.source.given:
            return self.splits["validation"] != self.splits["train"]
        return not self.selects_on_test

    def learned_examples(self) -> Iterator[Any]:
        """Yields each example that trains a model or chooses it."""
        for split in ("train", "validation") if self.learns_validation else ("train",):
            yield from self.splits[split]

    def learned_keys(self) -> Iterator[str]:
        """Yields the keys by which a run remembers the `learned_examples`."""
        return map(self.content_of, self.learned_examples())

    def without_repeats(
        self, settings: SplitSettings, spared: Mapping[str, int] | None = None
    ) -> Self:
        """Leaves out each validation or test example whose content is in an earlier split.

        A split that has nothing new stays whole, and `split_notes` warns of it. A held-out slice
        stays whole too: equal texts are held out together, and lines of running text do recur.
        `--data_version=1` leaves out nothing, so that an earlier run resumes and is rescored.

        Args:
            spared: For each split, how many of its last examples must stay.
        """
        given = [s for s in ("validation", "test") if not self.origins[s].startswith(SLICE)]
        if settings.data_version == 1 or self.source.synthetic or not given:
            return self
        splits, repeats = dict(self.splits), dict[str, Repeats]()
        learned = set(map(self.content_of, splits["train"]))
        for split in ("test",) if self.selects_on_test else ("validation", "test"):
            examples = splits[split]
            keys = list(map(self.content_of, examples))
            end = len(keys) - (spared or {}).get(split, 0) if split in given else 0
            repeated = {place for place, key in enumerate(keys[:end]) if key and key in learned}
            if repeated:
                has_new = len(repeated) < sum(map(bool, keys))
                repeats[split] = Repeats(len(repeated), len(keys), has_new)
                if has_new:
                    splits[split] = [one for at, one in enumerate(examples) if at not in repeated]
            learned.update(keys)
        if self.selects_on_test:
            splits["validation"] = splits["test"]
        return dataclasses.replace(self, splits=splits, repeats=repeats)

    def noting_repeats(self, settings: SplitSettings) -> Self:
        """For `inspect`: keeps every example, but has the notes of `without_repeats`."""
        return dataclasses.replace(self, repeats=self.without_repeats(settings).repeats)

    @property
    def split_notes(self) -> list[str]:
        """The `reading_notes`, and a note for each split that repeats rows of an earlier one."""
        test, train = (
            [getattr(example, "suggested_as", "") for example in self.splits[split]]
            for split in ("test", "train")
        )
        notes = [*self.reading_notes, *suggestions.split_notes(test, train)]
        if self.repeats is None and self._repeated_in_test:
            notes.append(
                f"{self._repeated_in_test:,} of the {self.sizes['test']:,} test examples are "
                "training examples too, which flatters the score. --data_version=1 scores them, "
                "as casmas 0.2.0 did."
            )
        for split, repeats in (self.repeats or {}).items():
            follows_validation = split == "test" and not self.selects_on_test
            earlier = "training or validation" if follows_validation else "training"
            notes.append(repeats.note(split, earlier))
        return notes

    @functools.cached_property
    def _repeated_in_test(self) -> int:
        if self.origins["test"].startswith(SLICE) or self.source.synthetic:
            return 0
        trained = set(map(self.content_of, self.splits["train"])) - {""}
        return sum(self.content_of(example) in trained for example in self.splits["test"])

    @property
    def selects_on_test(self) -> bool:
        """Whether one split both chooses the model and tests it, as with `--select_on_dev`."""
        return self.splits["validation"] is self.splits["test"]

    @property
    def sizes(self) -> dict[str, int]:
        return {split: len(examples) for split, examples in self.splits.items()}

    @property
    def overview(self) -> dict[str, Any]:
        """What `casmas inspect` says of every kind's data."""
        return {"examples": self.sizes, "origins": dict(self.origins), "notes": self.split_notes}


class Description(TypedDict):
    """What a model took from its data. Each kind adds fields, such as its words and classes.

    A description, a `ModelSpec` and the weights are enough to build a trained model again.

    Attributes:
        task: The task's name.
        data: The fingerprint of the data.
        encoding: The value of `--encoding`.
        requires: Python packages whose TensorFlow ops the export needs.
        rare_words: Whether the model may hold words of single rows, be it from a model that it
            continues.
        rare_words_wanted: Whether the user gave `--keep_rare_words` to train this model.
        tokenizer: The value of `--tokenizer`.
        backbone: The `BackboneRecord` of the pretrained encoder that the members share, if any.
        label_types: Those of the labels that an estimator was given.
    """

    kind: str
    task: str
    synthetic: bool
    data: str
    splitting: Splitting
    encoding: str
    requires: NotRequired[list[str]]
    rare_words: bool
    rare_words_wanted: bool
    tokenizer: int
    backbone: NotRequired[Any]
    label_types: NotRequired[LabelTypes]


def common_fields(data: Dataset, settings: ModelSettings) -> Description:
    """Returns the fields that every kind's description has."""
    description: Description = {
        "kind": data.kind,
        "task": data.source.name,
        "synthetic": data.source.synthetic,
        "data": data.fingerprint,
        "splitting": settings.splitting,
        "encoding": settings.encoding,
        "rare_words": settings.keep_rare_words,
        # A resumed run of an earlier release has the setting too, but nobody has asked for it.
        "rare_words_wanted": settings.keep_rare_words and settings.was_given("keep_rare_words"),
        "tokenizer": settings.tokenizer,
    }
    if data.source.given and data.source.given.label_types:
        description["label_types"] = data.source.given.label_types
    return description
