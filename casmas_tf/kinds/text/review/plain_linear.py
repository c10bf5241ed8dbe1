"""A task's labelled rows as the features of a fresh linear path, whatever its own model is."""

from collections.abc import Mapping

import numpy as np

from casmas_tf.cells.choice import LINEAR_TOKENS
from casmas_tf.kinds.text.batching import even_batches
from casmas_tf.kinds.text.description import output_names
from casmas_tf.kinds.text.linear import costs, fitting
from casmas_tf.kinds.text.linear.model import LinearPath, texts_of
from casmas_tf.kinds.text.linear.solver import Problem
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.words import tokenize

_ROWS_A_CALL = 2000


def plain_problem(task: Task, rows: Mapping[str, np.ndarray]) -> Problem:
    """Returns these rows of each split, end to end. All count alike, and no teacher has a say."""
    count, target, batches, labels = task.description["texts"], task.data.target, [], []
    for split, own in rows.items():
        examples, has_columns = task.data.splits[split], bool(task.preprocessor.columns.names)
        for batch in even_batches(own, (examples[row].texts for row in own), _ROWS_A_CALL):
            texts = [examples[row].texts[side] for side in range(count) for row in batch]
            fields = task.examples[split].inputs(batch).columns if has_columns else None
            batches.append(texts_of(tokenize(texts)[:, :LINEAR_TOKENS], count, fields))
        labels += [examples[row].label for row in own]
    outputs = len(output_names(task.description))
    model = LinearPath.for_texts(
        batches, is_pair=count > 1, outputs=outputs, most=costs.linear_features(outputs)
    )
    targets = target.memberships(labels) if target.classes else np.array(labels)[:, None]
    weights, is_multi_label = np.ones(len(labels)), target.is_multi_label
    return fitting.problem_of(
        model, fitting.Examples(batches, targets.astype(float), weights, is_multi_label)
    )
