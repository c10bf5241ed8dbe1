"""How likely each answer is to be exactly right.

The best answer's confidence is a logistic regression on its `clues`. A fitted share of the rest
goes to the runners-up, by their scores. A model's "calibration" is the coefficients and that share.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from casmas_tf.writing.decoding import HOPELESS

UNCALIBRATED = (1.0, 0.0, 0.0, 0.0, 0.5)
_CLEAR_LEAD = 8.0


def clues(scores: tf.Tensor, log_probability: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Returns the best answer's log-odds, its lead, its length and 1, as [rows, 4]."""
    odds = log_probability - tf.math.log(1 + 1e-4 - tf.exp(log_probability))
    lead = tf.minimum(scores[:, 0] - scores[:, -1 if scores.shape[1] == 1 else 1], _CLEAR_LEAD)
    return tf.stack([odds, lead, tf.math.log(lengths), tf.ones_like(odds)], axis=1)


def confidences(scores: tf.Tensor, clues: tf.Tensor, calibration: Sequence[float]) -> tf.Tensor:
    best = tf.sigmoid(tf.reduce_sum(clues * tf.constant(calibration[:-1]), axis=1, keepdims=True))
    others = tf.minimum((1 - best) * calibration[-1] * tf.nn.softmax(scores[:, 1:]), best)
    return tf.where(scores > HOPELESS, tf.concat([best, others], axis=1), 0.0)


def fitted(clues: np.ndarray, are_right: np.ndarray) -> list[float]:
    """`are_right` is [rows, answers]. With few rows the result stays near `UNCALIBRATED`."""
    prior, truth = np.array(UNCALIBRATED[:-1]), are_right[:, 0]

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        odds = clues @ (prior + change)
        value = np.sum(np.logaddexp(0, odds) - truth * odds) + change @ change / 2
        return value, clues.T @ (special.expit(odds) - truth) + change

    found = prior + optimize.minimize(loss, 0 * prior, jac=True).x
    share = (are_right[~truth].any(axis=1).sum() + 0.5) / ((~truth).sum() + 1)
    return [round(float(value), 4) for value in (*found, share)]
