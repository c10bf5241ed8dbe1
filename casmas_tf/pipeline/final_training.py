"""The final trainings on a task: the cell and its baselines, each with every seed."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from casmas_tf import cluster
from casmas_tf.cells.choice import Cell
from casmas_tf.data.task_data import TaskData
from casmas_tf.files import write_json
from casmas_tf.kinds.abilities import HasUntrainedBaseline
from casmas_tf.kinds.registry import kind_named
from casmas_tf.models.task import Task
from casmas_tf.pipeline import outputs, task_building
from casmas_tf.pipeline.contenders import OWN, Contender, compare_contenders
from casmas_tf.pipeline.stages import Stages
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ComparedTask, SeedRecord, Trained, Training
from casmas_tf.settings import BaselineSettings

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FinalTrainings:
    """Trains, scores and compares a cell and its baselines. Finished trainings are not repeated.

    Attributes:
        epoch_steps: The most steps of an epoch, or 0 for a whole pass over the data.
        keep_rows: The value of `--keep_rows`, for an ensemble.
    """

    data: TaskData
    settings: BaselineSettings
    folder: RunFolder
    stages: Stages
    epoch_steps: int = dataclasses.field(default=0, kw_only=True)
    keep_rows: int = dataclasses.field(default=0, kw_only=True)

    def run(self, cell: Cell, baselines: Mapping[str, Cell]) -> ComparedTask:
        """Returns the task's entry in the result. Only the first seed of `cell` is exported."""
        name, first = self.data.source.name, self.settings.seed
        entry = self.stages.once(Trained, lambda: self._exported(cell), "train")
        trainings = {
            label: [
                self._record(entry, first, self.folder.examples(name))
                if (label, seed) == (OWN, first)
                else self.further(label, contender, seed)
                for seed in range(first, first + self.settings.seeds)
            ]
            for label, contender in {OWN: cell, **baselines}.items()
        }
        if baselines and (untrained := cluster.on_chief(self._untrained)):
            trainings[untrained["cell"]] = [untrained]
        contenders = [
            Contender.of_trainings(label, self.folder, records, entry)
            for label, records in trainings.items()
        ]
        comparison = cluster.on_chief(compare_contenders, contenders)
        return {**entry, "trainings": trainings, "comparison": comparison}

    def train(
        self, label: str, cell: Cell, settings: BaselineSettings, stages: Stages
    ) -> tuple[Task, Training]:
        """Trains one contender with the seed of `settings`."""
        _log.info("Training %s on %s with seed %d.", cell, self.data.source.name, settings.seed)
        task = task_building.new_task(self.data, cell, settings)
        return task, stages.train(task, settings, epoch_steps=self.epoch_steps)

    def _calibrated(
        self, label: str, cell: Cell, settings: BaselineSettings, stages: Stages
    ) -> tuple[Task, Training]:
        task, training = self.train(label, cell, settings, stages)
        if settings.calibrate:
            task.calibrate()
        return task, training

    def _exported(self, cell: Cell) -> Trained:
        task, training = self._calibrated(OWN, cell, self.settings, self.stages)
        memory = self.stages.checkpoints / self.folder.stored_model.name
        scores, exports = cluster.on_chief(
            outputs.write_outputs, task, self.folder, memory, self.keep_rows
        )
        return {"cell": str(cell), **scores, **exports, **training}

    def further(self, label: str, cell: Cell, seed: int) -> SeedRecord:
        """Trains and scores a contender that is not exported."""
        part, settings = f"{label}-seed-{seed}", dataclasses.replace(self.settings, seed=seed)
        stages = self.stages.within(part)
        examples = self.folder.examples_of(self.data.source.name, part)

        def train() -> SeedRecord:
            task, training = self._calibrated(label, cell, settings, stages)
            scores = cluster.on_chief(outputs.score, task, examples)
            weights = task.servable().weight_count
            trained = cast(Trained, {"cell": str(cell), "weights": weights, **training, **scores})
            return self._record(trained, seed, examples)

        return stages.once(SeedRecord, train, "train")

    def _untrained(self) -> SeedRecord | None:
        """Scores the baseline that needs no training, if there is one. It has only one seed."""
        kind = kind_named(self.data.kind)
        found = isinstance(kind, HasUntrainedBaseline) and kind.untrained_baseline(self.data)
        if not found:
            return None
        path = self.folder.examples_of(self.data.source.name, found.name)
        write_json(path, kind.example_results(self.data, found.validation, found.test), indent=None)
        scores = {"validation": found.validation.scores, "test": found.test.scores}
        record = cast(Trained, {"cell": found.name, **scores, "best_epoch": 0, "skipped_steps": 0})
        return self._record(record, self.settings.seed, path)

    def _record(self, trained: Trained, seed: int, examples: Path) -> SeedRecord:
        return {
            "seed": seed,
            "cell": trained["cell"],
            "validation": trained["validation"],
            "test": trained["test"],
            "best_epoch": trained["best_epoch"],
            "skipped_steps": trained["skipped_steps"],
            "examples": examples.relative_to(self.folder.path).as_posix(),
            **({"weights": trained["weights"]} if "weights" in trained else {}),  # type: ignore[typeddict-item]
        }
