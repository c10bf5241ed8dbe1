"""The signatures of an exported model of texts, and how to call them on many rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.features.split_words import SPLITTERS
from casmas_tf.features.words import tokenize
from casmas_tf.files import read_record
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.description import described
from casmas_tf.kinds.text.model.abilities import EncodesTexts
from casmas_tf.kinds.text.model.columns import ColumnFeatures
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.member import Network

_TEXTS = tf.TensorSpec([None], tf.string)
_ROWS_APART = "rows_apart"
"""An export with this attribute answers each row of a batch as it would alone. See `ask_apart`."""


def text_servable(model: Ensemble) -> Servable:
    """`encode` gives the vectors of the first network, or else of another member that has any."""
    objective, columns = model.objective, model.preprocessor.columns
    count, members = model.description["texts"], [member.extract() for member in model.used]
    reader, held = model.preprocessor.for_export(members)
    classes, resources = objective.target.classes, dict(held.resources)
    resources[_ROWS_APART] = tf.Module()
    if classes:
        resources["labels"] = tf.Variable(list(classes), trainable=False, name="labels")

    specs = {"text": _TEXTS} if count == 1 else {"first": _TEXTS, "second": _TEXTS}
    if count > 2:
        specs = {"first": _TEXTS, "choices": tf.TensorSpec([None, count - 1], tf.string)}

    @signature(**specs, **columns.inputs)
    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        first, *others = inputs[: len(specs)]
        # The lists are joined and parted again, so unequal ones would be paired wrongly.
        message = (
            "first and the other input must hold equally many texts"
            if len(inputs) == len(specs)
            else "all inputs must have equally many rows"
        )
        checks = [
            tf.debugging.assert_equal(tf.size(first), tf.shape(x)[0], message) for x in inputs[1:]
        ]
        others = tf.unstack(others[0], axis=1) if count > 2 else others
        with tf.control_dependencies(checks):
            tokens = reader(tf.identity(tf.concat([first, *others], axis=0)))
        if fields := dict(zip(columns.inputs, inputs[len(specs) :], strict=True)):
            tokens = columns.added_to(tokens, columns.compact(**fields))
        answers = objective.answers(objective.combine(members, tokens))
        if not classes:
            return {"score": answers}
        return {"label": objective.labels(answers, resources["labels"]), "probabilities": answers}

    signatures = {"serving_default": serve}
    if encoding := [member for member in members if isinstance(member, EncodesTexts)]:
        encoder = max(encoding, key=lambda member: isinstance(member, Network))

        @signature(text=_TEXTS)
        def encode(text: tf.Tensor) -> dict[str, tf.Tensor]:
            return {"vectors": encoder.text_vectors(reader(text))}

        signatures["encode"] = encode
    return Servable(signatures, held.weights, resources)


class _StoredWords(TypedDict):
    words: list[str]
    tokenizer: NotRequired[int]


def keras_front_end(record: Path, kernel: np.ndarray) -> keras.Sequential:
    """Builds Keras layers that turn strings [batch] into masked word vectors."""
    # Keras keeps id 0 for padding, and 1 for the unknown word.
    table = np.concatenate([np.zeros_like(kernel[:1]), kernel])
    stored = read_record(record, _StoredWords)
    words, split = stored["words"], SPLITTERS[stored.get("tokenizer", 1)]
    front_end = keras.Sequential(
        [
            keras.Input((), dtype="string"),
            keras.layers.TextVectorization(standardize=None, split=split, vocabulary=words),
            keras.layers.Embedding(*table.shape, mask_zero=True),
        ]
    )
    front_end.layers[-1].set_weights([table])
    # An enclosing Sequential casts its input to its first layer's type.
    front_end.dtype_policy = "string"
    return front_end


def ask_apart(
    model: ExportedModel, columns: ColumnFeatures, questions: Sequence[Question]
) -> np.ndarray:
    """Like `ask_export`, but each question gets the answer that it would get alone.

    In an export of casmas 0.2.0, the `similarity` flag reads the padding of the batch. So such an
    export is asked in groups of questions whose longest texts have equally many tokens.
    """
    members = (one for one in members_of(model.card) if one["weight"])
    has_flag = len(questions[0].texts) > 1 and any(m["choices"].get("similarity") for m in members)
    if not has_flag or hasattr(model.loaded, _ROWS_APART):
        return ask_export(model.loaded, columns, questions)
    description, groups = described(model), np.arange(len(questions))
    if "encoder" not in description and description["form"] != "marked":
        texts = [text for one in questions for text in one.texts]
        lengths = tokenize(texts, version=description.get("tokenizer", 1)).row_lengths().numpy()
        groups = np.minimum(lengths.reshape(len(questions), -1).max(1), description["max_tokens"])
    rows = [np.flatnonzero(groups == group).tolist() for group in np.unique(groups)]
    found = [ask_export(model.loaded, columns, [questions[at] for at in own]) for own in rows]
    return np.concatenate(found)[np.argsort(np.concatenate(rows))]


def ask_export(loaded: Any, columns: ColumnFeatures, questions: Sequence[Question]) -> np.ndarray:
    """Returns a loaded export's probabilities [questions, classes], or its scores [questions]."""
    inputs = _inputs(tf.constant([one.texts for one in questions]))
    fields = columns.as_inputs([one.fields for one in questions])
    answer = loaded.signatures["serving_default"](**inputs, **fields)
    return answer["score" if "score" in answer else "probabilities"].numpy()


def _inputs(texts: tf.Tensor) -> Mapping[str, tf.Tensor]:
    if texts.shape[1] == 1:
        return {"text": texts[:, 0]}
    others = {"second": texts[:, 1]} if texts.shape[1] == 2 else {"choices": texts[:, 1:]}
    return {"first": texts[:, 0], **others}
