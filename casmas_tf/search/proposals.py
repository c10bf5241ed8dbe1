"""Proposes the next models of a model search, from the results of a few real trainings."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import stats

from casmas_tf.search.controller import Controller
from casmas_tf.search.sampling import mutated_picks, uniform_picks
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.search_space import SearchSpace
from casmas_tf.training.optimizer import SparseAdam

Picks = Sequence[int]

_CONTROLLER_UNITS = 32
_PRIOR_COUNT = 0.4  # What each option starts with, beside the portfolio's count of it.
_LEARNING_RATE = 0.01
_PRIOR_DRAWS, _PRIOR_PULL = 64, 0.1
_PARENTS, _MUTANTS, _OPTIMISM = 3, 256, 0.5


class Proposer:
    """Draws models uniformly, which is random search. Subclasses learn from the trials."""

    def __init__(self, space: SearchSpace, portfolio: Sequence[Picks], seed: int) -> None:
        self.space, self._seed = space, derive_seed(seed, "proposals")

    def learn(self, picks: Sequence[Picks], losses: Sequence[float]) -> None:
        """Receives all trials so far. A trial that has no result has an infinite loss."""

    def propose(self, turn: int, count: int) -> list[Picks]:
        """Returns `count` models, which may repeat."""
        return self._draw(tf.constant([self._seed, turn]), count).numpy().tolist()

    def _draw(self, seed: tf.Tensor, count: int) -> tf.Tensor:
        return uniform_picks(self.space, seed, count=count)


class ControllerProposer(Proposer):
    """Samples from the controller, which starts near the portfolio and learns by REINFORCE.

    There are far too few trials to learn from each once, so every update reads all of them, and
    each new trial brings one update. A
    trial's advantage is its rank among them, because the scale of losses differs between tasks.
    Such updates alone would soon leave only one likely model. So fresh draws from the controller's
    starting distribution join each update, with a small positive advantage.
    """

    def __init__(self, space: SearchSpace, portfolio: Sequence[Picks], seed: int) -> None:
        super().__init__(space, portfolio, seed)
        self.controller = Controller(space, units=_CONTROLLER_UNITS, seed=self._seed)
        counts = [
            np.bincount([picks[index] for picks in portfolio], minlength=size)
            for index, size in enumerate(space.sizes)
        ]
        self._priors = [(own + _PRIOR_COUNT) / (own + _PRIOR_COUNT).sum() for own in counts]
        self.controller.head_bias.assign(np.log(np.concatenate(self._priors)))
        self._optimizer = SparseAdam(
            self.controller.named_variables, learning_rate=_LEARNING_RATE, gradient_norm=5.0
        )
        self._updates = 0

    def learn(self, picks: Sequence[Picks], losses: Sequence[float]) -> None:
        advantages = (len(losses) + 1) / 2 - stats.rankdata(losses)
        pulls = np.full(_PRIOR_DRAWS, _PRIOR_PULL / _PRIOR_DRAWS)
        weights = tf.constant(np.concatenate([advantages / len(losses) ** 2, pulls]), tf.float32)
        generator = np.random.default_rng([self._seed, len(losses)])
        while self._updates < len(losses):
            self._updates += 1
            drawn = [generator.choice(len(own), _PRIOR_DRAWS, p=own) for own in self._priors]
            given = tf.constant(np.concatenate([picks, np.transpose(drawn)]), tf.int32)
            with tf.GradientTape() as tape:
                sample = self.controller(tf.constant([0, 0]), count=len(given), picks=given)
                loss = -tf.reduce_sum(weights * sample.log_probability)
            self._optimizer.apply(loss, tape.gradient(loss, self._optimizer.variables))

    def _draw(self, seed: tf.Tensor, count: int) -> tf.Tensor:
        return self.controller(seed, count=count).picks


class EvolutionProposer(Proposer):
    """Changes one choice of one of the best trials so far, and offers the best such mutants first.

    A ridge regression of the trials' ranks on their options judges the mutants. It favours those
    that it is unsure about, so an untried option comes before one that has done harm.
    """

    _parents: Sequence[Picks] = ()

    def learn(self, picks: Sequence[Picks], losses: Sequence[float]) -> None:
        self._parents = [picks[place] for place in np.argsort(losses, kind="stable")[:_PARENTS]]
        features = self._one_hot(np.array(picks))
        ranks = stats.rankdata(losses) - (len(losses) + 1) / 2
        self._covariance = np.linalg.inv(features.T @ features + np.eye(features.shape[1]))
        self._effects = self._covariance @ features.T @ ranks / (ranks.std() or 1)

    def _draw(self, seed: tf.Tensor, count: int) -> tf.Tensor:
        if not self._parents:
            return super()._draw(seed, count)
        parents = np.resize(self._parents, (max(count, _MUTANTS), len(self.space.sizes)))
        mutants = mutated_picks(self.space, tf.constant(parents, tf.int32), seed).numpy()
        mutants = np.array(list(dict.fromkeys(map(tuple, mutants))))
        features = self._one_hot(mutants)
        doubts = np.sqrt(np.sum(features @ self._covariance * features, axis=1))
        order = np.argsort(features @ self._effects - _OPTIMISM * doubts, kind="stable")
        return tf.constant(np.resize(mutants[order], (count, mutants.shape[1])))

    def _one_hot(self, picks: np.ndarray) -> np.ndarray:
        return np.hstack([np.eye(n)[own] for n, own in zip(self.space.sizes, picks.T, strict=True)])


PROPOSERS = {"reinforce": ControllerProposer, "random": Proposer, "evolution": EvolutionProposer}
