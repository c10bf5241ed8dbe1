"""The search: rounds in which first the shared weights learn, and then the controller."""

from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.search.controller import Controller
from casmas_tf.search.reinforce import Reinforce
from casmas_tf.search.rewards import TaskReward
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import SearchSettings
from casmas_tf.tasks.task import Task
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import step_seed, weight_step
from casmas_tf.training.updates import StepCondition


class Search:
    """The parts of a search on one task, and the `loop` that runs it."""

    def __init__(
        self, task: Task, settings: SearchSettings, conditions: Sequence[StepCondition] = ()
    ) -> None:
        self.task = task
        self.seed = derive_seed(settings.seed, "search")
        self.controller = Controller(
            settings.nodes,
            temperature=settings.temperature,
            output=settings.cell_output,
            state=settings.cell_state,
            seed=self.seed,
        )
        self.optimizer = SparseAdam(
            task.variables,
            learning_rate=settings.learning_rate,
            gradient_norm=settings.gradient_norm,
            conditions=conditions,
        )
        self.reinforce = Reinforce(
            self.controller,
            TaskReward(task, batch_size=settings.batch_size, seed=self.seed),
            cells_per_update=settings.cells_per_update,
            learning_rate=settings.controller_learning_rate,
            entropy_weight=settings.entropy_weight,
            seed=self.seed,
        )
        self.weight_step = weight_step(
            task, self.optimizer, self._fresh_cell, batch_size=settings.batch_size, seed=self.seed
        )
        phases = [
            Phase("weights", settings.weight_steps, self.weight_step),
            Phase("controller", settings.controller_steps, self.reinforce.step),
        ]
        self.loop = Loop(phases, epochs=settings.search_rounds)

    @property
    def state(self) -> dict[str, dict[str, tf.Variable]]:
        return {
            "weights": self.task.variables,
            "optimizer": self.optimizer.state,
            "controller": self.reinforce.state,
        }

    def _fresh_cell(self, number: tf.Tensor) -> tf.Tensor:
        return self.controller(step_seed(self.seed, "cell", number), count=1).architectures[0]
