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
        grams: The number of n-grams that an ensemble knows. A lone network has none.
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
    grams: NotRequired[int]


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
        **common_fields(data, settings),  # type: ignore[typeddict-item]
        "max_frames": data.store.grid**2 or settings.max_frames,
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


def grid_of(description: CaptionDescription) -> int:
    """Returns the side of the grid in which a captioner sees a photo, or 0 if it is for videos."""
    return (description["extraction"] or {}).get("grid", 0)


def described(model: ExportedModel) -> CaptionDescription:
    """Returns the description on the card of an exported captioner."""
    return as_record(model.card, CaptionDescription, model.path)


def with_exported_fields(model: ExportedModel, front_end: Path | None) -> CaptionDescription:
    """Completes a description from its SavedModel, and a lone network's `front_end` file."""
    if front_end is None and not hasattr(model.loaded, "feature_mean"):
        raise model.cannot_rebuild()

    import tensorflow as tf

    from casmas_tf.kinds.captions.model.network import MARKS

    words = [word.decode().strip() for word in model.loaded.spellings.numpy()[len(MARKS) :]]
    if front_end:
        mean = read_record(front_end, FrontEnd)["feature_mean"]
    else:
        mean = tf.io.parse_tensor(model.loaded.feature_mean, tf.float32).numpy().tolist()
    return {**described(model), "words": words, "feature_mean": mean}
