"""What a search asks of the way in which it picks cells."""

import abc
from collections.abc import Callable

import tensorflow as tf

from casmas_tf.search.space import CellSpace
from casmas_tf.training.steps import Step

Reward = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Maps architectures [cells, nodes, 4] and a step's number to rewards [cells], on one batch."""


class Strategy(abc.ABC):
    """Proposes cells, and may learn from their rewards.

    Attributes:
        step: Scores `--cells_per_update` cells and learns from it, in the graph. A strategy that
            does not learn has None, and gets that many more finalists instead.
    """

    step: Step | None = None

    @abc.abstractmethod
    def sample(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        """Architectures [count, nodes, 4] for the shared weights to train, in the graph."""

    def finalists(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        """The architectures to rank at the end, the most promising first. They may repeat."""
        return self.sample(seed, count=count)

    @property
    def state(self) -> dict[str, tf.Variable]:
        """What a checkpoint must hold."""
        return {}


class RandomSearch(Strategy):
    """Random search with shared weights (Li and Talwalkar 2019)."""

    def __init__(self, space: CellSpace) -> None:
        self._space = space

    def sample(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        return self._space.uniform(seed, count=count)
