"""Training one cell at a time."""

from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.spec import CellSpec
from casmas_tf.cells.variables import assign_all
from casmas_tf.models.task import Task
from casmas_tf.settings import TrainingSettings
from casmas_tf.training.averaging import EpochMean
from casmas_tf.training.devices import steps_per_call
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import steps_per_epoch, weight_step
from casmas_tf.training.updates import StepCondition


class Trainer:
    """Trains several cells one after another, with a single traced step.

    Each cell starts from the weights that the task had when the trainer was made. All cells get the
    same batches and dropout masks, which makes their scores easier to compare.

    Attributes:
        callbacks: They must come first among those that a loop is run with.
    """

    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        conditions: Sequence[StepCondition] = (),
        *,
        seed: int,
    ) -> None:
        self.task = task
        self.optimizer = SparseAdam(
            task.variables,
            learning_rate=settings.learning_rate,
            gradient_norm=settings.gradient_norm,
            conditions=conditions,
            rate_scales=task.rate_scales,
        )
        self.epoch_steps = steps_per_epoch(task.size("train"), settings.batch_size)
        self.callbacks = [EpochMean(task.variables)] if task.network.averages_weights else []
        self._start = {name: variable.numpy() for name, variable in task.variables.items()}
        self._architecture: tf.Variable | None = None
        if isinstance(task.shared.cell, int):
            with tf.device("CPU:0"):
                zeros = tf.zeros([task.shared.cell, 4], tf.int32)
                self._architecture = tf.Variable(zeros, trainable=False)
        self.step = weight_step(
            task,
            self.optimizer,
            self._read_architecture,
            batch_size=settings.batch_size,
            seed=seed,
            precision=settings.precision,
            # Each epoch unfreezes one more layer of a pretrained encoder, from the top.
            first_steps={name: n * self.epoch_steps for name, n in task.shared.depths.items()},
        )
        self._steps_per_call = steps_per_call(settings)

    @property
    def state(self) -> dict[str, dict[str, tf.Variable]]:
        means = {"mean": self.callbacks[0].state} if self.callbacks else {}
        return {"weights": self.task.variables, "optimizer": self.optimizer.state, **means}

    def begin(self, cell: CellSpec | None = None, *, epochs: int) -> Loop:
        """Resets the weights and the optimizer, and returns a loop that trains the task.

        Args:
            cell: The cell to train, if the task was built for any cell of a size.
        """
        assign_all(self.task.variables, self._start)
        for variable in self.optimizer.state.values():
            variable.assign(tf.zeros_like(variable))
        for mean in self.callbacks:
            mean.swapped.assign(False)
        if self._architecture is not None and cell:
            self._architecture.assign(to_architecture(cell))
        phases = [Phase("weights", self.epoch_steps, self.step)]
        return Loop(phases, epochs=epochs, steps_per_call=self._steps_per_call)

    def _read_architecture(self, number: tf.Tensor) -> tf.Tensor | None:
        return None if self._architecture is None else self._architecture.read_value()
