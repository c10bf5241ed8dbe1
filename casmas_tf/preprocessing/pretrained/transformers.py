"""Transformers that read word pieces, through keras-hub."""

import hashlib
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.extras import import_extra
from casmas_tf.preprocessing.pretrained.encoder import FrozenEncoder, real_tokens
from casmas_tf.preprocessing.pretrained.tokenizing import Tokenizer, tokenizer_of

Layers = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], Sequence[tf.Tensor]]
"""Maps ids, their mask and their segments, [texts, steps], to each layer's states."""


class Transformer(FrozenEncoder):
    """A pretrained transformer. It adds the model's special tokens, and drops their states.

    Attributes:
        embedding: The Keras layer that holds the token vectors, if there is one.
    """

    requires = ("tensorflow_text",)
    embedding: Any = None

    def __init__(
        self,
        name: str,
        digest: str,
        weights: Sequence[Any],
        tokenizer: Tokenizer,
        layers: Layers,
        positions: int | None,
    ) -> None:
        self._tokenizer, self._layers, self.pieces = tokenizer, layers, tokenizer.pieces
        self._before, self._after = tokenizer.before, tokenizer.after
        self.most_tokens = positions and positions - len(self._before + self._after)
        super().__init__(name, digest, weights)
        self.tracked += tokenizer.tables

    @property
    def most_in_a_pair(self) -> int | None:
        """The most tokens in each of two texts that are read as one sequence."""
        return self.most_tokens and (self.most_tokens - 1 - self._doubles) // 2

    @property
    def _doubles(self) -> bool:
        return self._tokenizer.doubles_separator and self.is_exact

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self._tokenizer(texts) if self.is_exact else self._tokenizer.former_ids(texts)

    def layer_states(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        layers = self._read([tokens])[0]
        return tf.stack([real_tokens(one[:, len(self._before) :], tokens) for one in layers], 1)

    def pooled(self, texts: Sequence[tf.RaggedTensor]) -> tf.Tensor:
        """Reads one text, or two as one sequence. Gives the mean of the last layer's states."""
        layers, mask = self._read(texts)
        weights = tf.cast(mask, tf.float32)[..., None]
        return tf.reduce_sum(layers[-1] * weights, 1) / tf.maximum(tf.reduce_sum(weights, 1), 1)

    def freeze_pieces(self, is_frozen: Sequence[bool]) -> None:
        """Lets no gradient reach the vectors of some pieces. The tokens at the ends still learn."""
        mask, look_up = np.array(is_frozen), self.embedding.call
        mask[self._before + self._after] = False

        def call(ids: tf.Tensor, **options: Any) -> tf.Tensor:
            vectors = look_up(ids, **options)
            return tf.where(tf.gather(mask, ids)[..., None], tf.stop_gradient(vectors), vectors)

        self.embedding.call = call

    def _read(self, texts: Sequence[tf.RaggedTensor]) -> tuple[Sequence[tf.Tensor], tf.Tensor]:
        first, *others = texts

        def marks(ids: Sequence[int]) -> tf.Tensor:
            return tf.tile(tf.constant([ids], first.dtype), [first.nrows(), 1])

        parts = [tf.concat([marks(self._before), first, marks(self._after)], axis=1)]
        between = marks(self._after * self._doubles if self._after else self._before)
        parts += [tf.concat([between, text, marks(self._after)], axis=1) for text in others]
        ids = tf.concat(parts, axis=1)
        mask = tf.sequence_mask(ids.row_lengths(), dtype=tf.int32)
        segments = mask - tf.sequence_mask(parts[0].row_lengths(), tf.shape(mask)[1], tf.int32)
        return self._layers(
            ids.to_tensor(), mask, 0 * segments if self._doubles else segments
        ), mask


def from_preset(name: str) -> Transformer:
    backbone = import_extra("keras_hub", "pretrained").models.Backbone.from_preset(name)
    inputs = backbone.input if isinstance(backbone.input, Mapping) else {}
    inputs = {key: value for key, value in inputs.items() if not key.startswith("decoder_")}
    if not any(key.endswith("token_ids") for key in inputs):
        raise UserError(f"{name} is a {type(backbone).__name__}, which reads no text.")
    if not any(key.endswith("padding_mask") for key in inputs):
        raise UserError(f"{name} cannot ignore padding, so its answers would depend on the batch.")
    model, tokenizer = keras.Model(inputs, _layer_outputs(backbone)), tokenizer_of(name, backbone)

    def layers(ids: tf.Tensor, mask: tf.Tensor, segments: tf.Tensor) -> Sequence[tf.Tensor]:
        given = {"token_ids": ids, "padding_mask": mask, "segment_ids": segments}
        return model({key: given[key.removeprefix("encoder_")] for key in inputs}, training=False)

    digest = hashlib.sha256(json.dumps(sorted(tokenizer.pieces)).encode())
    for weight in model.weights:
        digest.update(weight.numpy().tobytes())
    tracked = [variable.value for variable in model.variables]
    positions = getattr(backbone, "max_sequence_length", None)
    built = Transformer(name, digest.hexdigest(), tracked, tokenizer, layers, positions)
    built.embedding = backbone.token_embedding
    return built


def _layer_outputs(backbone: Any) -> list[Any]:
    """Returns the symbolic input of every call of a transformer block, then the final output.

    `block.input` is not enough, because ALBERT calls the same block many times. Cloning the model
    with its existing layers replays each call, and makes no new weights.
    """
    blocks = getattr(backbone, "encoder_transformer_layers", None) or backbone.transformer_layers
    block_inputs: dict[Any, list[Any]] = {block: [] for block in keras.tree.flatten(list(blocks))}

    def record_call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if layer in block_inputs:
            block_inputs[layer].append(keras.tree.flatten([args, kwargs])[0])
        return layer(*args, **kwargs)

    clone = keras.models.clone_model(backbone, backbone.input, lambda layer: layer, record_call)
    output = clone.output
    if isinstance(output, Mapping):
        output = output.get("sequence_output", output.get("encoder_sequence_output"))
    return [*itertools.chain(*block_inputs.values()), output]
