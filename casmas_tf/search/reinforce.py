"""Trains the controller by REINFORCE."""

import tensorflow as tf

from casmas_tf.cells.architecture import architectures_of
from casmas_tf.search.controller import Controller
from casmas_tf.search.strategy import Reward, Strategy
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import GraphStep, Logs, step_seed

_BASELINE_DECAY = 0.95
_GRADIENT_NORM = 5.0


class Reinforce(Strategy):
    """Each `step(number)` samples cells, scores them and updates the controller, in the graph.

    A cell's advantage is its reward less the mean reward of the other cells of the step. They
    share a batch, so this removes the batch's luck, which is most of the noise. A lone cell is
    compared with a moving average.

    The controller runs on the device on which this object is made, whoever calls it.
    """

    def __init__(
        self,
        controller: Controller,
        reward: Reward,
        *,
        cells_per_update: int,
        learning_rate: float,
        entropy_weight: float,
        seed: int,
    ) -> None:
        super().__init__(controller.space)
        self.controller, self._reward, self._seed = controller, reward, seed
        self._cells, self._entropy_weight = cells_per_update, entropy_weight
        self._optimizer = SparseAdam(
            controller.named_variables, learning_rate=learning_rate, gradient_norm=_GRADIENT_NORM
        )
        self.baseline = tf.Variable(0.0, trainable=False)
        self._device = self.baseline.device
        self.step = GraphStep(self._step)

    @property
    def state(self) -> dict[str, tf.Variable]:
        moments = {f"optimizer/{name}": value for name, value in self._optimizer.state.items()}
        return {**self.controller.named_variables, **moments, "baseline": self.baseline}

    def sample(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        with tf.device(self._device):
            picks = self.controller(seed, count=count).picks
        return architectures_of(self.space, picks)

    def finalists(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        """Samples, the likeliest first."""
        sample = self.controller(seed, count=count)
        order = tf.argsort(sample.log_probability, direction="DESCENDING", stable=True)
        return architectures_of(self.space, tf.gather(sample.picks, order))

    def _step(self, number: tf.Tensor) -> Logs:
        with tf.GradientTape() as tape:
            with tf.device(self._device):
                seed = step_seed(self._seed, "controller", number)
                sample = self.controller(seed, count=self._cells)
            with tf.device("CPU:0"):  # The host needs the cells to steer the loop over them.
                architectures = architectures_of(self.space, sample.picks)
            with tape.stop_recording():
                rewards = self._reward(architectures, number)
                advantages = self._advantages(rewards, number)
            entropy = tf.reduce_mean(sample.entropy)
            loss = -tf.reduce_mean(advantages * sample.log_probability)
            loss -= self._entropy_weight * entropy
        with tf.device(self._device):
            self._optimizer.apply(loss, tape.gradient(loss, self._optimizer.variables))
        return {
            "controller_loss": loss,
            "reward": 100 * tf.reduce_mean(rewards),
            "entropy": entropy,
        }

    def _advantages(self, rewards: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        if self._cells > 1:
            return rewards - (tf.reduce_sum(rewards) - rewards) / (self._cells - 1)
        baseline = tf.where(tf.equal(number, 0), rewards[0], self.baseline)
        self.baseline.assign(_BASELINE_DECAY * baseline + (1 - _BASELINE_DECAY) * rewards[0])
        return rewards - baseline
