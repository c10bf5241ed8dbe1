"""The stages of a run. Each resumes from its own checkpoint, and passes at once if finished."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from casmas_tf.cells.choice import Cell
from casmas_tf.cells.spec import CellSpec
from casmas_tf.continual.condition import Condition
from casmas_tf.experiments import kinds
from casmas_tf.experiments.outputs import architecture_of, write_outputs
from casmas_tf.runs.checkpoints import Checkpoints, Variables
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.tensorboard import Board, LogController, LogScalars
from casmas_tf.search.derive import Derivation
from casmas_tf.search.enas import Search
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import RunSettings, SearchSettings
from casmas_tf.tasks.task import Task
from casmas_tf.training.callbacks import KeepBest, Progress, StopOnDivergence
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import steps_per_epoch, weight_step


@dataclasses.dataclass(frozen=True)
class Stages:
    """Runs stages that keep their files in the folders `checkpoints` and `tensorboard`.

    Conditions and watchers begin before a checkpoint is restored, so that what they remember of
    the initial weights is the same in a resumed run.
    """

    checkpoints: Path
    tensorboard: Path

    def search(
        self, task: Task, settings: SearchSettings, conditions: Sequence[Condition] = ()
    ) -> tuple[CellSpec, dict[str, Any]]:
        """Searches and derives. Returns the chosen cell, and the record of how it was found."""
        search = Search(task, settings, conditions)
        board = Board(self.tensorboard / "search")
        search.loop.run(
            [
                *conditions,
                self._checkpoints("search", search.state, settings),
                StopOnDivergence(search.optimizer),
                LogController(board, search.controller),
                LogScalars(board, "rounds"),
                Progress("search", ("loss", "reward", "entropy")),
            ]
        )
        derivation = Derivation(
            task, search.controller, samples=settings.derive_samples, seed=search.seed
        )
        state = {"derive": {"scores": derivation.scores}}
        derivation.loop.run([self._checkpoints("derive", state, settings), Progress("derive")])
        ranking = derivation.ranking()
        board.cell("best_cell", ranking[0][0], settings.search_rounds)
        board.flush()
        return ranking[0][0], {
            "ranking": [{"cell": str(cell), "shared_weight_score": s} for cell, s in ranking],
            "skipped_steps": int(search.optimizer.skipped),
            "history": search.loop.history,
        }

    def train(
        self,
        task: Task,
        cell: Cell,
        settings: RunSettings,
        conditions: Sequence[Condition] = (),
        *,
        watchers: Sequence[keras.callbacks.Callback] = (),
        keep_after: float = 0.0,
    ) -> dict[str, Any]:
        """Leaves the task on its best epoch's weights. Returns the record of the training."""
        architecture = architecture_of(cell)
        optimizer = SparseAdam(
            task.variables,
            learning_rate=settings.learning_rate,
            gradient_norm=settings.gradient_norm,
            conditions=conditions,
        )
        seed = derive_seed(settings.seed, "train")
        step = weight_step(
            task, optimizer, lambda _: architecture, batch_size=settings.batch_size, seed=seed
        )
        steps = steps_per_epoch(task.size("train"), settings.batch_size)
        loop = Loop([Phase("weights", steps, step)], epochs=settings.retrain_epochs)
        best = KeepBest(task, architecture, after=keep_after)
        state = {"weights": task.variables, "optimizer": optimizer.state, "best": best.state}
        state |= {type(condition).__name__: condition.state for condition in conditions}
        loop.run(
            [
                *conditions,
                *watchers,
                self._checkpoints("train", state, settings),
                StopOnDivergence(optimizer),
                best,
                LogScalars(Board(self.tensorboard / "train"), "epochs"),
                Progress("train", ("loss", f"validation_{task.metric}", "units")),
            ]
        )
        return {
            "best_epoch": int(best.epoch),
            "skipped_steps": int(optimizer.skipped),
            "history": loop.history,
        }

    def _checkpoints(self, stage: str, state: Variables, settings: RunSettings) -> Checkpoints:
        path = self.checkpoints / f"{stage}.npz"
        return Checkpoints(path, state, seconds=settings.checkpoint_seconds)


def search_cell(
    data: kinds.Data, settings: SearchSettings, folder: RunFolder
) -> tuple[CellSpec, dict[str, Any]]:
    """Searches on fresh weights."""
    task = kinds.new_task(data, settings.nodes, settings)
    return Stages(folder.checkpoints(), folder.tensorboard).search(task, settings)


def train_cell(
    data: kinds.Data, cell: Cell, settings: RunSettings, folder: RunFolder
) -> dict[str, Any]:
    """Trains from scratch, scores and exports. Returns the task's entry in the result."""
    task = kinds.new_task(data, cell if isinstance(cell, str) else cell.nodes, settings)
    training = Stages(folder.checkpoints(), folder.tensorboard).train(task, cell, settings)
    return {**write_outputs(task, data, cell, folder), **training}
