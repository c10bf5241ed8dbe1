"""Cells trained alone, as `casmas train` does it, but with one traced step for each seed."""

import dataclasses
import functools
import time

from records import Record, Records

from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.choice import Cell
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.registry import load_data
from casmas_tf.metrics.metric import Metric
from casmas_tf.running import task_building
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import SearchSettings
from casmas_tf.training.callbacks import KeepBest
from casmas_tf.training.trainer import Trainer


class Alone:
    """The keys of its records begin with `label`."""

    def __init__(
        self, settings: SearchSettings, records: Records, metric: Metric, label: str = "alone"
    ) -> None:
        self.label = label
        self.settings, self.records, self.metric = settings, records, metric
        self._trainers: dict[tuple[int | str, int], Trainer] = {}

    @functools.cached_property
    def data(self) -> Dataset:
        return load_data(single_source(self.settings.tasks), self.settings)

    def training(self, cell: Cell, seed: int) -> Record:
        """The validation score of each epoch, the test score of the best one, and the seconds."""
        return self.records.get(f"{self.label} {cell} seed {seed}", lambda: self._train(cell, seed))

    def validation(self, cell: Cell, seed: int, epochs: int | None = None) -> float:
        return self.metric.best(self.training(cell, seed)["validation"][:epochs])

    def test(self, cell: Cell, seed: int) -> float:
        return self.training(cell, seed)["test"]

    def _train(self, cell: Cell, seed: int) -> Record:
        spec = cell if isinstance(cell, CellSpec) else None
        shape = spec.nodes if spec else str(cell)
        key, settings = (shape, seed), dataclasses.replace(self.settings, seed=seed)
        if key not in self._trainers:
            task = task_building.new_task(self.data, shape, settings)
            self._trainers[key] = Trainer(task, settings, seed=derive_seed(seed, "train"))
        trainer, began = self._trainers[key], time.perf_counter()
        task, loop = trainer.task, trainer.begin(spec, epochs=settings.retrain_epochs)
        with task.running(to_architecture(spec) if spec else None):
            loop.run([*trainer.callbacks, KeepBest(task)])
            test = task.evaluate("test")
        return {
            "seconds": time.perf_counter() - began,
            "validation": [logs[f"validation_{task.metric.name}"] for logs in loop.history],
            "test": test.scores[task.metric.name],
        }
