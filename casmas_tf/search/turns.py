"""Several tasks in one search."""

from collections.abc import Mapping

import keras
import tensorflow as tf

from casmas_tf.search.rewards import MultiTaskReward
from casmas_tf.training.steps import Logs, Step


class TaskTurns(keras.callbacks.Callback):
    """Takes the tasks in turn, batch by batch, and logs each one's loss and reward.

    List it before the callbacks that read the logs.

    Args:
        steps: Each task's weight step, in the order of the tasks of `reward`.
    """

    def __init__(self, steps: Mapping[str, Step], reward: MultiTaskReward) -> None:
        super().__init__()
        self.steps, self._reward = dict(steps), reward
        self._turn = ""

    def weight_step(self, number: tf.Tensor) -> Logs:
        """The step of the task whose turn it is. A task counts only its own batches."""
        own_number, turn = divmod(int(number), len(self.steps))
        self._turn = list(self.steps)[turn]
        return self.steps[self._turn](tf.constant(own_number, tf.int64))

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        if len(self.steps) == 1:
            return
        if "reward" in logs:
            for name, reward in zip(self.steps, self._reward.latest.numpy(), strict=True):
                logs[f"reward/{name}"] = 100 * float(reward)
        else:
            logs[f"loss/{self._turn}"] = logs["loss"]
