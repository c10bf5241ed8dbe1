"""Regularised evolution (Real et al. 2019) on shared weights."""

import tensorflow as tf

from casmas_tf.search.sampling import random_integers
from casmas_tf.search.strategy import Reward, Strategy
from casmas_tf.spaces.search_space import SearchSpace
from casmas_tf.training.steps import GraphStep, Logs, step_seed


class Evolution(Strategy):
    """Each step holds a tournament. A mutant of the winner takes the place of the oldest cell.

    The contestants are scored anew, all on one batch. A stored score would say more about its
    batch, and about how far the shared weights had come, than about the cell.
    """

    def __init__(
        self, space: SearchSpace, reward: Reward, *, population: int, contestants: int, seed: int
    ) -> None:
        super().__init__(space)
        self._reward, self._seed = reward, seed
        self._size, self._contestants = population, contestants
        first = self.uniform(step_seed(seed, "population", 0), count=population)
        # Youngest first.
        self._population = tf.Variable(tf.cast(first, tf.int64), trainable=False)
        self.step = GraphStep(self._step)

    @property
    def population(self) -> tf.Tensor:
        return tf.cast(self._population, tf.int32)

    @property
    def state(self) -> dict[str, tf.Variable]:
        return {"population": self._population}

    def sample(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        return tf.gather(self.population, random_integers([count], seed) % self._size)

    def finalists(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        """The population, and then mutants of it."""
        seeds = tf.random.split(seed, 2)
        mutants = self.mutate(self.sample(seeds[0], count=count), seeds[1])
        return tf.concat([self.population, mutants], axis=0)[:count]

    def _step(self, number: tf.Tensor) -> Logs:
        population = self.population
        lots = random_integers([self._size], step_seed(self._seed, "tournament", number))
        contestants = tf.gather(population, tf.argsort(lots)[: self._contestants])
        rewards = self._reward(contestants, number)
        winner = contestants[tf.argmax(rewards)]
        child = self.mutate(winner[None], step_seed(self._seed, "mutation", number))
        self._population.assign(tf.cast(tf.concat([child, population[:-1]], axis=0), tf.int64))
        return {"reward": 100 * tf.reduce_mean(rewards)}
