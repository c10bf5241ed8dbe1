"""What every kind of task has in common once it has been read."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NotRequired, TypedDict

from casmas_tf.data.sources import Source
from casmas_tf.settings.data import DataSettings, Splitting


class TaskData:
    """A task's checked examples. Each kind subclasses this with a frozen dataclass.

    Attributes:
        kind: The name of the kind in the registry.
        splits: The examples of "train", "validation" and "test".
        origins: For each split, where it comes from, in words.
        fingerprint: A hash that changes when an example does, but not when a file moves.
    """

    kind: ClassVar[str]

    source: Source
    splits: Mapping[str, Sequence[Any]]
    origins: Mapping[str, str]
    fingerprint: str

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
    """

    kind: str
    task: str
    synthetic: bool
    data: str
    splitting: Splitting
    encoding: NotRequired[str]
    requires: NotRequired[list[str]]


def common_fields(data: TaskData, settings: DataSettings) -> Description:
    """Returns the fields that every kind's description has."""
    return {
        "kind": data.kind,
        "task": data.source.name,
        "synthetic": data.source.synthetic,
        "data": data.fingerprint,
        "splitting": settings.splitting,
        "encoding": settings.encoding,
    }
