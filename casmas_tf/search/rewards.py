"""Reward models: from sampled cells to what the controller is paid for them."""

from typing import Any

import keras
import tensorflow as tf

from casmas_tf.seeds import derive_seed
from casmas_tf.tasks.task import Task
from casmas_tf.training.steps import batch_indices


class TaskReward(keras.Model):
    """Scores cells with the shared weights, all on the same batch of the validation split."""

    def __init__(self, task: Task, *, batch_size: int, seed: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.task, self.batch_size = task, batch_size
        self.seed = derive_seed(seed, task.name, "reward")

    def call(self, architectures: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        """Maps [cells, nodes, 4] to rewards [cells], on batch `number`."""
        indices = batch_indices(self.task.size("validation"), self.batch_size, self.seed, number)
        batch = self.task.batch("validation", indices)
        return tf.map_fn(
            lambda architecture: self.task.reward(batch, architecture),
            architectures,
            fn_output_signature=tf.float32,
            parallel_iterations=1,
        )
