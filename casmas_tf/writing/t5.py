"""Loads T5 or Flan-T5 (Raffel et al. 2020) into a `Transformer`."""

import functools
import math

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file

from casmas_tf.backbone.files import TOKENIZER, WEIGHTS, BackboneFiles, require_t5
from casmas_tf.preprocessing.pieces.tokenizer import PieceTokenizer
from casmas_tf.writing.transformer import Block, Transformer

_START = 2
"""T5's first ids are the start, the end and the unknown piece. Ours have the start last."""
_SIZES = {"width": "d_model", "layers": "num_layers", "heads": "num_heads"}
_SIZES |= {"head_size": "d_kv", "units": "d_ff"}


class T5:
    """The tokenizer and the weights of one checkpoint."""

    def __init__(self, files: BackboneFiles) -> None:
        config, self._files = files.json("config.json"), files
        is_gated = config.get("feed_forward_proj", "relu").startswith("gated")
        self._is_tied = config.get("tie_word_embeddings", True)
        self._block = Block(
            **{ours: config[theirs] for ours, theirs in _SIZES.items()},
            gated=is_gated,
            activation="gelu" if is_gated else "relu",
            sines=False,
            dropout=config.get("dropout_rate", 0.1),
        )
        self._tokenizer = PieceTokenizer(files.json(TOKENIZER))
        pieces = [piece.replace("\u2581", " ") for piece in self._tokenizer.pieces]
        self._spellings = tf.Variable(["", "", "", *pieces[_START + 1 :]], trainable=False)
        self._size, self.tracked = len(pieces), [*self._tokenizer.tracked, self._spellings]

    def ids(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns padded rows that end in `END`, and their lengths."""
        pieces = self._tokenizer(texts)
        ids = tf.pad(pieces.to_tensor(1), [[0, 0], [0, 1]], constant_values=1)
        ids = tf.where(ids > _START, ids, (ids - 1) % (_START + 1))
        return ids, tf.cast(pieces.row_lengths(), tf.int32) + 1

    def spelled(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._spellings, ids)

    def transformer(self, smoothing: float = 0.0) -> Transformer:
        """Returns the model with fresh weights."""
        sizes = self._size, self._size
        return Transformer(self._block, *sizes, 0, smoothing, is_tied=self._is_tied, start=_START)

    def load(self, model: Transformer) -> None:
        """T5 scales neither its attention nor an untied output layer, so the weights do that."""
        stored, block = load_file(self._files.folder / WEIGHTS), self._block
        order = [1, _START, 0, *range(_START + 1, self._size)]
        values = {"word_vectors": stored["shared.weight"][order]}
        if not self._is_tied:
            values["word_kernel"] = stored["lm_head.weight"][order] * math.sqrt(block.width)

        def kernel(path: str, *names: str) -> np.ndarray:
            return np.concatenate([stored[f"{path}.{name}.weight"] for name in names]).T

        for side, parts in {"encoder": ["own"], "decoder": ["own", "source"]}.items():
            values[f"{side}/last_scale"] = stored[f"{side}.final_layer_norm.weight"]
            first = f"{side}.block.0.layer.0.SelfAttention"
            values[f"{side}/distances"] = stored[f"{first}.relative_attention_bias.weight"]
            for layer in range(block.layers):
                ours, theirs = f"{side}/{layer}", f"{side}.block.{layer}.layer"
                for place, part in enumerate([*parts, "hidden"]):
                    values[f"{ours}/{part}_scale"] = stored[f"{theirs}.{place}.layer_norm.weight"]
                for place, part in enumerate(parts):
                    path = f"{theirs}.{place}.{'EncDec' if place else 'Self'}Attention"
                    values[f"{ours}/{part}_query"] = kernel(path, "q") * math.sqrt(block.head_size)
                    values[f"{ours}/{part}_key_value"] = kernel(path, "k", "v")
                    values[f"{ours}/{part}_output"] = kernel(path, "o")
                path = f"{theirs}.{len(parts)}.DenseReluDense"
                values[f"{ours}/hidden"] = kernel(
                    path, *(["wi_0", "wi_1"] if block.gated else ["wi"])
                )
                values[f"{ours}/output"] = kernel(path, "wo")
        for name, variable in model.variables.items():
            variable.assign(values[name].astype(np.float32))

    def training_seconds(self, source: float, target: float, batch_size: int) -> float:
        """Estimates one example of so many pieces on one core of a laptop."""
        block = self._block
        encoder, decoder = (
            block.layers * sum(map(math.prod, block.kernels(is_decoder=is_decoder).values()))
            for is_decoder in (False, True)
        )
        decoder += self._size * block.width
        return (
            0.15e-9 * (source * encoder + target * decoder)
            + 6e-9 * (encoder + decoder) / batch_size
        )


def t5_named(name: str) -> T5:
    return _loaded(require_t5(name))


_loaded = functools.lru_cache(1)(T5)
