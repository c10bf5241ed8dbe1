"""What a captioner takes from its training data: its words and the scale of its features."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from casmas_tf.data.dataset import Description, common_fields
from casmas_tf.errors import UserError
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import as_record, read_record
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.settings import ModelSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec
from casmas_tf.writing.marks import MARKS


class CaptionDescription(Description):
    """The description of a captioning task.

    Attributes:
        extraction: How casmas made the features from videos, or None if they came from elsewhere.
        feature_mean, feature_scale: Features are standardised with these.
        grams: The number of n-grams that an ensemble knows. A lone network has none.
        bank: Whether an ensemble holds training captions. Those of casmas 0.2.0 do not say.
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
    bank: NotRequired[bool]


class FrontEnd(TypedDict):
    """What a zoo entry stores to standardise features in Keras."""

    feature_mean: list[float]
    feature_scale: float


def describe_captions(data: CaptionData, settings: ModelSettings) -> CaptionDescription:
    """Fixes the vocabulary and the features' scale, and records how the clips were split.

    The vocabulary is exported, so it has no word that only one clip's captions use.
    """
    counts, clips_with = collections.Counter[str](), collections.Counter[str]()
    for clip in data.splits["train"]:
        own = [word for text in clip.captions for word in caption_words(text)[: settings.max_words]]
        counts.update(own)
        clips_with.update(set(own))
    frequent = [word for word, count in counts.most_common() if count >= settings.min_word_count]
    if not frequent:
        raise UserError(
            f"No word of the training captions of {data.source.name} occurs "
            f"--min_word_count={settings.min_word_count} times. Lower it, or add captions."
        )
    words = [word for word in frequent if clips_with[word] > 1 or settings.keep_rare_words]
    if not words:
        raise UserError(
            f"No two training clips of {data.source.name} share a word that occurs "
            f"--min_word_count={settings.min_word_count} times, and a captioner learns no word of "
            "only one clip. Add clips."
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
        "words": words[: settings.vocabulary_size],
    }


def grid_of(description: CaptionDescription) -> int:
    """Returns the side of the grid in which a captioner sees a photo, or 0 if it is for videos."""
    return (description["extraction"] or {}).get("grid", 0)


def has_bank(choices: Choices) -> bool:
    """Whether a member is a linear path of casmas 0.2.0, which holds training clips."""
    return "anchors" in choices and "topics" not in choices


def uses_bank(members: Sequence[MemberSpec]) -> bool:
    """Whether such a linear path has a say in an ensemble, and so is exported with it."""
    return any(member["weight"] and has_bank(member["choices"]) for member in members)


def holds_training_captions(card: Mapping[str, Any]) -> bool:
    """Whether an export, of any kind, holds training captions and their clips' features.

    The card of a model of several tasks names no members, so there the descriptions tell.
    """
    if "grams" not in card:
        return any(map(holds_training_captions, card.get("tasks", {}).values()))
    if members := members_of(card):
        return uses_bank(members)
    return card.get("bank", True)


def described(model: ExportedModel) -> CaptionDescription:
    """Returns the description on the card of an exported captioner."""
    return as_record(model.card, CaptionDescription, model.path)


def with_exported_fields(model: ExportedModel, front_end: Path | None) -> CaptionDescription:
    """Completes a description from its SavedModel, and a lone network's `front_end` file."""
    if front_end is None and not hasattr(model.loaded, "feature_mean"):
        raise model.cannot_rebuild()

    import tensorflow as tf

    words = [word.decode().strip() for word in model.loaded.spellings.numpy()[len(MARKS) :]]
    if front_end:
        mean = read_record(front_end, FrontEnd)["feature_mean"]
    else:
        mean = tf.io.parse_tensor(model.loaded.feature_mean, tf.float32).numpy().tolist()
    return {**described(model), "words": words, "feature_mean": mean}
