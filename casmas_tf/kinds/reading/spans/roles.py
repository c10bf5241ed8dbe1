"""Turns the scores of a window's tokens into those of its spans.

A member gives a token five scores: for being a span's first token, its last, any of its tokens, the
token before it, and the token after it. A span also gets a score for its length.
"""

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.reading.space import ROLES
from casmas_tf.kinds.reading.spans.matching import Matching

_LENGTH_GROUPS, _INSIDE_SCALE = (1, 2, 3, 4, 6, 9, 14), 0.3
LENGTHS, ASK_ROWS = len(_LENGTH_GROUPS) + 1, 61


def span_outputs(
    read: Matching, roles: tf.Tensor, lengths: tf.Tensor, description: ReadingDescription
) -> tf.Tensor:
    """Folds the five scores into one for each start and one for each end, and adds the lengths'.

    Returns [questions, 2 * window + longest answer].
    """
    rows = read.padded(roles)
    rows = tf.pad(rows, [[0, 0], [1, read.size + 1 - tf.shape(rows)[1]], [0, 0]])
    first, last, inside, before, after = tf.unstack(rows, ROLES, axis=2)
    sums = _INSIDE_SCALE * tf.cumsum(inside, axis=1)
    starts = first[:, 1:-1] + before[:, :-2] - sums[:, :-2]
    ends = last[:, 1:-1] + after[:, 2:] + sums[:, 1:-1]
    groups = np.searchsorted(_LENGTH_GROUPS, np.arange(description["longest_answer"]) + 1)
    outputs = tf.concat([starts, ends, tf.gather(lengths, groups, axis=1)], axis=1)
    return tf.ensure_shape(outputs, [None, 2 * read.size + len(groups)])
