"""Reads a pretrained encoder's weights into one layout, whichever family the model is of."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # It teaches NumPy the bfloat16 of some files.
import numpy as np
import safetensors

from casmas_tf.backbone.files import WEIGHTS, BackboneFiles

Arrays = Mapping[str, np.ndarray]

# What BERT, DistilBERT and MPNet call each part of a layer.
_PARTS = {
    "query": ("attention.self.query", "attention.q_lin", "attention.attn.q"),
    "key": ("attention.self.key", "attention.k_lin", "attention.attn.k"),
    "value": ("attention.self.value", "attention.v_lin", "attention.attn.v"),
    "merge": ("attention.output.dense", "attention.out_lin", "attention.attn.o"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm", "attention.LayerNorm"),
    "expand": ("intermediate.dense", "ffn.lin1"),
    "contract": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}
_ROWS_A_READ = 16_384


class Checkpoint:
    """The weights in a model's file. Kernels are [inputs, outputs], and all are float32."""

    def __init__(self, files: BackboneFiles) -> None:
        self._files = files
        self._file = _opened(files.folder)
        self._names = {_plain(name): name for name in self._file.keys()}  # noqa: SIM118

    def word_table(self, ids: np.ndarray) -> np.ndarray:
        """Returns the rows of these ascending ids. The whole table is never in memory."""
        table = self._file.get_slice(self._names["embeddings.word_embeddings.weight"])
        parts = np.array_split(ids, -(-len(ids) // _ROWS_A_READ))
        rows = [table[int(part[0]) : int(part[-1]) + 1][part - part[0]] for part in parts]
        return np.concatenate(rows, dtype=np.float32)

    def embeddings(self, positions: int) -> Arrays:
        """Returns what is added to the words' vectors, and the normalization of the sum."""
        first = self._files.unused_positions
        arrays = {
            "positions": self._read("embeddings.position_embeddings.weight")[first:][:positions],
            "norm_scale": self._read("embeddings.LayerNorm.weight"),
            "norm_bias": self._read("embeddings.LayerNorm.bias"),
        }
        optional = {
            "segments": "embeddings.token_type_embeddings.weight",
            "distances": "encoder.relative_attention_bias.weight",
        }
        return arrays | {key: self._read(n) for key, n in optional.items() if n in self._names}

    def layer(self, number: int) -> Arrays:
        """Returns a layer. "heads" has each head's query, key and value side by side."""
        arrays = {}
        for part, names in _PARTS.items():
            stems = (f"layer.{number}.{name}" for name in names)
            stem = next(stem for stem in stems if f"{stem}.weight" in self._names)
            role = "scale" if part.endswith("norm") else "kernel"
            arrays[f"{part}_{role}"] = self._read(f"{stem}.weight").T
            arrays[f"{part}_bias"] = self._read(f"{stem}.bias")
        heads = self._files.architecture["heads"]
        for role in ("kernel", "bias"):
            three = [arrays.pop(f"{part}_{role}") for part in ("query", "key", "value")]
            outer = three[0].shape[:-1]
            by_head = np.stack([one.reshape(*outer, heads, -1) for one in three], axis=-2)
            arrays[f"heads_{role}"] = by_head.reshape(*outer, -1)
        return arrays

    def projections(self) -> list[tuple[Arrays, str]]:
        """Returns the dense layers that follow the pooling, each with its activation."""
        layers = list[tuple[Arrays, str]]()
        for folder in self._files.modules("Dense"):
            file = _opened(self._files.folder / folder)
            kernel = file.get_tensor("linear.weight").T.astype(np.float32)
            config = self._files.json(f"{folder}/config.json")
            bias = file.get_tensor("linear.bias") if config["bias"] else np.zeros(kernel.shape[1])
            activation = config["activation_function"].rpartition(".")[2].lower()
            layers.append(({"kernel": kernel, "bias": bias.astype(np.float32)}, activation))
        return layers

    def _read(self, name: str) -> np.ndarray:
        return self._file.get_tensor(self._names[name]).astype(np.float32)


def _opened(folder: Path) -> Any:
    return safetensors.safe_open(folder / WEIGHTS, "np")


def _plain(name: str) -> str:
    """Drops the prefix of a model with a task's head, and renews the oldest files' names.

    >>> _plain("bert.encoder.layer.0.output.LayerNorm.gamma")
    'layer.0.output.LayerNorm.weight'
    """
    name = re.sub(r"^(bert|distilbert|roberta|mpnet)\.", "", name)
    name = re.sub(r"^(encoder|transformer)\.(?=layer)", "", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
