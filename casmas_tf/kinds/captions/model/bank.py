"""The training captions that a linear path of casmas 0.2.0 holds. No new model gets any."""

import tensorflow as tf

from casmas_tf.kinds.captions.model.fast_cider import ORDERS
from casmas_tf.kinds.captions.model.grams import Grams, Vectors

_CANDIDATES = 16


class Bank:
    """Stands where a newer linear path has a `PhraseWriter`."""

    def __init__(self, size: int, max_words: int) -> None:
        self.variables = {
            name: tf.Variable(tf.zeros([size, width], dtype), trainable=False, name=name)
            for name, width, dtype in (
                ("bank", max_words, tf.int32),
                ("bank_numbers", ORDERS * max_words, tf.int32),
                ("bank_values", ORDERS * max_words, tf.float32),
            )
        }

    def __call__(self, expected: tf.Tensor, grams: Grams) -> tf.Tensor:
        captions, *vectors = self.variables.values()
        scores = grams.product(Vectors(*vectors), expected) * grams.scale(captions)
        best = tf.math.top_k(scores, min(_CANDIDATES, captions.shape[0])).indices
        return tf.gather(captions, best)
