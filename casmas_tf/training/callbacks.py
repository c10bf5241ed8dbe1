"""Callbacks that any kind of training needs."""

import math
from collections.abc import Mapping

import keras
import tensorflow as tf

from casmas_tf.cells.variables import assign_all, copies_of
from casmas_tf.errors import Diverged
from casmas_tf.models.task import Task
from casmas_tf.training.optimizer import SparseAdam

Logs = dict[str, float]

LOWER_RATE = "Training has diverged. Start a new run with a lower --learning_rate."
_SKIPPED_AT_THE_END = 3


class StopOnDivergence(keras.callbacks.Callback):
    """Logs how many steps the optimizer has skipped, and ends the run after `limit` in a row."""

    def __init__(self, optimizer: SparseAdam, limit: int = 25) -> None:
        super().__init__()
        self._optimizer, self._limit = optimizer, limit

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        finite = all(map(math.isfinite, logs.values()))
        if not finite and int(self._optimizer.skipped_in_a_row) >= self._limit:
            raise Diverged(
                f"Training has diverged: {self._limit} steps in a row had a loss or gradient that "
                f"is not finite. Start a new run with a --learning_rate below "
                f"{self._optimizer.learning_rate:g}, or with a lower --max_tokens."
            )

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs["skipped_steps"] = int(self._optimizer.skipped)


class KeepBest(keras.callbacks.Callback):
    """Scores the validation split after each epoch, and ends training on the best weights.

    Args:
        after: The share of the epochs that must be over before one may be kept.
        optimizer: An epoch is not kept if this optimizer had to skip its last steps.
        calibrated: Whether the model will be calibrated, so that an epoch is to be judged as such.

    Raises:
        Diverged: No epoch ended with weights that give finite answers.
    """

    def __init__(
        self,
        task: Task,
        *,
        after: float = 0.0,
        optimizer: SparseAdam | None = None,
        calibrated: bool = False,
    ) -> None:
        super().__init__()
        self._optimizer, self._calibrated = optimizer, calibrated
        self._task, self._after = task, after
        self.score = tf.Variable(-math.inf, dtype=tf.float64, trainable=False)
        self.epoch = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._copies = copies_of(task.variables)

    @property
    def state(self) -> Mapping[str, tf.Variable]:
        return {**self._copies, "score": self.score, "epoch": self.epoch}

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._calibrated:
            evaluation = self._task.objective.evaluate_candidate(self._task)
        else:
            evaluation = self._task.evaluate("validation")
        scores = evaluation.scores
        skipped = int(self._optimizer.skipped_in_a_row) if self._optimizer else 0
        if not evaluation.is_finite or skipped >= _SKIPPED_AT_THE_END:
            return
        logs.update({f"validation_{name}": score for name, score in scores.items()})
        eligible = (epoch + 1) / self.params["epochs"] >= self._after
        metric = self._task.objective.checkpoint_metric
        if eligible and (score := metric.oriented(scores[metric.name])) > float(self.score):
            self.score.assign(score)
            self.epoch.assign(epoch + 1)
            assign_all(self._copies, self._task.variables)

    def on_train_end(self, logs: Logs | None = None) -> None:
        if not int(self.epoch):
            raise Diverged(f"No epoch ended with finite answers. {LOWER_RATE}")
        assign_all(self._task.variables, self._copies)
