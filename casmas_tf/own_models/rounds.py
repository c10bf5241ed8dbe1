"""The rounds of the search on a user's models: weight steps in `fit`, then controller steps."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from casmas_tf.cells.architecture import to_spec
from casmas_tf.cells.shared_spec import SharedSpec
from casmas_tf.cells.space import cell_space
from casmas_tf.cells.spec import CellSpec
from casmas_tf.metrics.metric import Metric
from casmas_tf.own_models.feeds import Feed
from casmas_tf.own_models.fitting import joined_logs
from casmas_tf.search.derive import Combine, Ranked, rank
from casmas_tf.search.enas import build_strategy, finalists_of
from casmas_tf.search.model_reward import ModelReward
from casmas_tf.search.rewards import MultiTaskReward
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import CellSearchSettings
from casmas_tf.training.steps import step_seed

# Accuracies on one batch differ by about this much, and the controller's defaults suit them.
_SPREAD = 0.02
_CELLS_FOR_THE_LIKELIEST = 100


class Rounds(keras.callbacks.Callback):
    """Gives each batch of `fit` a new cell, and trains the strategy after each epoch.

    It must be the first callback. It adds the validation scores of the most promising cell to the
    logs, so that callbacks such as `EarlyStopping` can watch "val_loss".
    """

    def __init__(
        self,
        shared: SharedSpec,
        rewards: Mapping[str, ModelReward],
        validation: Mapping[str, Feed],
        settings: CellSearchSettings,
    ) -> None:
        super().__init__()
        self._shared, self._rewards, self._validation = shared, rewards, validation
        self._settings, self._seed = settings, derive_seed(settings.seed, "search")
        space = cell_space(settings.nodes, settings.cell_output, settings.cell_state)
        self.strategy = build_strategy(space, settings, self._reward, self._seed)
        self._cells, self._batches = tf.zeros([0]), dict[str, Any]()
        self._step = tf.function(self._controller_step, reduce_retracing=True, autograph=False)
        self._batch: Any = None
        self._sample = tf.function(self.strategy.sample, autograph=False)
        self.validate()  # Keras builds a model's metrics when it is first scored.
        self.metrics = [_metric_of(reward) for reward in rewards.values()]
        self.combine: Combine = MultiTaskReward(
            [self._reward] * len(rewards), standardize=True
        ).combine

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        seed = step_seed(self._seed, "cell", epoch)
        self._cells = self._sample(seed, count=self._settings.weight_steps)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._shared.use(self._cells[batch])

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        steps = self._settings.controller_steps if self.strategy.step else 0
        self._batches = self._batches or {
            name: iter(feed.endless(epoch * steps, self._seed))
            for name, feed in self._validation.items()
        }
        for number in range(epoch * steps, (epoch + 1) * steps):
            batch = {name: next(batches) for name, batches in self._batches.items()}
            if "entropy" in (found := self._step(tf.constant(number, tf.int64), batch)):
                logs["entropy"] = float(found["entropy"])
        seed = step_seed(self._seed, "likeliest", epoch)
        self._shared.use(self.strategy.finalists(seed, count=_CELLS_FOR_THE_LIKELIEST)[0])
        logs |= {f"val_{key}": value for key, value in joined_logs(self.validate()).items()}

    def validate(self) -> dict[str, dict[str, float]]:
        """Returns each model's logs on its whole validation split, with the cell in use."""
        return {
            name: reward.model.evaluate(self._validation[name].whole, verbose=0, return_dict=True)
            for name, reward in self._rewards.items()
        }

    def ranking(self) -> list[Ranked]:
        """Scores the strategy's finalists with the shared weights."""
        finalists = finalists_of(self.strategy, self._settings, self._seed)
        cells = list(dict.fromkeys(map(to_spec, finalists.numpy())))
        scores = tf.transpose(tf.constant([self._scores(cell) for cell in cells], tf.float64))
        return rank(cells, scores, self.combine, self.metrics)

    def _scores(self, cell: CellSpec) -> list[float]:
        self._shared.use(cell)
        scores = (self._rewards[name].score_in(logs) for name, logs in self.validate().items())
        return [float(tf.reduce_mean(score)) for score in scores]

    def _controller_step(self, number: tf.Tensor, batch: Any) -> dict[str, tf.Tensor]:
        """A strategy hands its reward only a step's number, so the batch waits in an attribute."""
        assert self.strategy.step
        self._batch = batch
        return self.strategy.step(number)

    def _reward(self, architectures: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        """A user's metric may have any scale, so only the cells' order and spread count."""
        rewards = tf.stack([one(architectures, self._batch[n]) for n, one in self._rewards.items()])
        finite = tf.math.is_finite(rewards)
        worst = tf.reduce_min(tf.where(finite, rewards, tf.float32.max), axis=1, keepdims=True)
        rewards = tf.where(finite, rewards, tf.where(worst < tf.float32.max, worst, 0.0))
        if architectures.shape[0] > 1:
            rewards -= rewards[:, :1]  # Equal rewards then become exactly zero.
            spreads = tf.math.reduce_std(rewards, axis=1, keepdims=True)
            rewards = _SPREAD * tf.math.divide_no_nan(rewards, spreads)
        return tf.reduce_mean(rewards, axis=0)


def _metric_of(reward: ModelReward) -> Metric:
    """Raises a `UserError` if the model, which has been scored once, has no such metric."""
    reward.score_in(reward.model.get_metrics_result())
    huge = float(tf.float32.max)
    return Metric(reward.metric, reward.metric, reward.higher_is_better, 1, (-huge, huge), 4)
