"""What a text model takes from its training data: its words, its classes and its columns."""

import collections
import dataclasses
import statistics
import unicodedata
from typing import Any, NotRequired, TypedDict

import numpy as np

from casmas_tf.cells.choice import LINEAR_TOKENS
from casmas_tf.data.dataset import Description, common_fields
from casmas_tf.data.labels import label_key
from casmas_tf.data.words import COMPOSING, words_of
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import as_record
from casmas_tf.kinds.text.data.notes import sample
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.data.targets import Target, TargetRecord, class_weights
from casmas_tf.settings import ModelSettings

_RAMPS, _MOST_CATEGORIES = 8, 200


class Vocabularies(TypedDict):
    words: list[str]
    subwords: list[str]


class TextDescription(Description, TargetRecord):
    """The description of a text task.

    Attributes:
        form: A key of `layouts.FORMS`, such as "pair" or "single".
        texts: The number of texts in an example.
        score_scale: In regression, the mean and the standard deviation of the training labels.
        layout: The published layout of the training file, such as "SST", or else empty.
        weighting: The value of `--class_weights`.
        words: The vocabulary, if token vectors are learned.
        encoder: Identifies the frozen encoder, if token vectors come from one.
        subwords: In a model search, the subwords that were learned from the training texts.
        mean_tokens: In a model search, the mean length of a training text after cutting.
        training_examples: In a model search, their number.
        token_table: The name and the width of the pretrained table, if the search had one.
        table_subwords: The subwords that were kept of that table.
        earlier_vocabulary: That of the earlier task whose frozen vectors a network reads.
        mean_words: The mean length of a training text as the linear path reads it.
        temperature, thresholds: What calibration has found. See `TextObjective`.
        score_line: In regression, the slope and the intercept that fit the outputs to the metric.
        numeric_columns, categorical_columns: What the model reads beside the texts, in order.
        quantiles: For each numeric column, the distinct quantiles of its training values.
        categories: For each categorical column, its most frequent training values.
        pictures: If each row has a picture, the image models that make its features.
        searched_classes: If rows were added or classes renamed, those of the searched members.
        former_classes: The class that each earlier name now belongs to, or "" if it was dropped.
    """

    form: str
    texts: int
    class_weights: list[float]
    score_scale: list[float] | None
    max_tokens: int
    columns: dict[str, str]
    unlabelled: list[str]
    layout: NotRequired[str]
    weighting: list[str]
    words: NotRequired[list[str]]
    encoder: NotRequired[dict[str, Any]]
    subwords: NotRequired[list[str]]
    mean_tokens: NotRequired[float]
    training_examples: NotRequired[int]
    token_table: NotRequired[dict[str, Any]]
    table_subwords: NotRequired[list[str]]
    earlier_vocabulary: NotRequired[Vocabularies]
    mean_words: NotRequired[float]
    temperature: NotRequired[float]
    thresholds: NotRequired[list[float]]
    score_line: NotRequired[list[float]]
    numeric_columns: NotRequired[list[str]]
    categorical_columns: NotRequired[list[str]]
    quantiles: NotRequired[list[list[float]]]
    categories: NotRequired[list[list[str]]]
    pictures: NotRequired[dict[str, Any]]
    searched_classes: NotRequired[list[str]]
    former_classes: NotRequired[dict[str, str]]


def describe_texts(data: TextData, settings: ModelSettings) -> TextDescription:
    """Fixes the vocabulary and the target, and records how the files were read and split."""
    from casmas_tf.backbone.frozen_encoders import load_encoder
    from casmas_tf.preprocessing.words import Vocabulary

    labels = [example.label for example in data.splits["train"]]
    scores = np.array([] if data.classes else labels, float)
    rows, texts = zip(*data.texts_for_vocabulary(rare_words=settings.keep_rare_words), strict=True)
    lengths = (len(words_of(text, settings.tokenizer)) for text in sample(texts))
    description: TextDescription = {
        **common_fields(data, settings),  # type: ignore[typeddict-item]
        "form": data.form,
        "texts": len(data.splits["train"][0].texts),
        "classes": list(data.classes),
        "metric": data.target.metric,
        "positive": data.target.positive,
        "mean_words": statistics.fmean(min(length, LINEAR_TOKENS) for length in lengths),
        "class_weights": class_weights(settings.class_weights, data.target, labels),
        "score_scale": [float(scores.mean()), float(scores.std()) or 1.0] if scores.size else None,
        "weighting": list(settings.class_weights),
        "layout": data.files["train"].layout,
        "max_tokens": settings.max_tokens,
        "columns": dataclasses.asdict(data.files["train"].columns),
        "unlabelled": list(settings.unlabelled),
    }
    if data.target.is_multi_label:
        description["separator"] = data.target.separator
    if data.files["train"].numeric or data.files["train"].categorical:
        description = _with_columns(description, data, settings)
    if data.files["train"].columns.image:
        from casmas_tf.pictures.grids import recipe_of

        description["pictures"] = recipe_of(settings.absolute_backbones)
    if settings.names_pretrained:
        encoder = load_encoder(settings.embeddings, settings.tokenizer)
        return {**description, "encoder": encoder.record, "requires": list(encoder.requires)}
    size, max_tokens = settings.vocabulary_size, settings.max_tokens
    words = Vocabulary.learn(
        texts,
        size=size,
        max_tokens=max_tokens,
        tokenizer=settings.tokenizer,
        rows=None if settings.keep_rare_words else rows,
    ).words
    return {**description, "words": list(words)}


def _with_columns(
    description: TextDescription, data: TextData, settings: ModelSettings
) -> TextDescription:
    file, shares = data.files["train"], np.linspace(0, 1, _RAMPS + 1)
    columns = list(zip(*(one.fields for one in data.splits["train"]), strict=True))
    columns = columns[: len(file.numeric) + len(file.categorical)]
    for name, fields in zip([*file.numeric, *file.categorical], columns, strict=True):
        if not any(fields):
            raise UserError(f"{file.name}: the column {name!r} is empty in every training row.")
    numbers = (np.array([*filter(None, own)], float) for own in columns[: len(file.numeric)])
    categories, least = [], 1 if settings.keep_rare_words else 2
    for values in columns[len(file.numeric) :]:
        if settings.tokenizer >= COMPOSING:
            values = tuple(unicodedata.normalize("NFC", value) for value in values)
        counts = collections.Counter(map(str.lower, values)).most_common(_MOST_CATEGORIES)
        categories.append([value for value, count in counts if count >= least] or [""])
    return {
        **description,
        "numeric_columns": list(file.numeric),
        "categorical_columns": list(file.categorical),
        "quantiles": [
            np.unique(np.quantile(own, shares).astype(np.float32)).tolist() for own in numbers
        ],
        "categories": categories,
    }


def member_classes(description: TextDescription) -> list[str]:
    """Returns the classes that a model's members were trained on."""
    return description.get("searched_classes", description["classes"])


def output_names(description: TextDescription) -> list[str]:
    """Names a member's outputs. A later task starts from an earlier task's output of that name."""
    if description["form"] == "choice":
        return ["(choice)"]
    keys = [label_key(label) for label in member_classes(description)] or ["(score)"]
    return keys if len({*keys}) == len(keys) else list(member_classes(description))


def texts_read(description: TextDescription) -> int:
    """Counts the texts that are read for an example. A choice has a pair for each alternative."""
    texts = description["texts"]
    return 1 if texts == 1 else 2 * (texts - 1)


def further_columns(description: TextDescription) -> tuple[list[str], list[str]]:
    """Returns the names of the numeric columns that a model reads, and of the categorical ones."""
    return description.get("numeric_columns", []), description.get("categorical_columns", [])


def has_fields(description: TextDescription) -> bool:
    return any(further_columns(description)) or "pictures" in description


def require_plain(feature: str, target: Target, *, has_columns: bool) -> None:
    """Refuses a feature that can handle neither further columns nor several labels a row."""
    if target.is_multi_label or has_columns:
        what = (
            "numeric or categorical columns, or pictures" if has_columns else "several labels a row"
        )
        raise UserError(f"{feature} does not work with {what}.")


def for_linear(description: TextDescription) -> TextDescription:
    """Leaves out what only a network reads. The linear model also reads much longer texts."""
    kept: Any = {k: v for k, v in description.items() if k not in ("words", "encoder", "requires")}
    return kept | {"max_tokens": max(description["max_tokens"], LINEAR_TOKENS)}


def described(model: ExportedModel) -> TextDescription:
    """Returns the description on the card of an exported text model."""
    return as_record(model.card, TextDescription, model.path)


def exported_vocabularies(model: ExportedModel) -> Any:
    """Reads the description's bulky fields back from the export's lookup tables."""
    tables = {"words": "vocabulary", "subwords": "subwords", "table_subwords": "table_subwords"}
    found: dict[str, Any] = {
        field: model.lookup_keys(table)
        for field, table in tables.items()
        if hasattr(model.loaded, table)
    }
    if hasattr(model.loaded, "earlier_words"):
        fields = ("words", "subwords")
        found["earlier_vocabulary"] = {
            name: model.lookup_keys(f"earlier_{name}") for name in fields
        }
    return found
