"""Lets any decoder copy a symbol that it has never seen, as in Luong et al. 2015.

The unseen symbols of a source are numbered in order, and a decoder reads and writes those numbers.
They have the ids after the `MARKS`.
"""

import tensorflow as tf

from casmas_tf.writing.marks import COPIES, MARKS, UNKNOWN

_FIRST = len(MARKS)


def numbered(sources: tf.Tensor, size: int) -> tf.Tensor:
    """Numbers the unseen symbols of padded rows, which have ids of their own from `size` on.

    >>> numbered(tf.constant([[77, 30, 99, 77]]), size=50).numpy().tolist()
    [[2, 30, 3, 2]]
    """
    firsts = _first_places(sources, sources)
    is_new = (sources >= size) & (firsts == tf.range(tf.shape(sources)[1]))
    ranks = tf.cumsum(tf.cast(is_new, tf.int32), axis=1, exclusive=True)
    ranks = tf.gather(ranks, firsts, batch_dims=1)
    return tf.where(sources < size, sources, tf.where(ranks < len(COPIES), _FIRST + ranks, UNKNOWN))


def as_copies(targets: tf.Tensor, sources: tf.Tensor, size: int) -> tf.Tensor:
    """Gives a target's unseen symbols the numbers that they have in its source, or `UNKNOWN`.

    >>> as_copies(tf.constant([[99, 31, 88]]), tf.constant([[77, 30, 99]]), 50).numpy().tolist()
    [[3, 31, 1]]
    """
    places = _first_places(targets, sources)
    found, numbers = (
        tf.gather(one, places, batch_dims=1) for one in (sources, numbered(sources, size))
    )
    return tf.where(targets < size, targets, tf.where(found == targets, numbers, UNKNOWN))


def spelled(
    ids: tf.Tensor, spellings: tf.Tensor, sources: tf.Tensor, symbols: tf.Tensor
) -> tf.Tensor:
    """Returns the symbols of `ids`, [rows, ...]. A number that the source lacks gives none.

    Args:
        spellings: Those of all ids.
        sources, symbols: The `numbered` sources, and the symbol in each of their places.
    """
    flat = tf.reshape(ids, [tf.shape(ids)[0], -1])
    places = _first_places(flat, sources)
    is_copy = (flat >= _FIRST) & (flat < _FIRST + len(COPIES))
    is_copy &= tf.gather(sources, places, batch_dims=1) == flat
    copied = tf.gather(symbols, places, batch_dims=1)
    return tf.reshape(tf.where(is_copy, copied, tf.gather(spellings, flat)), tf.shape(ids))


def _first_places(ids: tf.Tensor, among: tf.Tensor) -> tf.Tensor:
    """Returns where in its row of `among` each id first occurs, or else any place."""
    is_equal = ids[:, :, None] == among[:, None]
    steps = tf.shape(among)[1]
    return tf.reduce_min(tf.where(is_equal, tf.range(steps), steps - 1), axis=2)
