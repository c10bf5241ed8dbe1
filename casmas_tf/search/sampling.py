"""Draws and mutates the models of any search space, inside the graph.

A model is a row of picks: for each choice of the space, the index of the chosen option.
"""

import tensorflow as tf

from casmas_tf.spaces.search_space import SearchSpace


def uniform_picks(space: SearchSpace, seed: tf.Tensor, *, count: int) -> tf.Tensor:
    """Returns picks [count, choices]. Every model of the space is equally likely."""
    columns = [choice.column for choice in space.choices]
    numbers = random_integers([count, max(columns) + 1], seed)
    return tf.gather(numbers, columns, axis=1) % space.sizes


def mutated_picks(space: SearchSpace, picks: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Changes exactly one choice in each row of `picks`, [models, choices]."""
    changeable = [index for index, size in enumerate(space.sizes) if size > 1]
    changeable.sort(key=lambda index: space.choices[index].column)
    which, shift = tf.unstack(random_integers([2, picks.shape[0]], seed))
    changed = tf.gather(changeable, which % len(changeable))
    shift = 1 + shift % (tf.gather(space.sizes, changed) - 1)
    changes = tf.one_hot(changed, len(space.choices), dtype=tf.int32) * shift[:, None]
    return (picks + changes) % space.sizes


def random_integers(shape: list[int], seed: tf.Tensor) -> tf.Tensor:
    """Returns integers so large that their remainders are as good as uniform."""
    return tf.random.stateless_uniform(shape, seed, 0, tf.int32.max, tf.int32)
