"""The signatures of an exported model of texts."""

from pathlib import Path
from typing import NotRequired, TypedDict

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.cells.encoders import padded, spelled_out
from casmas_tf.cells.inputs import Inputs
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.features.readers import Reader
from casmas_tf.features.split_words import SPLITTERS
from casmas_tf.files import read_record
from casmas_tf.kinds.text.answering import ROWS_APART
from casmas_tf.kinds.text.model.columns import ColumnFeatures
from casmas_tf.kinds.text.model.network import TextModel
from casmas_tf.kinds.text.model.objectives import Classes, Objective

_TEXTS = tf.TensorSpec([None], tf.string)


def text_servable(
    model: TextModel, reader: Reader, objective: Objective, columns: ColumnFeatures
) -> Servable:
    classes, resources = objective.target.classes, dict(reader.resources)
    resources[ROWS_APART] = tf.Module()
    if classes:
        resources["labels"] = tf.Variable(list(classes), trainable=False, name="labels")

    specs = {"text": _TEXTS} if model.texts == 1 else {"first": _TEXTS, "second": _TEXTS}
    if model.texts > 2:
        specs = {"first": _TEXTS, "choices": tf.TensorSpec([None, model.texts - 1], tf.string)}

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
        others = tf.unstack(others[0], axis=1) if model.texts > 2 else others
        with tf.control_dependencies(checks):
            tokens = reader(tf.identity(tf.concat([first, *others], axis=0)))
        if fields := dict(zip(columns.inputs, inputs[len(specs) :], strict=True)):
            tokens = tokens._replace(columns=columns(columns.compact(**fields)))
        answers = objective.answers(model(tokens, None))
        if not isinstance(objective, Classes):
            return {"score": answers}
        return {"label": objective.labels(answers, resources["labels"]), "probabilities": answers}

    @signature(text=_TEXTS)
    def encode(text: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"vectors": model.bind_texts(reader(text))(None)}

    return Servable({"serving_default": serve, "encode": encode}, model.weights, resources)


def text_front_end(inputs: Inputs, reader: Reader) -> Servable:
    @signature(text=_TEXTS)
    def embed(text: tf.Tensor) -> dict[str, tf.Tensor]:
        tokens = reader(text).values
        lengths = tf.cast(tokens.row_lengths(), tf.int32)
        vectors = spelled_out(inputs(tokens, 1, 0.0, None))
        return {"inputs": padded(vectors, lengths), "lengths": lengths}

    return Servable({"embed": embed}, list(inputs.variables.values()), reader.resources)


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
