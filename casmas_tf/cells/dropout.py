"""Dropout whose mask depends only on a stateless seed."""

import tensorflow as tf


def dropout(values: tf.Tensor, rate: float, seed: tf.Tensor | None) -> tf.Tensor:
    """Applies dropout. Without a `seed`, as in evaluation, the values are returned unchanged."""
    if seed is None or not rate:
        return values
    return tf.nn.experimental.stateless_dropout(values, rate, seed)


def split_seed(seed: tf.Tensor | None, count: int) -> list[tf.Tensor | None]:
    return [None] * count if seed is None else tf.unstack(tf.random.split(seed, count))
