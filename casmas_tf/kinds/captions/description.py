"""What a captioner takes from its training data: its words and the scale of its features."""

import collections
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from casmas_tf.data.task_data import Description, common_fields
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import as_record, read_record
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.settings import ModelSettings


class CaptionDescription(Description):
    """The description of a captioning task.

    Attributes:
        extraction: How casmas made the features from videos, or None if they came from elsewhere.
        feature_mean, feature_scale: Features are standardised with these.
    """

    max_frames: int
    max_words: int
    word_size: int
    beam_size: int
    length_penalty: float
    feature_width: int
    extraction: dict[str, Any] | None
    feature_scale: float
    feature_mean: NotRequired[list[float]]
    words: NotRequired[list[str]]


class FrontEnd(TypedDict):
    """What a zoo entry stores to standardise features in Keras."""

    feature_mean: list[float]
    feature_scale: float


def describe_captions(data: CaptionData, settings: ModelSettings) -> CaptionDescription:
    """Fixes the vocabulary and the features' scale, and records how the clips were split."""
    counts = collections.Counter(
        word
        for clip in data.splits["train"]
        for text in clip.captions
        for word in caption_words(text)[: settings.max_words]
    )
    frequent = counts.most_common(settings.vocabulary_size)
    words = [word for word, count in frequent if count >= settings.min_word_count]
    if not words:
        raise UserError(
            f"No word of the training captions of {data.source.name} occurs "
            f"--min_word_count={settings.min_word_count} times. Lower it, or add captions."
        )
    return {
        **common_fields(data, settings),
        "max_frames": settings.max_frames,
        "max_words": settings.max_words,
        "word_size": settings.word_size,
        "beam_size": settings.beam_size,
        "length_penalty": settings.length_penalty,
        "feature_width": len(data.mean),
        "extraction": dict(data.store.recipe) if data.store.recipe else None,
        "feature_scale": data.scale,
        "feature_mean": data.mean.tolist(),
        "words": words,
    }


def described(model: ExportedModel) -> CaptionDescription:
    """Returns the description on the card of an exported captioner."""
    return as_record(model.card, CaptionDescription, model.path)


def with_exported_fields(model: ExportedModel, front_end: Path | None) -> CaptionDescription:
    """Completes a zoo entry's description from its SavedModel and its `front_end` file."""
    if front_end is None:
        raise model.cannot_rebuild()

    from casmas_tf.kinds.captions.model.network import MARKS

    words = [word.decode().strip() for word in model.loaded.spellings.numpy()[len(MARKS) :]]
    mean = read_record(front_end, FrontEnd)["feature_mean"]
    return {**described(model), "words": words, "feature_mean": mean}
