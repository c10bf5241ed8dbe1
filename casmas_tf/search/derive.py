"""Ranks the finalists with the shared weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from casmas_tf import cluster
from casmas_tf.cells.architecture import to_architecture, to_spec
from casmas_tf.cells.spec import CellSpec
from casmas_tf.metrics.metric import Metric, mean_metric
from casmas_tf.models.task import Task
from casmas_tf.training import replicas
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.steps import Logs

Combine = Callable[[tf.Tensor], tf.Tensor]
"""Maps scores [tasks, cells] to [cells]."""


class Ranked(NamedTuple):
    cell: CellSpec
    score: float
    task_scores: list[float]


def rank(
    cells: Sequence[CellSpec], scores: tf.Tensor, combine: Combine, metrics: Sequence[Metric]
) -> list[Ranked]:
    """Sorts cells from best to worst. Ties go to the better plain mean, then to the earlier cell.

    Args:
        scores: [tasks, cells], each row by that task's metric in `metrics`.
    """
    rows = []
    for metric, row in zip(metrics, scores, strict=True):
        worst = min(map(metric.oriented, metric.bounds))  # For a cell whose training diverged.
        rows.append(tf.where(tf.math.is_finite(row), metric.oriented(row), worst))
    oriented = tf.stack(rows)
    combined, totals = combine(oriented).numpy().tolist(), list(map(sum, oriented.numpy().T))
    order = sorted(range(len(cells)), key=lambda i: (-round(combined[i], 9), -totals[i]))
    mean = mean_metric(metrics)
    by_cell = (
        tf.stack([m.oriented(r) for m, r in zip(metrics, rows, strict=True)], 1).numpy().tolist()
    )
    return [Ranked(cells[i], mean.oriented(combined[i]), by_cell[i]) for i in order]


def score_of_cell(task: Task, cell: CellSpec) -> float:
    """Returns the validation score that a task's shared weights get with this cell."""
    with task.running(to_architecture(cell)):
        return task.validation_score()


class Derivation:
    """Has a `loop` that scores each distinct finalist on every task's whole validation split."""

    def __init__(self, tasks: Sequence[Task], finalists: tf.Tensor, combine: Combine) -> None:
        self._tasks, self._combine = tasks, combine
        chiefs = cluster.on_chief(finalists.numpy().tolist)
        self.cells = list(dict.fromkeys(map(to_spec, chiefs)))
        self._known: dict[CellSpec, list[float]] = {}
        shape = [len(tasks), len(self.cells)]
        self.scores = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self.loop = Loop([Phase("derive", len(self.cells), self._score)], epochs=1)

    def ranking(self) -> list[Ranked]:
        metrics = [task.metric for task in self._tasks]
        return rank(self.cells, self.scores.read_value(), self._combine, metrics)

    def _score(self, number: tf.Tensor) -> Logs:
        """Each replica takes a cell, so the next steps find their scores waiting."""
        cells = self.cells[int(number) :][: replicas.count()]
        if cells[0] not in self._known:
            self._known = dict(zip(cells, replicas.each(self._scores_of, cells), strict=True))
        self.scores[:, int(number)].assign(self._known[cells[0]])
        return {}

    def _scores_of(self, cell: CellSpec) -> list[float]:
        return [score_of_cell(task, cell) for task in self._tasks]
