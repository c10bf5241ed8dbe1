"""The tokenizer for `keras.layers.TextVectorization`. `.keras` files store its registered name."""

from typing import Any

import keras


@keras.saving.register_keras_serializable(package="casmas")
def split_words(texts: Any) -> Any:
    # This module is loaded as soon as Keras is, when TensorFlow may be only half imported.
    from casmas_tf.preprocessing.words import tokenize

    return tokenize(texts, version=1)


@keras.saving.register_keras_serializable(package="casmas")
def split_words_2(texts: Any) -> Any:
    from casmas_tf.preprocessing.words import tokenize

    return tokenize(texts, version=2)


@keras.saving.register_keras_serializable(package="casmas")
def split_words_3(texts: Any) -> Any:
    from casmas_tf.preprocessing.words import tokenize

    return tokenize(texts, version=3)


SPLITTERS = {1: split_words, 2: split_words_2, 3: split_words_3}
