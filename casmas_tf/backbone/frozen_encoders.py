"""Loads the frozen encoder that `--embeddings` names."""

import functools
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from casmas_tf.backbone.all_layers import IS_BACKBONE, AllLayers
from casmas_tf.backbone.files import BackboneFiles, find_backbone
from casmas_tf.errors import UserError
from casmas_tf.extras import loading
from casmas_tf.preprocessing.pretrained.encoder import LATEST, FrozenEncoder
from casmas_tf.preprocessing.pretrained.exports import export_folders, language_export
from casmas_tf.preprocessing.pretrained.hub_models import from_handle
from casmas_tf.preprocessing.pretrained.language_models import TrainedLanguageModel
from casmas_tf.preprocessing.pretrained.transformers import from_preset
from casmas_tf.preprocessing.pretrained.word_vectors import WordVectors

_log = logging.getLogger(__name__)


def load_encoder(name: str, tokenizer: int = LATEST) -> FrozenEncoder:
    """Loads an encoder. It is cached, so that all models of a run share it."""
    files = find_backbone(name) if tokenizer >= LATEST else None
    return _all_layers(files) if files else _other_encoder(name, tokenizer)


def encoder_of(record: Mapping[str, Any]) -> FrozenEncoder:
    load = load_encoder if IS_BACKBONE in record else _other_encoder
    encoder = load(record["name"], record.get("tokenizer", 1))
    if encoder.digest != record["digest"]:
        raise UserError(
            f"{record['name']} no longer has the weights that the task was learned with. Put those "
            "back, or start a new run."
        )
    return encoder


@functools.lru_cache(1)
def _all_layers(files: BackboneFiles) -> FrozenEncoder:
    _log.info("Loading %s.", files.name)
    with loading(f"--embeddings: cannot load {files.name}", "Give another encoder."):
        return AllLayers(files)


def _other_encoder(name: str, tokenizer: int) -> FrozenEncoder:
    return _load(name, os.stat(name).st_mtime_ns if os.path.exists(name) else 0).as_of(tokenizer)


@functools.lru_cache(1)
def _load(name: str, changed: int) -> FrozenEncoder:
    _log.info("Loading %s.", name)
    for_hub = name == "elmo" or name.startswith(("http://", "https://"))
    with loading(
        f"--embeddings: cannot load {name}",
        "Give learned, the run of a language model, elmo, a TF Hub address, hf://OWNER/NAME, a "
        "keras-hub preset, a folder that holds such a model, or a GloVe or word2vec text file.",
    ):
        if export := language_export(name):
            return TrainedLanguageModel(name, export)
        if export_folders(name):
            raise UserError(f"--embeddings: the model in {name} is not a language model.")
        if Path(name).is_file():
            return WordVectors(Path(name))
        if for_hub or Path(name, "saved_model.pb").exists():
            return from_handle(name)
        return from_preset(name)
