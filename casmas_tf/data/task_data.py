"""What every kind of task has in common once it has been read."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NotRequired, TypedDict

import numpy as np

from casmas_tf.data.holdout import SLICE
from casmas_tf.data.sources import Source
from casmas_tf.settings.data import Splitting
from casmas_tf.settings.model import ModelSettings


class TaskData:
    """A task's checked examples. Each kind subclasses this with a frozen dataclass.

    Attributes:
        kind: The name of the kind in the registry.
        splits: The examples of "train", "validation" and "test".
        origins: For each split, where it comes from, in words.
        fingerprint: A hash that changes when an example does, but not when a file moves.
        reading_notes: What reading has left out or decided, for the user to check.
    """

    kind: ClassVar[str]

    source: Source
    splits: Mapping[str, Sequence[Any]]
    origins: Mapping[str, str]
    fingerprint: str
    reading_notes: Sequence[str] = ()

    def content_of(self, example: Any) -> str:
        """Returns what a model reads of an example, by which `evaluate` knows it in any file."""
        return repr(example)

    def weights(self, split: str) -> np.ndarray | None:
        """Returns how much each example of a split counts, unless all count alike."""
        return None

    def learned_examples(self) -> Iterator[Any]:
        """Yields each example that trains a model or chooses it."""
        for split in ("train",) if self.selects_on_test else ("train", "validation"):
            yield from self.splits[split]

    def learned_keys(self) -> Iterator[str]:
        """Yields the keys by which a run remembers the `learned_examples`."""
        return map(self.content_of, self.learned_examples())

    @property
    def split_notes(self) -> list[str]:
        """The `reading_notes`, and a note if the user's test rows repeat training rows."""
        notes = list(self.reading_notes)
        if self._repeated_in_test:
            notes.append(
                f"{self._repeated_in_test:,} of the {self.sizes['test']:,} test examples are "
                "training examples too, which flatters the score. Remove them from one of the two "
                "splits."
            )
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


class Description(TypedDict):
    """What a model took from its data. Each kind adds fields, such as its words and classes.

    A description, a `ModelSpec` and the weights are enough to build a trained model again.

    Attributes:
        task: The task's name.
        data: The fingerprint of the data.
        encoding: The value of `--encoding`. Version 0.1.0 did not store it.
        requires: Python packages whose TensorFlow ops the export needs.
        rare_words: The value of `--keep_rare_words`. It is True if it is missing.
        tokenizer: The value of `--tokenizer`. It is 1 if it is missing.
    """

    kind: str
    task: str
    synthetic: bool
    data: str
    splitting: Splitting
    encoding: NotRequired[str]
    requires: NotRequired[list[str]]
    rare_words: NotRequired[bool]
    tokenizer: NotRequired[int]


def common_fields(data: TaskData, settings: ModelSettings) -> Description:
    """Returns the fields that every kind's description has."""
    return {
        "kind": data.kind,
        "task": data.source.name,
        "synthetic": data.source.synthetic,
        "data": data.fingerprint,
        "splitting": settings.splitting,
        "encoding": settings.encoding,
        "rare_words": settings.keep_rare_words,
        "tokenizer": settings.tokenizer,
    }
