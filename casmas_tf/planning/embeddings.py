"""Decides which pretrained encoder a run uses, and fetches it before any training."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

from casmas_tf.backbone.choosing import default_for, names_backbone
from casmas_tf.backbone.files import find_backbone
from casmas_tf.cells.choice import member_type
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.words import COMPOSING
from casmas_tf.errors import UserError
from casmas_tf.kinds.abilities import ReadsBackbone
from casmas_tf.kinds.registry import kind_named
from casmas_tf.planning.defaults import with_defaults
from casmas_tf.settings import ModelSettings, RunSettings
from casmas_tf.settings.model import AUTO, LEARNED

_SomeRun = TypeVar("_SomeRun", bound=RunSettings)

_log = logging.getLogger(__name__)


def with_default(
    settings: _SomeRun, datasets: Sequence[Dataset], *, searches_models: bool
) -> tuple[_SomeRun, list[str]]:
    """Like `with_embeddings`. Only a search of whole models downloads an encoder unasked."""
    if not searches_models:
        settings = with_defaults(settings, {"embeddings": LEARNED})
    return with_embeddings(settings, datasets, may_do_without=True)


def with_embeddings(
    settings: _SomeRun, datasets: Sequence[Dataset], *, may_do_without: bool
) -> tuple[_SomeRun, list[str]]:
    """Replaces `auto` with an encoder, and a hub model's name with one that has its revision.

    Returns:
        The settings, and a note if they are for learned vectors because no encoder could be had.
    """
    if settings.embeddings != AUTO:
        files = find_backbone(settings.embeddings) if has_backbone(settings, datasets) else None
        return dataclasses.replace(settings, embeddings=files.name) if files else settings, []
    learned = dataclasses.replace(settings, embeddings=LEARNED)
    has_table = bool(getattr(settings, "token_table", None))
    if settings.tokenizer < COMPOSING or has_table or not _all_can_read_one(datasets):
        return learned, []
    default = default_for([_kind(data).backbone_texts(data) for data in datasets])
    if 0 < getattr(settings, "max_weights", 0) < default.least_weights:
        _log.info("No pretrained encoder fits --max_weights, so word vectors are learned.")
        return learned, []
    try:
        if files := find_backbone(default.name):
            return dataclasses.replace(settings, embeddings=files.name), []
        raise UserError(f"{default.name} lacks some of its files.")
    except UserError as error:
        if not may_do_without:
            raise
        return learned, [
            "The pretrained encoder could not be had, so this search learns its word vectors, as "
            f"under --embeddings=learned. With few rows that scores far lower. {error}"
        ]


def has_backbone(settings: ModelSettings, datasets: Sequence[Dataset]) -> bool:
    """Returns whether `--embeddings` is an encoder that the tasks' members can share."""
    return names_backbone(settings) and _all_can_read_one(datasets)


def require_backbone(
    settings: ModelSettings, datasets: Sequence[Dataset], cells: Iterable[str]
) -> None:
    """Raises a `UserError` if one of the cells needs a pretrained encoder, and there is none."""
    for cell in cells:
        if member_type(cell).reads_backbone and not has_backbone(settings, datasets):
            raise UserError(
                f"{cell} needs a pretrained encoder of the BERT family, and texts, tagged "
                "sentences or passages. Give --embeddings=auto or --embeddings=hf://OWNER/NAME."
            )


def _all_can_read_one(datasets: Sequence[Dataset]) -> bool:
    kinds = [kind_named(data.kind) for data in datasets]
    readers = all(isinstance(kind, ReadsBackbone) for kind in kinds)
    return bool(kinds) and readers and all(_kind(data).backbone_texts(data) for data in datasets)


def _kind(data: Dataset) -> ReadsBackbone:
    kind = kind_named(data.kind)
    assert isinstance(kind, ReadsBackbone)
    return kind
