"""Where a stage keeps its files, and the stage that trains one cell."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import keras

from casmas_tf import cluster
from casmas_tf.continual.condition import Condition
from casmas_tf.files import Record
from casmas_tf.models.member import Network
from casmas_tf.models.task import Task
from casmas_tf.reports.tensorboard import Board, LogScalars
from casmas_tf.runs.archives import remove_archive
from casmas_tf.runs.checkpoints import Checkpoints, Variables
from casmas_tf.runs.records import Training
from casmas_tf.runs.stage_records import remembered
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import FitSettings, MachineSettings
from casmas_tf.training.callbacks import KeepBest, StopOnDivergence
from casmas_tf.training.progress import Progress
from casmas_tf.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Stages:
    """The folders in which stages, such as a search or a training, checkpoint and log.

    Each stage resumes from its own file in `checkpoints`, and returns at once if it has finished.
    Conditions and watchers begin before a checkpoint is restored, so that they record the same
    initial weights in a resumed run as in a fresh one.
    """

    checkpoints: Path
    tensorboard: Path
    shows_progress: bool = True

    def within(self, part: str) -> "Stages":
        return Stages(self.checkpoints / part, self.tensorboard / part, self.shows_progress)

    def checkpointer(self, stage: str, state: Variables, settings: MachineSettings) -> Checkpoints:
        path = self.checkpoints / f"{stage}.npz"
        return Checkpoints(path, state, seconds=settings.checkpoint_seconds)

    def once(self, record_type: type[Record], work: Callable[[], Record], *stages: str) -> Record:
        """Runs `work` unless its record is stored, and then deletes the stages' checkpoints."""
        record = remembered(self.checkpoints / f"{stages[0]}.json", record_type, work)
        for stage in stages:
            cluster.on_chief(remove_archive, self.checkpoints / f"{stage}.npz")
        return record

    def train(
        self,
        task: Task,
        settings: FitSettings,
        conditions: Sequence[Condition] = (),
        *,
        watchers: Sequence[keras.callbacks.Callback] = (),
        keep_after: float = 0.0,
        epoch_steps: int = 0,
    ) -> Training:
        """Trains a single model, and leaves it with the weights of its best epoch.

        Args:
            watchers: Callbacks that only add to the logs.
            keep_after: The share of the epochs that must be over before an epoch may be kept.
            epoch_steps: The most steps of an epoch, or 0 for a whole pass over the data.
        """
        if not isinstance(task.members[0], Network):
            history = task.members[0].fit(task)
            return {"best_epoch": len(history), "skipped_steps": 0, "history": history}
        trainer = Trainer(task, settings, conditions, seed=derive_seed(settings.seed, "train"))
        trainer.epoch_steps = min(trainer.epoch_steps, epoch_steps or trainer.epoch_steps)
        loop = trainer.begin(epochs=settings.retrain_epochs)
        best = KeepBest(
            task, after=keep_after, optimizer=trainer.optimizer, calibrated=settings.calibrate
        )
        state: Variables = {
            **trainer.state,
            "best": best.state,
            **{type(condition).__name__: condition.state for condition in conditions},
        }
        shown = ("loss", f"validation_{task.metric.name}", "units")
        loop.run(
            [
                *trainer.callbacks,
                *conditions,
                *watchers,
                self.checkpointer("train", state, settings),
                StopOnDivergence(trainer.optimizer),
                best,
                LogScalars(Board(self.tensorboard / "train"), "epochs"),
                *([Progress("train", shown)] if self.shows_progress else []),
            ]
        )
        return {
            "best_epoch": int(best.epoch),
            "skipped_steps": int(trainer.optimizer.skipped),
            "history": loop.history,
        }
