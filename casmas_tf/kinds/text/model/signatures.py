"""The signatures of an exported model of texts."""

from pathlib import Path
from typing import NotRequired, TypedDict

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.files import read_record
from casmas_tf.kinds.text.answering import ROWS_APART
from casmas_tf.kinds.text.model.abilities import EncodesTexts
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.member import Network
from casmas_tf.preprocessing.split_words import SPLITTERS

_TEXTS = tf.TensorSpec([None], tf.string)


def text_servable(model: Ensemble) -> Servable:
    """`encode` gives the vectors of the first network, or else of another member that has any."""
    objective, columns = model.objective, model.preprocessor.columns
    count, members = model.description["texts"], [member.extract() for member in model.used]
    reader, held = model.preprocessor.for_export(members)
    classes, resources = objective.target.classes, dict(held.resources)
    resources[ROWS_APART] = tf.Module()
    if classes:
        resources["labels"] = tf.Variable(list(classes), trainable=False, name="labels")

    specs = {"text": _TEXTS} if count == 1 else {"first": _TEXTS, "second": _TEXTS}
    if count > 2:
        specs = {"first": _TEXTS, "choices": tf.TensorSpec([None, count - 1], tf.string)}
    further = columns.inputs | ({"image": _TEXTS} if columns.grids else {})
    resources |= {"backbones": columns.grids.encoder.tracked} if columns.grids else {}

    @signature(**specs, **further)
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
        fields = dict(zip(further, inputs[len(specs) :], strict=True))
        files = fields.pop("image", None)
        tokens = columns.added_to(tokens, columns.compact(**fields) if fields else None, files)
        answers = objective.answers(objective.combine(members, tokens))
        if not classes:
            return {"score": answers}
        return {"label": objective.labels(answers, resources["labels"]), "probabilities": answers}

    signatures = {"serving_default": serve}
    if encoding := [member for member in members if isinstance(member, EncodesTexts)]:
        encoder = max(encoding, key=lambda one: (isinstance(one, Network), one.frozen_depth or 0))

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
