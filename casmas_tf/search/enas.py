"""The search: rounds in which first the shared weights learn, and then the strategy."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from casmas_tf.cells.architecture import to_spec
from casmas_tf.cells.space import cell_space
from casmas_tf.models.task import Task
from casmas_tf.search.controller import Controller
from casmas_tf.search.derive import Derivation
from casmas_tf.search.evolution import Evolution
from casmas_tf.search.reinforce import Reinforce
from casmas_tf.search.rewards import MultiTaskReward, TaskReward
from casmas_tf.search.shortlist import distinct_cells
from casmas_tf.search.strategy import Reward, Strategy
from casmas_tf.search.turns import TaskTurns
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import CellSearchSettings
from casmas_tf.spaces.search_space import SearchSpace
from casmas_tf.training.devices import controller_device, steps_per_call
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import step_seed, weight_step
from casmas_tf.training.updates import StepCondition


class Search:
    """The parts of a search, and the `loop` that runs it, with the callback `turns`.

    Args:
        tasks: One for ENAS, or several on the same shared weights for MAS.
        space: What to choose from. The default is every cell of `--nodes` nodes.
        task_weights, standardize: As in `MultiTaskReward`.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        settings: CellSearchSettings,
        conditions: Sequence[StepCondition] = (),
        *,
        space: SearchSpace | None = None,
        task_weights: Sequence[float] = (),
        standardize: bool = False,
    ) -> None:
        self.tasks, self._settings = tasks, settings
        self.seed = derive_seed(settings.seed, "search")
        batches: dict[str, Any] = {
            "batch_size": settings.batch_size,
            "seed": self.seed,
            "precision": settings.precision,
        }
        self.reward = MultiTaskReward(
            [TaskReward(task, **batches) for task in tasks],
            task_weights=task_weights,
            standardize=standardize,
        )
        space = space or cell_space(settings.nodes, settings.cell_output, settings.cell_state)
        self.strategy = build_strategy(space, settings, self.reward, self.seed)
        self.optimizer = SparseAdam(
            {name: variable for task in tasks for name, variable in task.variables.items()},
            learning_rate=settings.learning_rate,
            gradient_norm=settings.gradient_norm,
            conditions=conditions,
        )
        steps = {
            task.name: weight_step(
                task, self.optimizer, functools.partial(self._fresh_cell, turn=turn), **batches
            )
            for turn, task in enumerate(tasks)
        }
        self.turns = TaskTurns(steps, self.reward)
        phases = [Phase("weights", settings.weight_steps * len(tasks), self.turns.weight_step)]
        if self.strategy.step:
            step = self.turns.tracked(self.strategy.step)
            phases.append(Phase("controller", settings.controller_steps, step))
        self.loop = Loop(
            phases, epochs=settings.search_rounds, steps_per_call=steps_per_call(settings)
        )

    @property
    def state(self) -> dict[str, dict[str, tf.Variable]]:
        return {
            "weights": self.optimizer.variables,
            "optimizer": self.optimizer.state,
            "controller": self.strategy.state,
        }

    def derivation(self) -> Derivation:
        more = 0 if self.strategy.step else self._unspent()
        finalists = finalists_of(self.strategy, self._settings, self.seed, more)
        return Derivation(self.tasks, finalists, self.reward.combine)

    def _unspent(self) -> int:
        """The passes over the validation splits that the controller's steps would amount to."""
        settings, sizes = self._settings, [task.size("validation") for task in self.tasks]
        batches = settings.search_rounds * settings.controller_steps * settings.cells_per_update
        return round(batches * sum(min(settings.batch_size, size) for size in sizes) / sum(sizes))

    def _fresh_cell(self, number: tf.Tensor, turn: int = 0) -> tf.Tensor:
        seed = step_seed(self.seed, "cell", number * len(self.tasks) + turn)
        return self.strategy.sample(seed, count=1)[0]


def finalists_of(
    strategy: Strategy, settings: CellSearchSettings, seed: int, more: int = 0
) -> tf.Tensor:
    """Returns the cells to rank. Mutants stand in if there are too few for a shortlist."""
    count = settings.derive_samples + more
    finalists = strategy.finalists(step_seed(seed, "derive", 0), count=count)
    if len(distinct_cells(map(to_spec, finalists.numpy()))) >= min(settings.shortlist, count):
        return finalists
    return tf.concat([finalists, strategy.mutate(finalists, step_seed(seed, "mutants", 0))], axis=0)


def build_strategy(
    space: SearchSpace, settings: CellSearchSettings, reward: Reward, seed: int
) -> Strategy:
    if settings.strategy == "random":
        return Strategy(space)
    if settings.strategy == "evolution":
        with tf.device("CPU:0"):  # TensorFlow cannot keep an int32 variable on a GPU.
            return Evolution(
                space,
                reward,
                population=settings.population,
                contestants=settings.cells_per_update,
                seed=seed,
            )
    with tf.device(controller_device(settings.controller_device)):
        return Reinforce(
            Controller(space, temperature=settings.temperature, seed=seed),
            reward,
            cells_per_update=settings.cells_per_update,
            learning_rate=settings.controller_learning_rate,
            entropy_weight=settings.entropy_weight,
            seed=seed,
        )
