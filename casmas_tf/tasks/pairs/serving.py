"""The signatures of an exported pair classifier, and how to call them on many rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.features.words import Vocabulary
from casmas_tf.tasks.pairs.model import PairModel

_TEXTS = tf.TensorSpec([None], tf.string)
_ROWS_A_CALL = 256


def pair_servable(model: PairModel, vocabulary: Vocabulary, classes: Sequence[str]) -> Servable:
    labels = tf.Variable(list(classes), trainable=False, name="labels")

    @signature(first=_TEXTS, second=_TEXTS)
    def classify(first: tf.Tensor, second: tf.Tensor) -> dict[str, tf.Tensor]:
        # The two lists are joined and halved again, so unequal ones would be paired wrongly.
        message = "first and second must hold equally many texts"
        paired = tf.debugging.assert_equal(tf.size(first), tf.size(second), message)
        with tf.control_dependencies([paired]):
            first, second = tf.identity(first), tf.identity(second)
        probabilities = tf.nn.softmax(model.logits(vocabulary(first), vocabulary(second), None))
        label = tf.gather(labels, tf.argmax(probabilities, axis=1))
        return {"label": label, "probabilities": probabilities}

    @signature(text=_TEXTS)
    def encode(text: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"vectors": model.encode(vocabulary(text), None)}

    weights = [value for encoder in model.encoders for value in encoder.variables.values()]
    return Servable(
        signatures={"serving_default": classify, "encode": encode},
        weights=[*weights, *model.own_variables.values()],
        resources={"labels": labels, "vocabulary": vocabulary.table},
    )


def classify_rows(
    loaded: Any, first: Sequence[str], second: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Each pair's label and class probabilities, from a classifier that has been loaded."""
    classes = [label.decode() for label in loaded.labels.numpy()]
    for start in range(0, len(first), _ROWS_A_CALL):
        rows = slice(start, start + _ROWS_A_CALL)
        answer = loaded.signatures["serving_default"](
            first=tf.constant(first[rows]), second=tf.constant(second[rows])
        )
        for label, shares in zip(
            answer["label"].numpy(), answer["probabilities"].numpy(), strict=True
        ):
            # Through text, a float32 keeps its own digits and gains none of a float64's.
            probabilities = {
                name: float(str(share)) for name, share in zip(classes, shares, strict=True)
            }
            yield {"label": label.decode(), "probabilities": probabilities}
