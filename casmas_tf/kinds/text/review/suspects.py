"""Finds the training rows whose labels are probably wrong.

A trained model has partly memorised its training labels, the wrong ones too. So each row is first
answered by a linear model that was fitted without it. The trained model then gives a second opinion
on the rows that the linear model doubts most, which removes many that are merely hard.
"""

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.confidence import chosen_classes, confidences
from casmas_tf.kinds.text.linear import costs, fitting
from casmas_tf.kinds.text.model.validation import outputs_of
from casmas_tf.kinds.text.review.plain_linear import plain_problem
from casmas_tf.kinds.text.review.record import SHOWN_ROWS, Suspects, listed
from casmas_tf.models.task import Task

_MOST_SECONDS = 5.0  # By the estimate of `costs`. Of more rows than that, a sample is checked.
_SECOND_OPINIONS, _MOST_ENCODED_TOKENS = 500, 15_000
_LEAST_ODDS, _SECOND_OPINIONS_WEIGHT = 10.0, 0.5
_TINY = 1e-9


def find_suspects(task: Task) -> Suspects:
    """Lists the rows for which another answer is far more probable than their own label."""
    target, train = task.data.target, task.data.splits["train"]
    most = int(_MOST_SECONDS / costs.linear_seconds(task.description, in_passes=True))
    rows = shuffled(len(train))[: max(most, SHOWN_ROWS)]
    labels = [train[row].label for row in rows]
    unseen, members = _cross_validated(task, rows), target.memberships(labels)

    tokens = task.description["backbone"]["mean_tokens"] if task.frozen_weights else 1
    asked = min(_SECOND_OPINIONS, max(int(_MOST_ENCODED_TOKENS / tokens), SHOWN_ROWS))
    doubted = np.argsort(confidences(target, unseen, members), kind="stable")[:asked]
    outputs = tf.constant(outputs_of(task, "train", rows[doubted]), tf.float32)
    opinions = [unseen[doubted], task.objective.answers(outputs).numpy().astype(float)]
    chosen = chosen_classes(target, opinions[0])
    first, second = (
        np.log(confidences(target, one, chosen) + _TINY)
        - np.log(confidences(target, one, members[doubted]) + _TINY)
        for one in opinions
    )
    doubts = np.average([first, second], axis=0, weights=[1, _SECOND_OPINIONS_WEIGHT])
    found = [at for at in np.argsort(-doubts, kind="stable") if doubts[at] > np.log(_LEAST_ODDS)]
    suggested, sure = target.labels_of(chosen), confidences(target, opinions[0], chosen)
    shown = []
    for at in found[:SHOWN_ROWS]:
        example = train[rows[doubted[at]]]
        shown.append(listed(example, example.label, suggested[at], round(float(sure[at]), 3)))
    return {"checked": len(rows), "found": len(found), "rows": shown}


def _cross_validated(task: Task, rows: np.ndarray) -> np.ndarray:
    """Returns probabilities for these training rows, each from a fit without that row."""
    labels = [task.data.splits["train"][row].label for row in rows]
    found = fitting.cross_validated(plain_problem(task, {"train": rows}))
    calibration = task.objective.calibration(labels, found, np.ones(len(labels)))
    calibrated = task.objective.with_fields(calibration)
    return calibrated.answers(tf.constant(found, tf.float32)).numpy().astype(float)
