"""A step is a pure function of the seed, the task and its own number."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from casmas_tf.seeds import derive_seed
from casmas_tf.tasks.task import Task
from casmas_tf.training.optimizer import SparseAdam

Logs = dict[str, tf.Tensor]
Step = Callable[[tf.Tensor], Logs]


def graph_step(step: Step) -> Step:
    """Traces a step once, for any step number."""
    traced: Step = tf.function(step, input_signature=[tf.TensorSpec([], tf.int64)], autograph=False)
    return traced


def step_seed(seed: int, purpose: str, number: tf.Tensor | int) -> tf.Tensor:
    """The seed that stateless random ops take."""
    return tf.stack([tf.constant(derive_seed(seed, purpose), tf.int64), tf.cast(number, tf.int64)])


def steps_per_epoch(size: int, batch_size: int) -> int:
    return math.ceil(size / batch_size)


def batch_indices(
    size: int, batch_size: int, seed: int, number: tf.Tensor, neighbours: int = 1
) -> tf.Tensor:
    """The examples of batch `number`, at a cost that does not grow with `size`.

    Each epoch is another permutation, of runs of so many `neighbours`. Its last batch is filled up
    from the permutation's start. The runs are cut at other places in each epoch.
    """
    batches = steps_per_epoch(size, batch_size)
    positions = (
        number % batches * batch_size + tf.range(min(batch_size, size), dtype=tf.int64)
    ) % size
    runs, epoch = size // neighbours, number // batches
    if runs < 2:
        return positions
    run = tf.minimum(positions // neighbours, runs - 1)
    shuffled = tf.random.experimental.index_shuffle(run, step_seed(seed, "order", epoch), runs - 1)
    # What is left over after the last whole run stays in its place.
    moved = tf.where(positions < runs * neighbours, (shuffled - run) * neighbours, 0)
    return (positions + moved + epoch % neighbours) % size


def weight_step(
    task: Task,
    optimizer: SparseAdam,
    choose_architecture: Callable[[tf.Tensor], tf.Tensor | None],
    *,
    batch_size: int,
    seed: int,
) -> Step:
    """One update of the weights, with the cell that `choose_architecture(number)` gives."""
    strategy = tf.distribute.get_strategy()
    replicas = strategy.num_replicas_in_sync
    seed = derive_seed(seed, task.name)

    def replica_gradients(
        number: tf.Tensor, indices: tf.Tensor, architecture: tf.Tensor | None
    ) -> Any:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        own = indices[replica::replicas]
        dropout_seed = step_seed(seed, "dropout", number * replicas + tf.cast(replica, tf.int64))
        with tf.GradientTape() as tape:
            loss = task.loss(task.batch("train", own), architecture, dropout_seed)
            loss *= tf.cast(tf.size(own) / tf.size(indices), tf.float32)
        gradients = tape.gradient(loss, optimizer.variables)
        return loss, {name: value for name, value in gradients.items() if value is not None}

    @graph_step
    def step(number: tf.Tensor) -> Logs:
        indices = batch_indices(task.size("train"), batch_size, seed, number, task.neighbours)
        parts = strategy.run(replica_gradients, (number, indices, choose_architecture(number)))
        loss, gradients = tf.nest.map_structure(
            lambda part: strategy.reduce("SUM", part, None), parts
        )
        return {"loss": loss, **optimizer.apply(loss, gradients)}

    return step
