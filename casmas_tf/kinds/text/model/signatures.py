"""The signatures of an exported model of texts, and how to call them on many rows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.cells.encoders import padded, spelled_out
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.features.readers import Reader
from casmas_tf.features.split_words import SPLITTERS
from casmas_tf.files import read_record
from casmas_tf.kinds.text.model.inputs import Inputs
from casmas_tf.kinds.text.model.network import TextModel
from casmas_tf.kinds.text.model.objectives import Objective

_TEXTS = tf.TensorSpec([None], tf.string)
_ROWS_A_CALL = 256


def text_servable(model: TextModel, reader: Reader, objective: Objective) -> Servable:
    classes, resources = objective.target.classes, dict(reader.resources)
    if classes:
        resources["labels"] = tf.Variable(list(classes), trainable=False, name="labels")

    def answer(first: tf.Tensor, *others: tf.Tensor) -> dict[str, tf.Tensor]:
        # The lists are joined and parted again, so unequal ones would be paired wrongly.
        message = "first and the other input must hold equally many texts"
        checks = [tf.debugging.assert_equal(tf.size(first), tf.size(x), message) for x in others]
        with tf.control_dependencies(checks):
            texts = tf.identity(tf.concat([first, *others], axis=0))
        answers = objective.answers(model(reader(texts), None))
        if not classes:
            return {"score": answers}
        label = tf.gather(resources["labels"], tf.argmax(answers, axis=1))
        return {"label": label, "probabilities": answers}

    if model.texts == 1:
        serve = signature(text=_TEXTS)(lambda text: answer(text))
    elif model.texts == 2:
        serve = signature(first=_TEXTS, second=_TEXTS)(lambda first, second: answer(first, second))
    else:
        serve = signature(first=_TEXTS, choices=tf.TensorSpec([None, model.texts - 1], tf.string))(
            lambda first, choices: answer(first, *tf.unstack(choices, axis=1))
        )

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


def answer_rows(loaded: Any, rows: Sequence[Sequence[str]]) -> Iterator[dict[str, Any]]:
    """Each row's label and class probabilities, or its score, from a model that has been loaded."""
    classes = [name.decode() for name in loaded.labels.numpy()] if hasattr(loaded, "labels") else []
    for start in range(0, len(rows), _ROWS_A_CALL):
        texts = tf.constant(rows[start : start + _ROWS_A_CALL])
        answer = loaded.signatures["serving_default"](**_inputs(texts))
        if not classes:
            yield from ({"score": _short(score)} for score in answer["score"].numpy())
            continue
        for label, shares in zip(
            answer["label"].numpy(), answer["probabilities"].numpy(), strict=True
        ):
            probabilities = dict(zip(classes, map(_short, shares), strict=True))
            yield {"label": label.decode(), "probabilities": probabilities}


def _inputs(texts: tf.Tensor) -> Mapping[str, tf.Tensor]:
    if texts.shape[1] == 1:
        return {"text": texts[:, 0]}
    others = {"second": texts[:, 1]} if texts.shape[1] == 2 else {"choices": texts[:, 1:]}
    return {"first": texts[:, 0], **others}


def _short(value: Any) -> float:
    """Converts a float32 to the shortest decimal that stands for it, such as 0.1."""
    return float(str(value))
