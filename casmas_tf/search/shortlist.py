"""Successive halving (Jamieson and Talwalkar 2016): the final choice, without shared weights."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import tensorflow as tf

from casmas_tf.cells.spec import CellSpec
from casmas_tf.metrics.metric import Metric
from casmas_tf.search.derive import Combine, Ranked, rank
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.steps import Logs


class Round(NamedTuple):
    """So many `cells` are trained until they have had so many `epochs`."""

    cells: int
    epochs: int


def plan_rounds(cells: int, first_epochs: int, most_epochs: int) -> list[Round]:
    """Each round has half the cells and twice the epochs.

    >>> [tuple(round) for round in plan_rounds(8, 2, 12)]
    [(8, 2), (4, 4), (2, 8)]
    >>> [tuple(round) for round in plan_rounds(9, 2, 3)], plan_rounds(1, 2, 3)
    ([(9, 2), (5, 3)], [])
    """
    if cells == 1:
        return []
    if first_epochs >= most_epochs:
        return [Round(cells, most_epochs)]
    later = plan_rounds(math.ceil(cells / 2), 2 * first_epochs, most_epochs)
    return [Round(cells, first_epochs), *later]


def distinct_cells(cells: Iterable[CellSpec]) -> list[CellSpec]:
    """Leaves out a cell that is an earlier one with its nodes numbered otherwise."""
    firsts: dict[str, CellSpec] = {}
    for cell in cells:
        firsts.setdefault(cell.unnumbered(), cell)
    return list(firsts.values())


class Shortlist:
    """Has a `loop` that trains the cells, and drops the worse half after each round.

    Args:
        train: Goes on training a cell until it has had so many epochs, and returns its best
            validation score so far on each task.
        metrics: The metric of each task.
    """

    def __init__(
        self,
        cells: Sequence[CellSpec],
        train: Callable[[CellSpec, int], Sequence[float]],
        combine: Combine,
        *,
        metrics: Sequence[Metric],
        first_epochs: int,
        most_epochs: int,
    ) -> None:
        self._cells, self._train, self._combine = list(cells), train, combine
        self._metrics = metrics
        self.rounds = plan_rounds(len(cells), first_epochs, most_epochs)
        # A step is one epoch of one cell, so that all steps take about as long.
        self._steps = [
            (index, place, epoch + 1)
            for index, current in enumerate(self.rounds)
            for place in range(current.cells)
            for epoch in range(self.rounds[index - 1].epochs if index else 0, current.epochs)
        ]
        shape = [len(self.rounds), len(metrics), len(cells)]
        self.scores = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self.loop = Loop([Phase("shortlist", len(self._steps), self._step)], epochs=1)

    def ranking(self, index: int) -> list[Ranked]:
        """The cells of a finished round, the best first."""
        cells = self._entrants(index)
        return rank(cells, self.scores[index, :, : len(cells)], self._combine, self._metrics)

    @property
    def winner(self) -> CellSpec:
        return self.ranking(len(self.rounds) - 1)[0].cell if self.rounds else self._cells[0]

    def _entrants(self, index: int) -> list[CellSpec]:
        if not index:
            return self._cells
        return [entry.cell for entry in self.ranking(index - 1)[: self.rounds[index].cells]]

    def _step(self, number: tf.Tensor) -> Logs:
        index, place, epochs = self._steps[int(number)]
        self.scores[index, :, place].assign(self._train(self._entrants(index)[place], epochs))
        return {}
