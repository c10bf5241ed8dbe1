"""Turns raw input into the tensors that members read."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import tensorflow as tf

from casmas_tf.backbone.model import backbone_of
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.data.dataset import Description


@dataclasses.dataclass(frozen=True)
class Examples:
    """One split of a dataset, ready to be cut into batches inside a graph.

    Attributes:
        inputs: Maps positions in the split to what the members read of those examples.
        adjacent: Training batches are made of runs of this many consecutive examples. Raise it if
            consecutive examples share work, as the captions of one clip do.
    """

    size: int
    inputs: Callable[[tf.Tensor], Any]
    adjacent: int = 1


class Preprocessor(abc.ABC):
    """Does the same to a row in training as in the export. All members of a model share it.

    Attributes:
        description: What was fitted to the training rows, such as the vocabulary. A preprocessor
            may add to the description that it is given, and the model stores the result.
        backbone: The pretrained encoder that the members share, if the description names one.
    """

    def __init__(self, description: Description) -> None:
        self.description = description
        record = description.get("backbone")
        self.backbone: Any = backbone_of(record) if record else None

    @classmethod
    def for_model(cls, description: Any, shared: SharedWeights | None, data: Any) -> Self:
        """Serves as `ModelParts.preprocessor` if the description is all that it takes."""
        return cls(description)

    def load_pretrained(self) -> None:
        """Gives a model that is about to be trained the weights that a stored one restores."""
        return

    @abc.abstractmethod
    def prepare(self, data: Any) -> Mapping[str, Examples]:
        """Does the work that need not be repeated in every epoch, for each split of a dataset."""
