"""All that a model search knows about a task."""

import abc
from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.choice import Cell
from casmas_tf.spaces.model_spec import Member, ModelSpec
from casmas_tf.training.task import Task


class EnsembleTask(Task):
    """A task whose outputs are the weighted sum of its members' outputs.

    A trial of the search is an ensemble of one member. A linear member is fitted by `solve`, and a
    network by the training loop. No member reads the shared weights, and every `architecture`
    argument is ignored.
    """

    members: Sequence[Member]
    validation_sample = 3000

    def spec(self, cell: Cell) -> ModelSpec:
        return {**super().spec(cell), "members": list(self.members)}

    @abc.abstractmethod
    def with_members(self, members: Sequence[Member], seed: int = 0) -> Self:
        """Returns the task with other members, whose weights are fresh. The data is shared."""

    @abc.abstractmethod
    def member_variables(self, place: int) -> dict[str, tf.Variable]:
        """The variables that training sets in the member at this position."""

    @property
    def plain_rates(self) -> dict[str, float]:
        """The variables of a lone network that learn by plain gradient descent, and how fast."""
        return {}

    @abc.abstractmethod
    def solve(self) -> list[dict[str, float]]:
        """Fits a lone linear member. Returns the logs of each fit that beat the one before it."""

    @abc.abstractmethod
    def validation_outputs(self) -> np.ndarray:
        """Returns the outputs for at most `validation_sample` examples of the validation split."""

    @abc.abstractmethod
    def validation_loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the mean of a proper scoring rule for `validation_outputs`, and its gradient."""

    @abc.abstractmethod
    def score_of(self, outputs: np.ndarray) -> float:
        """Returns the task's metric for `validation_outputs`."""

    @abc.abstractmethod
    def seconds_an_example(self, member: Member) -> float:
        """Estimates one training example's part in a network's step, or in a whole linear fit.

        The estimate is for one core of a laptop, and must depend on no measurement.
        """

    @abc.abstractmethod
    def within(self, member: Member, max_weights: int) -> Member | None:
        """Returns the member with smaller tables if it needs them, or None if it cannot fit."""

    @property
    @abc.abstractmethod
    def weight_count(self) -> int:
        """The number of weights that the export has."""

    @abc.abstractmethod
    def latency_ms(self) -> float:
        """Measures how long one typical example takes, from its raw input to its outputs."""
