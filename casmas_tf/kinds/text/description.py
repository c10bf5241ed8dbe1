"""What a text model takes from its training data: its words, its classes and its columns."""

import dataclasses
from typing import Any, NotRequired

import numpy as np

from casmas_tf.cells.choice import LINEAR_TOKENS
from casmas_tf.data.task_data import Description
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import as_record
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.data.targets import TargetRecord, class_weights
from casmas_tf.settings import ModelSettings
from casmas_tf.settings.model import LEARNED


class TextDescription(Description, TargetRecord):
    """The description of a text task.

    Attributes:
        form: A key of `layouts.FORMS`, such as "pair" or "single".
        texts: The number of texts in an example.
        score_scale: In regression, the mean and the standard deviation of the training labels.
        tokenizer: The version of the word tokenizer. It is 1 if it is missing.
        weighting: The value of `--class_weights`. Version 0.1.0 did not store it.
        words: The vocabulary, if token vectors are learned.
        encoder: Identifies the frozen encoder, if token vectors come from one.
        subwords: In a model search, the subwords that were learned from the training texts.
        mean_tokens: In a model search, the mean length of a training text after cutting.
        token_table: The name and the width of the pretrained table, if the search had one.
        table_subwords: The subwords that were kept of that table.
    """

    form: str
    texts: int
    class_weights: list[float]
    score_scale: list[float] | None
    max_tokens: int
    columns: dict[str, str]
    unlabelled: list[str]
    tokenizer: NotRequired[int]
    weighting: NotRequired[list[str]]
    words: NotRequired[list[str]]
    encoder: NotRequired[dict[str, Any]]
    subwords: NotRequired[list[str]]
    mean_tokens: NotRequired[float]
    token_table: NotRequired[dict[str, Any]]
    table_subwords: NotRequired[list[str]]


def describe_texts(data: TextData, settings: ModelSettings) -> TextDescription:
    """Fixes the vocabulary and the target, and records how the files were read and split."""
    from casmas_tf.features.pretrained.choice import load_encoder
    from casmas_tf.features.words import Vocabulary

    labels = [example.label for example in data.splits["train"]]
    scores = np.array([] if data.classes else labels, float)
    target = data.target.record
    description: TextDescription = {
        "kind": data.kind,
        "task": data.source.name,
        "synthetic": data.source.synthetic,
        "form": data.form,
        "texts": len(data.splits["train"][0].texts),
        "classes": target["classes"],
        "metric": target["metric"],
        "positive": target["positive"],
        "class_weights": class_weights(settings.class_weights, data.target, labels),
        "score_scale": [float(scores.mean()), float(scores.std()) or 1.0] if scores.size else None,
        "weighting": list(settings.class_weights),
        "tokenizer": settings.tokenizer,
        "max_tokens": settings.max_tokens,
        "columns": dataclasses.asdict(data.files["train"].columns),
        "unlabelled": list(settings.unlabelled),
        "data": data.fingerprint,
        "splitting": settings.splitting,
        "encoding": settings.encoding,
    }
    if settings.embeddings != LEARNED:
        encoder = load_encoder(settings.embeddings)
        return {**description, "encoder": encoder.record, "requires": list(encoder.requires)}
    texts = [text for example in data.training_texts for text in example]
    size, max_tokens = settings.vocabulary_size, settings.max_tokens
    words = Vocabulary.learn(
        texts, size=size, max_tokens=max_tokens, tokenizer=settings.tokenizer
    ).words
    return {**description, "words": list(words)}


def for_linear(description: TextDescription) -> TextDescription:
    """Leaves out what only a network reads. The linear model also reads much longer texts."""
    kept: Any = {k: v for k, v in description.items() if k not in ("words", "encoder", "requires")}
    return kept | {"max_tokens": max(description["max_tokens"], LINEAR_TOKENS)}


def described(model: ExportedModel) -> TextDescription:
    """Returns the description on the card of an exported text model."""
    return as_record(model.card, TextDescription, model.path)


def exported_words(model: ExportedModel) -> list[str]:
    """Reads the vocabulary back from the export's lookup table."""
    import tensorflow as tf

    words, ids = tf.raw_ops.LookupTableExportV2(
        table_handle=model.loaded.vocabulary.resource_handle, Tkeys=tf.string, Tvalues=tf.int32
    )
    return [word.decode() for word in words.numpy()[ids.numpy().argsort()][1:]]
