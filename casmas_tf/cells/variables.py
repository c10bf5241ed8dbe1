"""Seeded initial weights."""

import tensorflow as tf

from casmas_tf.seeds import derive_seed


def uniform_variable(name: str, shape: list[int], limit: float, seed: int) -> tf.Variable:
    values = tf.random.stateless_uniform(shape, [derive_seed(seed, name), 0], -limit, limit)
    return tf.Variable(values, name=name)
