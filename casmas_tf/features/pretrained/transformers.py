"""Transformers that read word pieces, through keras-hub."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.features.extras import import_extra
from casmas_tf.features.pretrained.encoder import FrozenEncoder, real_tokens

# Only the tokenizers' TensorFlow path can be exported.
IN_GRAPH = {"_allow_python_workflow": False}

Layers = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], Sequence[tf.Tensor]]
"""Maps ids, their mask and their segments, [texts, steps], to each layer's states."""


class Transformer(FrozenEncoder):
    """A pretrained transformer. It adds the model's special tokens, and drops their states."""

    requires = ("tensorflow_text",)

    def __init__(
        self,
        name: str,
        digest: str,
        tracked: Sequence[Any],
        tokenizer: Any,
        layers: Layers,
        positions: int | None,
    ) -> None:
        self._layers, family = layers, type(tokenizer).__name__
        if hasattr(tokenizer, "merges"):
            tokenizer.tokenize(tf.constant(["a"]))  # This builds its tables.
            tokenizer.cache = _NoWordCache(tokenizer)
        self._tokenize = (
            _as_albert(tokenizer) if family == "AlbertTokenizer" else tokenizer.tokenize
        )
        self._before = [] if family == "T5Tokenizer" else [tokenizer.start_token_id]
        self._after = [] if family == "GPT2Tokenizer" else [tokenizer.end_token_id]
        self.most_tokens = positions and positions - len(self._before + self._after)
        self.pieces = [tokenizer.id_to_token(n) for n in range(tokenizer.vocabulary_size())]
        super().__init__(name, digest, tracked)
        tables = (tf.Module, tf.saved_model.experimental.TrackableResource)
        self.tracked += [part for part in vars(tokenizer).values() if isinstance(part, tables)]

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self._tokenize(texts)

    def layer_states(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        layers = self._read([tokens])[0]
        return tf.stack([real_tokens(one[:, len(self._before) :], tokens) for one in layers], 1)

    def pooled(self, texts: Sequence[tf.RaggedTensor]) -> tf.Tensor:
        """Reads one text, or two as one sequence. Gives the mean of the last layer's states."""
        layers, mask = self._read(texts)
        weights = tf.cast(mask, tf.float32)[..., None]
        return tf.reduce_sum(layers[-1] * weights, 1) / tf.maximum(tf.reduce_sum(weights, 1), 1)

    def _read(self, texts: Sequence[tf.RaggedTensor]) -> tuple[Sequence[tf.Tensor], tf.Tensor]:
        first, *others = texts

        def marks(ids: Sequence[int]) -> tf.Tensor:
            return tf.tile(tf.constant([ids], first.dtype), [first.nrows(), 1])

        parts = [tf.concat([marks(self._before), first, marks(self._after)], axis=1)]
        between = marks([] if self._after else self._before)
        parts += [tf.concat([between, text, marks(self._after)], axis=1) for text in others]
        ids = tf.concat(parts, axis=1)
        mask = tf.sequence_mask(ids.row_lengths(), dtype=tf.int32)
        segments = mask - tf.sequence_mask(parts[0].row_lengths(), tf.shape(mask)[1], tf.int32)
        return self._layers(ids.to_tensor(), mask, segments), mask


class _NoWordCache:
    """Replaces the word cache of keras-hub's byte-pair tokenizers, and merges each word anew.

    In an export, the real cache would hold the words of earlier texts, and grow with every request.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def insert(self, words: tf.Tensor, merged: tf.Tensor) -> None:
        self._merged = merged

    def lookup(self, words: tf.Tensor) -> tf.Tensor:
        # Merging fails on an empty batch or an empty word, so neither is passed to it.
        distinct, places = tf.unique(tf.concat([tf.where(words == "", "a", words), ["a"]], axis=0))
        self._tokenizer._bpe_merge_and_update_cache_tf(distinct)
        whole = tf.constant(["", *(self._tokenizer.unsplittable_tokens or ())])
        merged = tf.gather(self._merged, places[:-1])
        return tf.where(tf.reduce_any(words[:, None] == whole, axis=1), words, merged)


def _as_albert(tokenizer: Any) -> Callable[[tf.Tensor], tf.RaggedTensor]:
    """ALBERT was trained without case or accents, and with no comma joined to a digit.

    keras-hub leaves all that to the caller.
    """
    text = import_extra("tensorflow_text", "pretrained")
    pieces = tokenizer.get_vocabulary()
    ids = {piece: number for number, piece in enumerate(pieces)}

    def parts(piece: str) -> list[str]:
        if not re.search(r"\d,$", piece):
            return [piece]
        stem = piece[:-1]
        cut = max((end for end in range(len(piece)) if stem[:end] in ids), default=len(piece))
        return [piece[:cut], *piece[cut:]]

    table = tf.ragged.constant([[ids[part] for part in parts(piece)] for piece in pieces], tf.int32)

    def tokenize(texts: tf.Tensor) -> tf.RaggedTensor:
        texts = tf.strings.lower(text.normalize_utf8(texts, "NFKD"), encoding="utf-8")
        tokens = tokenizer.tokenize(tf.strings.regex_replace(texts, r"\p{Mn}", ""))
        return tf.gather(table, tokens).merge_dims(1, 2)

    return tokenize


def from_preset(name: str) -> Transformer:
    backbone = import_extra("keras_hub", "pretrained").models.Backbone.from_preset(name)
    inputs = backbone.input if isinstance(backbone.input, Mapping) else {}
    inputs = {key: value for key, value in inputs.items() if not key.startswith("decoder_")}
    if not any(key.endswith("token_ids") for key in inputs):
        raise UserError(f"{name} is a {type(backbone).__name__}, which reads no text.")
    model, tokenizer = keras.Model(inputs, _layer_outputs(backbone)), tokenizer_of(name, backbone)

    def layers(ids: tf.Tensor, mask: tf.Tensor, segments: tf.Tensor) -> Sequence[tf.Tensor]:
        given = {"token_ids": ids, "padding_mask": mask, "segment_ids": segments}
        return model({key: given[key.removeprefix("encoder_")] for key in inputs}, training=False)

    digest = hashlib.sha256(json.dumps(sorted(tokenizer.get_vocabulary())).encode())
    for weight in model.weights:
        digest.update(weight.numpy().tobytes())
    tracked = [variable.value for variable in model.variables]
    positions = getattr(backbone, "max_sequence_length", None)
    return Transformer(name, digest.hexdigest(), tracked, tokenizer, layers, positions)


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


def tokenizer_of(name: str, backbone: Any) -> Any:
    """Loads the tokenizer of a preset, in the form that can be exported."""
    keras_hub = import_extra("keras_hub", "pretrained")
    try:
        tokenizer = keras_hub.tokenizers.Tokenizer.from_preset(name, **IN_GRAPH)
    except (FileNotFoundError, KeyError):
        if not isinstance(backbone, keras_hub.models.BertBackbone):
            raise
        # Google's small BERTs come with nothing but a vocabulary.
        return bert_tokenizer(_vocabulary_path(name))
    if getattr(tokenizer, "lowercase", False):  # As BERT's own does, or "Café" would be unknown.
        tokenizer.strip_accents = True
    return tokenizer


def _vocabulary_path(preset: str) -> str:
    """Returns the path of the preset's `vocab.txt`, downloading the file from a hub if needed."""
    scheme, _, handle = preset.partition("://")
    if scheme == "hf":
        return import_extra("huggingface_hub", "pretrained").hf_hub_download(handle, "vocab.txt")
    if scheme == "kaggle":
        return import_extra("kagglehub", "pretrained").model_download(handle, "vocab.txt")
    return f"{preset}/vocab.txt"


def bert_tokenizer(vocabulary_path: str) -> Any:
    with tf.io.gfile.GFile(vocabulary_path, "rb") as file:
        words = [line.decode() for line in file.read().splitlines()]
    uncased = not any(word.isascii() and word.istitle() and word.isalpha() for word in words)
    return import_extra("keras_hub", "pretrained").tokenizers.BertTokenizer(
        words, lowercase=uncased, strip_accents=uncased, **IN_GRAPH
    )
