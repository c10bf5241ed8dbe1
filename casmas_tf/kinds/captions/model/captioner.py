"""What writes the captions of a trained model, in an evaluation and in the export."""

import abc
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.captions.model.decoding import BeamSearch, Decoded, attention_of
from casmas_tf.kinds.captions.model.network import CaptionModel


class Captioner(abc.ABC):
    """Reads `features`, [frames, width], in which the clips are concatenated."""

    @abc.abstractmethod
    def __call__(self, features: tf.Tensor, lengths: tf.Tensor) -> tuple[Decoded, tf.Tensor]:
        """Returns each clip's caption and its score."""

    @abc.abstractmethod
    def attention(
        self, features: tf.Tensor, lengths: tf.Tensor, words: tf.Tensor
    ) -> list[np.ndarray] | None:
        """Returns each clip's weights [words, frames], or None if the model has no network."""

    @property
    @abc.abstractmethod
    def weights(self) -> list[tf.Variable]: ...

    @property
    def resources(self) -> Mapping[str, tf.Variable]:
        """The other variables that an export must hold."""
        return {}


class BeamCaptioner(Captioner):
    """One network, and its beam search."""

    def __init__(
        self, model: CaptionModel, search: BeamSearch, architecture: tf.Tensor | None
    ) -> None:
        self._model, self._search, self._architecture = model, search, architecture

    def __call__(self, features: tf.Tensor, lengths: tf.Tensor) -> tuple[Decoded, tf.Tensor]:
        frames = self._model.encode(features, lengths, self._architecture)
        return self._search(self._model, frames, self._architecture)

    def attention(
        self, features: tf.Tensor, lengths: tf.Tensor, words: tf.Tensor
    ) -> list[np.ndarray]:
        return attention_by_frame(self._model, self._architecture, features, lengths, words)

    @property
    def weights(self) -> list[tf.Variable]:
        return self._model.weights


def attention_by_frame(
    model: CaptionModel,
    architecture: tf.Tensor | None,
    features: tf.Tensor,
    lengths: tf.Tensor,
    words: tf.Tensor,
) -> list[np.ndarray]:
    """See `Captioner.attention`."""
    frames = model.encode(features, lengths, architecture)
    weights = attention_of(model, frames, words, architecture).numpy()
    return [model.by_frame(own, int(count)) for own, count in zip(weights, lengths, strict=True)]
