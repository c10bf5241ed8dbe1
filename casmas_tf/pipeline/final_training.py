"""The final trainings on a task: the cell and its baselines, each with every seed."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from casmas_tf import cluster
from casmas_tf.cells.choice import Cell, shape_of
from casmas_tf.pipeline import outputs, task_building
from casmas_tf.pipeline.contenders import OWN, Contender, compare_contenders
from casmas_tf.pipeline.stages import Stages
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import FinalSettings

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FinalTrainings:
    data: task_building.Data
    settings: FinalSettings
    folder: RunFolder
    stages: Stages

    def run(self, cell: Cell, baselines: Mapping[str, Cell]) -> dict[str, Any]:
        """Exports the cell's first training. Returns the task's entry in the result."""
        name, first = self.data.source.name, self.settings.seed
        entry = self.stages.once(lambda: self._exported(cell), "train")
        trainings = {
            label: [
                self._record(entry, first, self.folder.examples(name))
                if (label, seed) == (OWN, first)
                else self._further(label, contender, seed)
                for seed in range(first, first + self.settings.seeds)
            ]
            for label, contender in {OWN: cell, **baselines}.items()
        }
        contenders = [
            Contender.of_trainings(label, self.folder, records, entry["metric"])
            for label, records in trainings.items()
        ]
        comparison = cluster.on_chief(compare_contenders, contenders)
        return {**entry, "trainings": trainings, "comparison": comparison}

    def _exported(self, cell: Cell) -> dict[str, Any]:
        task = task_building.new_task(self.data, shape_of(cell), self.settings)
        training = self.stages.train(task, cell, self.settings)
        memory = self.stages.checkpoints / self.folder.stored_model.name
        entry = cluster.on_chief(outputs.write_outputs, task, self.data, cell, self.folder, memory)
        return {**entry, **training}

    def _further(self, label: str, cell: Cell, seed: int) -> dict[str, Any]:
        part, settings = f"{label}-seed-{seed}", dataclasses.replace(self.settings, seed=seed)
        stages = self.stages.within(part)
        examples = self.folder.examples_of(self.data.source.name, part)

        def train() -> dict[str, Any]:
            _log.info("Training %s on %s with seed %d.", label, self.data.source.name, seed)
            task = task_building.new_task(self.data, shape_of(cell), settings)
            training = stages.train(task, cell, settings)
            scores = cluster.on_chief(outputs.score, task, self.data, cell, examples)
            return self._record({"cell": str(cell), **training, **scores}, seed, examples)

        return stages.once(train, "train")

    def _record(self, entry: Mapping[str, Any], seed: int, examples: Path) -> dict[str, Any]:
        kept = ("cell", "validation", "test", "best_epoch", "skipped_steps")
        place = examples.relative_to(self.folder.path).as_posix()
        return {"seed": seed, **{key: entry[key] for key in kept}, "examples": place}
