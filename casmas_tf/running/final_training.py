"""The final trainings on a task: the model and its baselines, each with every seed."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import cast

from casmas_tf import cluster
from casmas_tf.cells.choice import Cell, is_network, member_type
from casmas_tf.cells.equations import REFERENCE_EQUATIONS
from casmas_tf.data.dataset import Dataset
from casmas_tf.files import write_json
from casmas_tf.kinds.abilities import HasUntrainedBaseline
from casmas_tf.kinds.registry import kind_named
from casmas_tf.models.task import Task
from casmas_tf.running import outputs, task_building
from casmas_tf.running.model_search import fine_tuning
from casmas_tf.running.model_search.lanes import on_its_own
from casmas_tf.running.model_search.members import Assembled, train_ensemble
from casmas_tf.running.stages import Stages
from casmas_tf.runs.comparison import OWN, Contender, compare_contenders
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ComparedTask, SeedRecord, Trained, Training
from casmas_tf.settings import BaselineSettings, FitSettings
from casmas_tf.spaces.model_spec import MemberSpec

_log = logging.getLogger(__name__)


Model = Cell | list[MemberSpec]
"""What can be trained from scratch: a single model around a cell, or an ensemble's members."""


def train_model(
    data: Dataset,
    model: Model,
    settings: FitSettings,
    stages: Stages,
    *,
    prepared: Task | None = None,
    epoch_steps: int = 0,
) -> tuple[Task, Training]:
    """Trains a model from scratch, or resumes its training.

    Args:
        prepared: A `searchable_task` of the data, to save preparing it again for an ensemble.
        epoch_steps: The most steps of a single network's epoch, or 0 for a pass over the data.
    """
    if not isinstance(model, list) and member_type(model).is_fine_tuned:
        prepared = task_building.searchable_task(data, settings, {})
        model = [fine_tuning.recipe([prepared])]
    if isinstance(model, list):
        prepared = prepared or task_building.searchable_task(data, settings, model[0]["choices"])
        return train_ensemble(prepared, model, settings, stages)
    _log.info("Training %s on %s with seed %d.", model, data.source.name, settings.seed)
    task = task_building.new_task(data, model, settings)
    return task, stages.train(task, settings, epoch_steps=epoch_steps)


@dataclasses.dataclass(frozen=True)
class FinalTrainings:
    """Trains, scores and compares a model and its baselines. Finished trainings are not repeated.

    Beside an ensemble, a baseline that equations can express is the ensemble's first network with
    that cell. So it has the same dropout, learning rate, epochs and everything else.

    A search fills in the attributes from `model` on.

    Attributes:
        prepared: As in `train_model`.
        ready: Gives the first seed's model of those contenders that a search has trained already.
        baseline_epochs, baseline_steps: The most epochs that another baseline has time for, and the
            most steps of each. 0 is no limit.
    """

    data: Dataset
    settings: BaselineSettings
    folder: RunFolder
    stages: Stages
    baselines: Mapping[str, Cell]
    model: Model = ""
    prepared: Task | None = None
    ready: Mapping[str, Callable[[], Assembled]] = dataclasses.field(default_factory=dict)
    baseline_epochs: int = 0
    baseline_steps: int = 0

    def run(self) -> ComparedTask:
        """Returns the task's entry in the result. Only the model's first seed is exported."""
        if isinstance(self.model, list):  # Workers share an ensemble's trials, and not its steps.
            return cluster.on_chief(on_its_own()(self._compare))
        return self._compare()

    def _compare(self) -> ComparedTask:
        name, first = self.data.source.name, self.settings.seed
        entry = self.stages.once(Trained, self._exported, "train")
        trainings = {
            label: [
                self._record(entry, first, self.folder.examples(name))
                if (label, seed) == (OWN, first)
                else self.further(label, seed)
                for seed in range(first, first + self.settings.seeds)
            ]
            for label in (OWN, *self.baselines)
        }
        if self.baselines and (untrained := cluster.on_chief(self._untrained)):
            trainings[untrained["cell"]] = [untrained]
        contenders = [
            Contender.of_trainings(label, self.folder, records, entry)
            for label, records in trainings.items()
        ]
        comparison = cluster.on_chief(compare_contenders, contenders)
        return {**entry, "trainings": trainings, "comparison": comparison}

    def _train(self, label: str, seed: int, stages: Stages) -> tuple[Task, Training]:
        settings = dataclasses.replace(self.settings, seed=seed)
        if label in self.ready and seed == self.settings.seed:
            task, training = self.ready[label]()
        elif model := self.model if label == OWN else self._like_the_model(label):
            task, training = train_model(self.data, model, settings, stages, prepared=self.prepared)
        else:
            epochs = self.baseline_epochs or settings.retrain_epochs
            limited = dataclasses.replace(settings, retrain_epochs=epochs)
            task, training = train_model(
                self.data, self.baselines[label], limited, stages, epoch_steps=self.baseline_steps
            )
        if settings.calibrate:
            task.calibrate()
        return task, training

    def _like_the_model(self, label: str) -> list[MemberSpec]:
        if (
            label not in REFERENCE_EQUATIONS
            or not isinstance(self.model, list)
            or not is_network(self.model[0])
        ):
            return []
        member: MemberSpec = {**self.model[0], "cell": REFERENCE_EQUATIONS[label], "weight": 1.0}
        return [member]

    def _exported(self) -> Trained:
        task, training = self._train(OWN, self.settings.seed, self.stages)
        memory = self.stages.checkpoints / self.folder.stored_model.name
        scores, exports = cluster.on_chief(
            outputs.write_outputs, task, self.folder, memory, self.settings
        )
        return {"cell": str(task.cell), **scores, **exports, **training}

    def further(self, label: str, seed: int) -> SeedRecord:
        """Trains and scores a contender that is not exported."""
        part = f"{label}-seed-{seed}"
        stages = self.stages.within(part)
        examples = self.folder.examples_of(self.data.source.name, part)

        def train() -> SeedRecord:
            task, training = self._train(label, seed, stages)
            scores = cluster.on_chief(outputs.score, task, examples)
            trained = {
                "cell": label if label in REFERENCE_EQUATIONS else str(task.cell),
                "weights": task.weight_count,
            }
            return self._record(cast(Trained, {**trained, **training, **scores}), seed, examples)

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


def run_all(finals: Iterable[FinalTrainings]) -> dict[str, ComparedTask]:
    """Returns the result's entry for each task."""
    return {final.data.source.name: final.run() for final in finals}
