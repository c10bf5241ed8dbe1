"""Finds a pretrained encoder's files, and reads what they say of it. This needs no TensorFlow."""

import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

from casmas_tf.errors import UserError
from casmas_tf.extras import loading

HUB = "hf://"
WEIGHTS, TOKENIZER = "model.safetensors", "tokenizer.json"
POOLINGS = ("cls", "max", "mean", "mean_sqrt_len")

# The families that are read, and how many rows of each one's table of positions are never used.
_UNUSED_POSITIONS = {
    **dict.fromkeys(("bert", "distilbert"), 0),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert", "mpnet"), 2),
}
_SMALL_FILES = ["*.json", f"*_Dense/{WEIGHTS}"]
_E5_PREFIX = "query: "  # The E5 models name it only in their cards.


class Architecture(TypedDict):
    """The sizes of a Transformer encoder.

    Attributes:
        units: The width of a layer's feed-forward part.
        positions: The most tokens of one sequence, with the special ones.
    """

    family: str
    layers: int
    width: int
    heads: int
    units: int
    positions: int
    activation: str
    epsilon: float


@dataclasses.dataclass(frozen=True)
class BackboneFiles:
    """A folder in Hugging Face's layout, with or without sentence-transformers' further files.

    Attributes:
        name: `hf://OWNER/NAME@REVISION` with the full revision, or the folder's path.
        changed: When a folder's weights were written, so that new ones are loaded anew.
    """

    name: str
    folder: Path
    changed: int = 0

    def json(self, name: str) -> Any:
        """Returns the content of one of the files, or {} if the model does without it."""
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.is_file() else {}

    @functools.cached_property
    def digest(self) -> str:
        """The SHA-256 of the file of weights."""
        with (self.folder / WEIGHTS).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @functools.cached_property
    def architecture(self) -> Architecture:
        config = self.json("config.json")

        def first(*names: str) -> Any:
            return next(config[name] for name in names if name in config)

        return {
            "family": config["model_type"],
            "layers": first("num_hidden_layers", "n_layers"),
            "width": first("hidden_size", "dim"),
            "heads": first("num_attention_heads", "n_heads"),
            "units": first("intermediate_size", "hidden_dim"),
            "positions": config["max_position_embeddings"] - self.unused_positions,
            "activation": first("hidden_act", "activation"),
            "epsilon": config.get("layer_norm_eps", 1e-12),
        }

    @property
    def unused_positions(self) -> int:
        return _UNUSED_POSITIONS[self.json("config.json")["model_type"]]

    def modules(self, sort: str) -> list[str]:
        """Returns the folders of the sentence-transformers modules of a sort, such as "Dense"."""
        return [one["path"] for one in self.json("modules.json") if one["type"].endswith(sort)]

    @property
    def poolings(self) -> list[str]:
        """How the token states become one vector. The results of several are concatenated."""
        config = self.json(f"{next(iter(self.modules('Pooling')), 'none')}/config.json")
        given = config.get("pooling_mode") or [
            key.removeprefix("pooling_mode_")
            for key, is_on in config.items()
            if key.startswith("pooling_mode_") and is_on
        ]
        names = [given] if isinstance(given, str) else given or ["mean"]
        names = [re.sub("_tokens?$", "", name) for name in names]
        if unknown := [name for name in names if name not in POOLINGS]:
            raise UserError(f"{self.name} pools by {unknown[0]}, which is not supported.")
        return sorted(names, key=POOLINGS.index)

    @property
    def prefix(self) -> str:
        """What the model expects in front of a text."""
        config = self.json("config_sentence_transformers.json")
        if default := config.get("default_prompt_name"):
            return str(config["prompts"][default])
        title = self.name.partition("@")[0].rpartition("/")[2].lower()
        return _E5_PREFIX if re.search(r"(^|-)e5-", title) else ""

    @property
    def max_tokens(self) -> int:
        """The longest sequence that the model was meant to read."""
        most = self.architecture["positions"]
        return min(self.json("sentence_bert_config.json").get("max_seq_length") or most, most)


def find_backbone(name: str) -> BackboneFiles | None:
    """Returns the files that `--embeddings` names, or None if they are another sort of model.

    A hub model is downloaded unless it is in the hub's cache already, so a run works offline then.

    Raises:
        UserError: A hub model cannot be had.
    """
    return _find(name, _is_of_the_family)


def find_t5(name: str) -> BackboneFiles | None:
    """Like `find_backbone`, for T5 and Flan-T5."""
    return _find(name, _is_t5)


def require_t5(name: str) -> BackboneFiles:
    if files := find_t5(name):
        return files
    raise UserError(
        f"{name} cannot write texts. Name a T5 with {WEIGHTS} and {TOKENIZER}, such as "
        f"{HUB}google-t5/t5-small."
    )


def _find(name: str, suits: Callable[[BackboneFiles], bool]) -> BackboneFiles | None:
    if not name.startswith(HUB):
        if not os.path.isfile(weights := Path(name, WEIGHTS)):
            return None
        files = BackboneFiles(name, Path(name), weights.stat().st_mtime_ns)
        return files if _is_whole(files) and suits(files) else None
    with loading(f"Cannot download {name}", "Check the name and the network, or give a folder."):
        return _from_hub(name, suits)


@functools.cache
def _from_hub(name: str, suits: Callable[[BackboneFiles], bool]) -> BackboneFiles | None:
    import huggingface_hub

    repository, _, revision = name.removeprefix(HUB).partition("@")

    def files_in(folder: Path) -> BackboneFiles:
        return BackboneFiles(f"{HUB}{repository}@{folder.name}", folder)

    cached = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS, revision=revision or None)
    if isinstance(cached, str) and _is_whole(files := files_in(Path(cached).parent)):
        return files if suits(files) else None
    config = huggingface_hub.hf_hub_download(repository, "config.json", revision=revision or None)
    if not suits(files := files_in(Path(config).parent)):
        return None
    # The weights come last, so that the cache has them only if it has all the rest.
    for patterns in (_SMALL_FILES, [WEIGHTS]):
        huggingface_hub.snapshot_download(
            repository, revision=files.folder.name, allow_patterns=patterns
        )
    return files if _is_whole(files) else None


def _is_of_the_family(files: BackboneFiles) -> bool:
    config = files.json("config.json")
    is_absolute = config.get("position_embedding_type", "absolute") == "absolute"
    return config.get("model_type") in _UNUSED_POSITIONS and is_absolute


def _is_t5(files: BackboneFiles) -> bool:
    config = files.json("config.json")
    layers = config.get("num_layers")
    return config.get("model_type") == "t5" and config.get("num_decoder_layers", layers) == layers


def _is_whole(files: BackboneFiles) -> bool:
    return all((files.folder / name).is_file() for name in ("config.json", WEIGHTS, TOKENIZER))
