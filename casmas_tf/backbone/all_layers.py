"""A BERT-family model as a `FrozenEncoder`, for a network that reads a mix of all its layers."""

import dataclasses
from typing import Any

import tensorflow as tf

from casmas_tf.backbone.files import BackboneFiles
from casmas_tf.backbone.model import Backbone
from casmas_tf.preprocessing.pretrained.encoder import FrozenEncoder

IS_BACKBONE = "is_backbone"
"""A record without this key is of a model that keras-hub has loaded."""


class _WithAllPositions(BackboneFiles):
    """`--max_tokens` decides how much a network reads, and not the model's own habit."""

    @property
    def max_tokens(self) -> int:
        return self.architecture["positions"]


class AllLayers(FrozenEncoder):
    """The first layer is that of the word vectors. The special tokens' states are dropped."""

    is_exact = True

    def __init__(self, files: BackboneFiles) -> None:
        self._backbone = backbone = Backbone(_WithAllPositions(*dataclasses.astuple(files)), ())
        self._before, self._after = len(backbone.opening), len(backbone.tokenizer.after)
        self.most_tokens = backbone.max_tokens - self._before - self._after
        self.pieces, weights = backbone.tokenizer.pieces, backbone.weights(len(backbone.layers))
        tracked = [*weights, backbone.rows, *backbone.tokenizer.tracked]
        super().__init__(files.name, files.digest, tracked)

    @property
    def record(self) -> dict[str, Any]:
        return {**super().record, IS_BACKBONE: True}

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self._backbone.split(texts, whole=True)

    def layer_states(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        sequences, depths = self._backbone.sequences(tokens), range(len(self._backbone.layers) + 1)
        positions = sequences.layout.positions
        ends = tf.gather(sequences.lengths - self._after, sequences.layout.owners)
        kept = tf.where((positions >= self._before) & (positions < ends))[:, 0]
        states = tf.stack([tf.gather(sequences.states(depth), kept) for depth in depths], axis=1)
        return tf.ensure_shape(states, [None, None, self._backbone.architecture["width"]])
