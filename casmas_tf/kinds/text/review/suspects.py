"""Finds the training rows whose labels are probably wrong.

A trained model has partly memorised its training labels, the wrong ones too. So each row is first
answered by a linear model that was fitted without it. The trained model then gives a second opinion
on the rows that the linear model doubts most, which removes many that are merely hard.
"""

import numpy as np
import tensorflow as tf

from casmas_tf.cells.choice import LINEAR_TOKENS
from casmas_tf.kinds.text.batching import even_batches, shuffled
from casmas_tf.kinds.text.confidence import chosen_classes, confidences
from casmas_tf.kinds.text.description import output_names
from casmas_tf.kinds.text.linear import costs, fitting
from casmas_tf.kinds.text.linear.model import LinearPath, texts_of
from casmas_tf.kinds.text.model.validation import outputs_of
from casmas_tf.kinds.text.review.record import SHOWN_ROWS, Suspects, listed
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.words import tokenize

_MOST_SECONDS = 5.0  # By the estimate of `costs`. Of more rows than that, a sample is checked.
_ROWS_A_CALL, _SECOND_OPINIONS = 2000, 500
_LEAST_ODDS, _SECOND_OPINIONS_WEIGHT = 10.0, 0.5
_TINY = 1e-9


def find_suspects(task: Task) -> Suspects:
    """Lists the rows for which another answer is far more probable than their own label."""
    target, train = task.data.target, task.data.splits["train"]
    most = int(_MOST_SECONDS / costs.linear_seconds(task.description, in_passes=True))
    rows = shuffled(len(train))[: max(most, SHOWN_ROWS)]
    labels = [train[row].label for row in rows]
    unseen, members = _cross_validated(task, rows), target.memberships(labels)

    doubted = np.argsort(confidences(target, unseen, members), kind="stable")[:_SECOND_OPINIONS]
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
    data, has_columns = task.data, bool(task.preprocessor.columns.names)
    train, count, batches = data.splits["train"], task.description["texts"], []
    for batch in even_batches(rows, (train[row].texts for row in rows), _ROWS_A_CALL):
        texts = [train[row].texts[side] for side in range(count) for row in batch]
        fields = task.examples["train"].inputs(batch).columns if has_columns else None
        batches.append(texts_of(tokenize(texts)[:, :LINEAR_TOKENS], count, fields))
    outputs, labels = len(output_names(task.description)), [train[row].label for row in rows]
    model = LinearPath.for_texts(
        batches, is_pair=count > 1, outputs=outputs, most=costs.linear_features(outputs)
    )
    targets = data.target.memberships(labels).astype(float)
    found = fitting.cross_validated(
        model, fitting.Examples(batches, targets, np.ones(len(rows)), data.target.is_multi_label)
    )
    calibration = task.objective.calibration(labels, found, np.ones(len(labels)))
    calibrated = task.objective.with_fields(calibration)
    return calibrated.answers(tf.constant(found, tf.float32)).numpy().astype(float)
