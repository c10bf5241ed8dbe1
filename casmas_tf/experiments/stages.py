"""The stages of a run. Each resumes from its own checkpoint, and passes at once if finished."""

from typing import Any

import tensorflow as tf

from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.choice import Cell
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.pair_task import PairData
from casmas_tf.experiments.outputs import write_outputs
from casmas_tf.runs.checkpoints import Checkpoints, Variables
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.tensorboard import Board, LogController, LogScalars
from casmas_tf.search.derive import Derivation
from casmas_tf.search.enas import Search
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import RunSettings, SearchSettings
from casmas_tf.tasks.pairs.task import PairTask
from casmas_tf.tasks.task import Task
from casmas_tf.training.callbacks import KeepBest, Progress, StopOnDivergence
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import steps_per_epoch, weight_step


def new_task(data: PairData, cell: int | str, settings: RunSettings) -> Task:
    """A task with fresh weights, for cells of so many nodes or for a reference cell."""
    seed = derive_seed(settings.seed, "weights")
    return PairTask(data, SharedWeights(cell, units=settings.units, seed=seed), settings, seed=seed)


def search_cell(
    data: PairData, settings: SearchSettings, folder: RunFolder
) -> tuple[CellSpec, dict[str, Any]]:
    """Searches and derives. Returns the chosen cell, and the record of how it was found."""
    task = new_task(data, settings.nodes, settings)
    search = Search(task, settings)
    board = Board(folder.tensorboard / "search")
    search.loop.run(
        [
            _checkpoints(folder, "search", search.state, settings),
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
    derivation.loop.run([_checkpoints(folder, "derive", state, settings), Progress("derive")])
    ranking = derivation.ranking()
    board.cell("best_cell", ranking[0][0], settings.search_rounds)
    board.flush()
    return ranking[0][0], {
        "ranking": [{"cell": str(cell), "shared_weight_score": score} for cell, score in ranking],
        "skipped_steps": int(search.optimizer.skipped),
        "history": search.loop.history,
    }


def train_cell(
    data: PairData, cell: Cell, settings: RunSettings, folder: RunFolder
) -> dict[str, Any]:
    """Trains from scratch, scores and exports. Returns the task's entry in the result."""
    task = new_task(data, cell if isinstance(cell, str) else cell.nodes, settings)
    architecture = None if isinstance(cell, str) else to_architecture(cell)
    training = _train(task, architecture, settings, folder)
    return {**write_outputs(task, data, cell, architecture, settings, folder), **training}


def _train(
    task: Task, architecture: tf.Tensor | None, settings: RunSettings, folder: RunFolder
) -> dict[str, Any]:
    optimizer = SparseAdam(
        task.variables, learning_rate=settings.learning_rate, gradient_norm=settings.gradient_norm
    )
    seed = derive_seed(settings.seed, "train")
    step = weight_step(
        task, optimizer, lambda _: architecture, batch_size=settings.batch_size, seed=seed
    )
    steps = steps_per_epoch(task.size("train"), settings.batch_size)
    loop = Loop([Phase("weights", steps, step)], epochs=settings.retrain_epochs)
    best = KeepBest(task, architecture)
    state = {"weights": task.variables, "optimizer": optimizer.state, "best": best.state}
    loop.run(
        [
            _checkpoints(folder, "train", state, settings),
            StopOnDivergence(optimizer),
            best,
            LogScalars(Board(folder.tensorboard / "train"), "epochs"),
            Progress("train", ("loss", f"validation_{task.metric}")),
        ]
    )
    return {
        "best_epoch": int(best.epoch),
        "skipped_steps": int(optimizer.skipped),
        "history": loop.history,
    }


def _checkpoints(
    folder: RunFolder, stage: str, state: Variables, settings: RunSettings
) -> Checkpoints:
    return Checkpoints(folder.checkpoint(stage), state, seconds=settings.checkpoint_seconds)
