"""A step is a pure function of the seed, the task and its own number."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from casmas_tf.cells import products
from casmas_tf.errors import UserError
from casmas_tf.models.task import Task
from casmas_tf.seeds import derive_seed
from casmas_tf.training import replicas
from casmas_tf.training.optimizer import SparseAdam

Logs = dict[str, tf.Tensor]
Step = Callable[[tf.Tensor], Logs]

_WARM_UP = 0.1


class GraphStep:
    """A step that is traced once, for any step number.

    Attributes:
        several: Maps a first number and a count to those steps' logs, each as a column.
    """

    def __init__(self, step: Step) -> None:
        number, count = tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.int32)
        self._step = step
        self.traced = tf.function(step, input_signature=[number], autograph=False)
        self.several = tf.function(self._several, input_signature=[number, count], autograph=False)

    def __call__(self, number: tf.Tensor) -> Logs:
        # Sums over workers need keys that TensorFlow cannot pass to a function inside a branch.
        return self._step(number) if tf.inside_function() else self.traced(number)

    def _several(self, first: tf.Tensor, count: tf.Tensor) -> Logs:
        names: list[str] = []

        def values(number: tf.Tensor) -> tf.Tensor:
            names[:] = logs = self._step(number)
            return tf.stack([tf.cast(value, tf.float64) for value in logs.values()])

        numbers = first + tf.range(count, dtype=tf.int64)
        rows = tf.map_fn(values, numbers, fn_output_signature=tf.float64, parallel_iterations=1)
        return dict(zip(names, tf.unstack(rows, len(names), axis=1), strict=True))


def step_seed(seed: int, purpose: str, number: tf.Tensor | int) -> tf.Tensor:
    """Returns the stateless seed of one purpose in one step. It ends in the step's number."""
    return tf.stack([tf.constant(derive_seed(seed, purpose), tf.int64), tf.cast(number, tf.int64)])


def steps_per_epoch(size: int, batch_size: int) -> int:
    return math.ceil(size / batch_size)


def batch_indices(
    size: int, batch_size: int, seed: int, number: tf.Tensor, adjacent_examples: int = 1
) -> tf.Tensor:
    """Returns the indices of batch `number`, at a cost that does not grow with `size`.

    Each epoch shuffles groups of `adjacent_examples` consecutive examples, and the group boundaries
    move from epoch to epoch. An epoch's last batch is filled up from the start of the same shuffle.
    """
    batches = steps_per_epoch(size, batch_size)
    positions = (
        number % batches * batch_size + tf.range(min(batch_size, size), dtype=tf.int64)
    ) % size
    runs, epoch = size // adjacent_examples, number // batches
    if runs < 2:
        return positions
    run = tf.minimum(positions // adjacent_examples, runs - 1)
    shuffled = tf.random.experimental.index_shuffle(run, step_seed(seed, "order", epoch), runs - 1)
    # What is left over after the last whole run stays in its place.
    moved = tf.where(positions < runs * adjacent_examples, (shuffled - run) * adjacent_examples, 0)
    return (positions + moved + epoch % adjacent_examples) % size


def weight_step(
    task: Task,
    optimizer: SparseAdam,
    choose_architecture: Callable[[tf.Tensor], tf.Tensor | None] = lambda number: None,
    *,
    batch_size: int,
    seed: int,
    precision: str = "float32",
    first_steps: Mapping[str, int] | None = None,
    annealed_steps: int = 0,
) -> GraphStep:
    """One update of the weights, with the task's cell or with `choose_architecture(number)`.

    Args:
        first_steps: For some variables, the number of the first step that changes them.
        annealed_steps: If given, the learning rate rises over a tenth of so many steps, and then
            falls to 0 at their end.
    """
    seed, size = derive_seed(seed, task.name), min(batch_size, task.size("train"))
    if size < replicas.count():
        raise UserError(
            f"A batch of {size} cannot be shared among {replicas.count()} devices. Raise "
            "--batch_size, or leave out --distribute."
        )

    def replica_gradients(
        number: tf.Tensor, indices: tf.Tensor, architecture: tf.Tensor | None, replica: Any
    ) -> Any:
        start, end = replicas.share(size, replica)
        own_number = number * replicas.count() + tf.cast(replica, tf.int64)
        with tf.device("CPU:0"):
            batch = task.batch("train", indices[start:end])
        with (
            tf.GradientTape() as tape,
            products.in_precision(precision),
            task.running(architecture),
        ):
            loss = task.loss(batch, step_seed(seed, "dropout", own_number))
            loss *= tf.cast((end - start) / size, tf.float32)
        gradients = tape.gradient(loss, optimizer.variables)
        return loss, {name: value for name, value in gradients.items() if value is not None}

    @GraphStep
    def step(number: tf.Tensor) -> Logs:
        with tf.device("CPU:0"):  # The host needs these to steer the loops.
            indices = batch_indices(
                task.size("train"), batch_size, seed, number, task.adjacent_examples
            )
            architecture = choose_architecture(number)
        work = functools.partial(replica_gradients, number, indices, architecture)
        loss, gradients = replicas.summed(work)
        thawed = {name: number >= first for name, first in (first_steps or {}).items()}
        factor = _annealing(number, annealed_steps) if annealed_steps else 1.0
        return {"loss": loss, **optimizer.apply(loss, gradients, thawed, factor)}

    return step


def _annealing(number: tf.Tensor, steps: int) -> tf.Tensor:
    done = (tf.cast(number, tf.float32) + 0.5) / steps
    return tf.minimum(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
