"""Consensus decoding, which is also called minimum Bayes risk decoding."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.captions.ensemble.parts import Network, Part
from casmas_tf.kinds.captions.model.captioner import Captioner, attention_by_frame
from casmas_tf.kinds.captions.model.decoding import Decoded
from casmas_tf.kinds.captions.model.grams import Grams


class Consensus(Captioner):
    """Of all members' candidates, it takes the caption with the highest expected CIDEr.

    Args:
        parts: Each member, with its weight in the expected n-gram vector.
        feature_mean: It is exported only so that the model can be built again from its export.
    """

    def __init__(
        self, parts: Sequence[tuple[Part, float]], grams: Grams, feature_mean: Sequence[float]
    ) -> None:
        self._parts, self._grams, self._feature_mean = parts, grams, feature_mean

    def __call__(self, features: tf.Tensor, lengths: tf.Tensor) -> tuple[Decoded, tf.Tensor]:
        opinions = [part(features, lengths, self._grams) for part, _ in self._parts]
        expected = tf.add_n(
            [weight * one.expected for one, (_, weight) in zip(opinions, self._parts, strict=True)]
        )
        captions, vectors = tf.nest.map_structure(
            lambda *own: tf.concat(own, axis=1), *(one[:2] for one in opinions)
        )
        words, score = self._grams.best(captions, expected, vectors)
        return Decoded.of(words), score

    def attention(
        self, features: tf.Tensor, lengths: tf.Tensor, words: tf.Tensor
    ) -> list[np.ndarray] | None:
        """The mean over the networks with attention, as each of them reads the chosen caption."""
        networks = [part for part, _ in self._parts if isinstance(part, Network)]
        networks = [one for one in networks if one.model.options.attention] or networks[:1]
        found = [
            attention_by_frame(one.model, one.architecture, features, lengths, words)
            for one in networks
        ]
        return [np.mean(own, axis=0) for own in zip(*found, strict=True)] or None

    @property
    def weights(self) -> list[tf.Variable]:
        own = [variable for part, _ in self._parts for variable in part.variables.values()]
        return [*own, *self._grams.variables.values()]

    @property
    def resources(self) -> Mapping[str, tf.Variable]:
        mean = tf.io.serialize_tensor(tf.constant(self._feature_mean, tf.float32))
        return {"feature_mean": tf.Variable(mean, trainable=False)}
