"""Reward models: from sampled cells to what the controller is paid for them."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from casmas_tf.cells import products
from casmas_tf.models.task import Task
from casmas_tf.search.strategy import Reward
from casmas_tf.seeds import derive_seed
from casmas_tf.training import replicas
from casmas_tf.training.steps import batch_indices


class TaskReward(keras.Model):
    """Scores cells with the shared weights, all on the same batch of the validation split."""

    def __init__(
        self, task: Task, *, batch_size: int, seed: int, precision: str = "float32", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.task, self.batch_size, self.precision = task, batch_size, precision
        self.seed = derive_seed(seed, task.name, "reward")

    def call(self, architectures: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        """Maps [cells, nodes, 4] to rewards [cells], on batch `number`. A repeat costs nothing."""
        distinct, places = tf.raw_ops.UniqueV2(x=architectures, axis=[0])
        distinct = tf.ensure_shape(distinct, [None, *architectures.shape[1:]])
        size, count = self.task.size("validation"), tf.shape(architectures)[0]

        def own_rewards(replica: Any) -> tf.Tensor:
            start, end = replicas.share(tf.shape(distinct)[0], replica)
            with tf.device("CPU:0"):
                indices = batch_indices(size, self.batch_size, self.seed, number)
                batch = self.task.batch("validation", indices)

            def reward_of(architecture: tf.Tensor) -> tf.Tensor:
                with self.task.running(architecture):
                    return reward()

            with products.in_precision(self.precision):
                reward = self.task.reward_fn(batch)
                rewards = tf.map_fn(
                    reward_of,
                    distinct[start:end],
                    fn_output_signature=tf.TensorSpec([], tf.float32),
                    parallel_iterations=1,
                )
            return tf.pad(rewards, [[start, count - end]])

        return self.task.metric.oriented(tf.gather(replicas.summed(own_rewards), places))


class MultiTaskReward(keras.Model):
    """The mean of several tasks' rewards.

    Args:
        rewards: A reward model for each task.
        task_weights: How much each task counts. Without them, all count alike.
        standardize: Whether to scale each task's rewards to the same spread over the cells first.
            Otherwise the task whose rewards differ most, if only by noise, has the most say.

    Attributes:
        latest: Each task's mean reward in the last call.
    """

    def __init__(
        self,
        rewards: Sequence[Reward],
        *,
        task_weights: Sequence[float] = (),
        standardize: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.rewards, self.standardize = list(rewards), standardize
        weights = list(task_weights) or [1.0] * len(rewards)
        self.shares = tuple(weight / sum(weights) for weight in weights)
        self.latest = tf.Variable(tf.zeros([len(rewards)]), trainable=False)
        self.built = True

    def call(self, architectures: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        rewards = tf.stack([reward(architectures, number) for reward in self.rewards])
        self.latest.assign(tf.reduce_mean(rewards, axis=1))
        return self.combine(rewards)

    def combine(self, scores: tf.Tensor) -> tf.Tensor:
        """Maps [tasks, cells] to [cells], on the scale of the `scores`."""
        shares = tf.constant(list(self.shares), scores.dtype)[:, None]
        if self.standardize:
            means = tf.reduce_mean(scores, axis=1, keepdims=True)
            spreads = tf.math.reduce_std(scores, axis=1, keepdims=True)
            # Equal scores may seem to differ from their mean, by its rounding.
            standard = tf.where(spreads > 1e-6, (scores - means) / spreads, 0)
            scores = means + standard * tf.reduce_sum(shares * spreads)
        return tf.reduce_sum(shares * scores, axis=0)
