"""Seeded initial weights, and copies of weights."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from casmas_tf.seeds import derive_seed


def uniform_variable(name: str, shape: list[int], limit: float, seed: int) -> tf.Variable:
    values = tf.random.stateless_uniform(shape, [derive_seed(seed, name), 0], -limit, limit)
    return tf.Variable(values, name=name)


def copies_of(variables: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
    return {name: tf.Variable(variable, trainable=False) for name, variable in variables.items()}


def assign_all(variables: Mapping[str, tf.Variable], values: Mapping[str, Any]) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])
