"""Where a stage keeps its files, and the stage that trains one cell."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from casmas_tf import cluster
from casmas_tf.cells.choice import Cell
from casmas_tf.continual.condition import Condition
from casmas_tf.pipeline.outputs import architecture_of
from casmas_tf.reports.tensorboard import Board, LogScalars
from casmas_tf.runs.archives import remove_archive
from casmas_tf.runs.checkpoints import Checkpoints, Variables
from casmas_tf.runs.stage_records import remembered
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import RunSettings
from casmas_tf.training.callbacks import KeepBest, Progress, StopOnDivergence
from casmas_tf.training.task import Task
from casmas_tf.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Stages:
    """Each stage resumes from its own file in `checkpoints`, and passes at once if finished.

    Conditions and watchers begin before a checkpoint is restored, so that what they remember of
    the initial weights is the same in a resumed run.
    """

    checkpoints: Path
    tensorboard: Path

    def within(self, part: str) -> "Stages":
        return Stages(self.checkpoints / part, self.tensorboard / part)

    def checkpointer(self, stage: str, state: Variables, settings: RunSettings) -> Checkpoints:
        path = self.checkpoints / f"{stage}.npz"
        return Checkpoints(path, state, seconds=settings.checkpoint_seconds)

    def once(self, work: Callable[[], Mapping[str, Any]], *stages: str) -> dict[str, Any]:
        """The record of `work`, which then takes the place of its stages' checkpoints."""
        record = remembered(self.checkpoints / f"{stages[0]}.json", work)
        for stage in stages:
            cluster.on_chief(remove_archive, self.checkpoints / f"{stage}.npz")
        return record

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
        trainer = Trainer(task, settings, conditions, seed=derive_seed(settings.seed, "train"))
        loop = trainer.begin(cell, epochs=settings.retrain_epochs)
        best = KeepBest(task, architecture_of(cell), after=keep_after)
        state: Variables = {
            **trainer.state,
            "best": best.state,
            **{type(condition).__name__: condition.state for condition in conditions},
        }
        loop.run(
            [
                *trainer.callbacks,
                *conditions,
                *watchers,
                self.checkpointer("train", state, settings),
                StopOnDivergence(trainer.optimizer),
                best,
                LogScalars(Board(self.tensorboard / "train"), "epochs"),
                Progress("train", ("loss", f"validation_{task.metric}", "units")),
            ]
        )
        return {
            "best_epoch": int(best.epoch),
            "skipped_steps": int(trainer.optimizer.skipped),
            "history": loop.history,
        }
