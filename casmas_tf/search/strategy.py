"""The interface of a search strategy, which decides which cells to try."""

from collections.abc import Callable

import tensorflow as tf

from casmas_tf.cells.architecture import architectures_of, picks_of
from casmas_tf.search.sampling import mutated_picks, uniform_picks
from casmas_tf.spaces.search_space import SearchSpace
from casmas_tf.training.steps import Step

Reward = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Maps architectures [cells, nodes, 4] and a step number to rewards [cells]. Higher is better."""


class Strategy:
    """Proposes cells from a space. Subclasses learn from the cells' rewards.

    This base class samples uniformly, which is random search with shared weights (Li and
    Talwalkar 2019).

    Attributes:
        step: A graph step that scores `--cells_per_update` cells and learns from the result. It is
            None for a strategy that does not learn, which gets to rank more finalists instead.
    """

    step: Step | None = None

    def __init__(self, space: SearchSpace) -> None:
        self.space = space

    def sample(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        """Returns architectures [count, nodes, 4] for the shared weights to train with."""
        return self.uniform(seed, count=count)

    def finalists(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        """Returns the architectures to rank at the end, most promising first. They may repeat."""
        return self.sample(seed, count=count)

    @property
    def state(self) -> dict[str, tf.Variable]:
        """The variables that a checkpoint must hold."""
        return {}

    def uniform(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        """Returns architectures that are drawn uniformly from the space."""
        return architectures_of(self.space, uniform_picks(self.space, seed, count=count))

    def mutate(self, architectures: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Returns each architecture with one of its choices changed."""
        picks = mutated_picks(self.space, picks_of(self.space, architectures), seed)
        return architectures_of(self.space, picks)
