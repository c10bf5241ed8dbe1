"""The steps of a continual run. All that passes from one to the next is `checkpoints/model.npz`."""

import dataclasses
import logging
import shutil

import numpy as np

from casmas_tf import cluster
from casmas_tf.cells.architecture import architecture_of
from casmas_tf.cells.drawing import cells_figure
from casmas_tf.cells.spec import CellSpec, edge_marks
from casmas_tf.continual import blocks, methods
from casmas_tf.continual.blocks import Learned
from casmas_tf.continual.watching import EarlierScores, ZeroRows
from casmas_tf.data.task_data import TaskData
from casmas_tf.kinds.registry import kind_named
from casmas_tf.pipeline import outputs, task_building
from casmas_tf.pipeline.cell_search import search_cell, with_search_seed
from casmas_tf.pipeline.continual.plan import Plan
from casmas_tf.pipeline.continual.result import TaskOutputs, summarize
from casmas_tf.pipeline.stages import Stages
from casmas_tf.reports import sequences
from casmas_tf.reports.tensorboard import Board
from casmas_tf.runs.archives import previous_of
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ContinualResult, Scored, Step, Update
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import FitSettings
from casmas_tf.training.task import Task

_log = logging.getLogger(__name__)


class ContinualRun:
    """Carries out a `Plan` in a folder. It resumes after the last step that was saved."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._folder, self._settings = plan, folder, plan.settings
        self._memory = StoredModel.resume(folder.stored_model) or plan.start
        self._data = dict(plan.earlier_data)
        self._models: dict[str, Learned] = {}

    def learn(self) -> None:
        """Takes the steps that are still to be taken."""
        if self._plan.origin:
            cluster.on_chief(self._plan.origin.copy_examples, self._folder)
        for number, data in enumerate(self._plan.new_data, start=len(self._plan.start.steps) + 1):
            if number > len(self._memory.steps):
                _log.info("Step %d: %s.", number, data.source.title)
                self._step(number, data)
            self._data[data.source.name] = data
            cluster.on_chief(shutil.rmtree, self._folder.checkpoints(number), True)

    def finish(self, *, export: bool) -> ContinualResult:
        """Builds every task from the final weights, exports it, and returns the run's result."""
        if export:
            _log.info("Exporting every task.")
        tasks, sizes = self._recall(), dict[str, TaskOutputs]()
        for index, learned in enumerate(tasks):
            task, cell = learned
            outputs.write_specs(task, cell, self._folder)
            own: TaskOutputs = {"stored_weights": blocks.weights_added(learned, tasks[:index])}
            steps = self._memory.steps
            if export and task.name in self._data and steps[-1]["scores"].get(task.name):
                examples = self._folder.examples(task.name, len(steps))
                own = {**own, **outputs.for_the_report(task, self._data[task.name], cell, examples)}
            sizes[task.name] = (
                {**own, **outputs.export(task, cell, self._folder)} if export else own
            )
        previous_of(self._folder.stored_model).unlink(missing_ok=True)
        return summarize(self._memory.steps, sizes)

    def _step(self, number: int, data: TaskData) -> None:
        name = data.source.name
        stored, weights, record = self._learn(number, data)
        self._memory = self._memory.with_task(name, stored, weights)
        self._data[name] = data
        self._models.pop(name, None)
        record["scores"] = cluster.on_chief(self._score_all, number)
        self._memory = dataclasses.replace(self._memory, steps=(*self._memory.steps, record))
        self._show(number)
        # Last, because it marks the step as taken.
        cluster.on_chief(lambda: self._memory.save(self._folder.stored_model, keep_previous=True))

    def _learn(self, number: int, data: TaskData) -> tuple[StoredTask, dict[str, np.ndarray], Step]:
        name = data.source.name
        settings = dataclasses.replace(self._settings, **self._plan.kept_flags[name])
        update = self._update_record(data, settings)
        if number > 1:  # The first step is a plain search, with the same random numbers.
            settings = dataclasses.replace(settings, seed=derive_seed(settings.seed, number))
        # A task that is learned again starts from its old weights, which are not protected.
        earlier = sorted(self._recall(), key=lambda learned: learned.task.name == name)
        others = [learned for learned in earlier if learned.task.name != name]
        used = methods.units_in_use(others)
        width = methods.working_width(used, settings)
        stages = Stages(
            self._folder.checkpoints(number), self._folder.tensorboard / f"step-{number}-{name}"
        )

        def begin(seeded: FitSettings) -> Task:
            task = task_building.new_task(data, settings.nodes, seeded, width)
            blocks.inherit(task, earlier)
            return task

        cell, search = self._plan.cells.get(name), None
        if cell is None:
            task = begin(with_search_seed(settings))
            protections = methods.protections(task, others, settings)
            search = search_cell([task], settings, stages, protections)
            cell = CellSpec.parse(search["cell"])
        task = begin(settings)
        pruning = methods.pruning(task, used, settings)
        watched = [learned for learned in others if learned.task.name in self._data]
        training = stages.train(
            task,
            cell,
            settings,
            [*methods.protections(task, others, settings), *([pruning] if pruning else [])],
            watchers=[ZeroRows(Learned(task, cell)), EarlierScores(task, watched)],
            keep_after=pruning.share if pruning else 0.0,
        )
        if settings.calibrate:
            task.calibrate(architecture_of(cell))
        units = pruning.survivors if pruning else np.arange(width)
        record: Step = {
            "task": name,
            "method": settings.method,
            "cell": str(cell),
            "units": len(units),
            "new_units": len(units) - used,
            "offered_units": width - used,
            "search": search,
            "training": training,
            "rescore_cell": settings.rescore_cell,
            "scores": {},
        }
        if update:
            record["update"] = update
        stored = outputs.stored_task(task, cell, data, len(units))
        return stored, blocks.cut_to_units(task, units), record

    def _update_record(self, data: TaskData, settings: FitSettings) -> Update | None:
        """If the task was learned before, compares its old model with the new one, and warns."""
        if not (stored := self._memory.tasks.get(data.source.name)):
            return None
        kind, before = kind_named(data.kind), stored.description
        after = kind.describe(data, settings)
        lost = kind.lost_answers(before, after) if before["kind"] == data.kind else []
        if lost:
            _log.warning("%s: %s", data.source.name, sequences.lost_text(lost))
        same = all(before.get(key) == after.get(key) for key in ("data", "splitting", "metric"))
        return {"lost": lost, "same_test": same}

    def _score_all(self, number: int) -> dict[str, Scored | None]:
        tasks = self._recall()
        scores: dict[str, Scored | None] = {}
        for task, own_cell in tasks:
            cell = own_cell if self._settings.rescore_cell == "own" else tasks[-1].cell
            data, examples = self._data.get(task.name), self._folder.examples(task.name, number)
            scores[task.name] = outputs.score(task, data, cell, examples) if data else None
        return scores

    def _recall(self) -> list[Learned]:
        """Returns every task so far with the latest weights. Each is built and traced only once."""
        for name, stored in self._memory.tasks.items():
            if name not in self._models:
                spec = task_building.stored_spec(stored, self._settings)
                task = task_building.task_of_spec(stored.description, spec, self._data.get(name))
                self._models[name] = Learned(task, CellSpec.parse(stored.cell))
            self._memory.restore(self._models[name].task.variables)
        return [self._models[name] for name in self._memory.tasks]

    def _show(self, number: int) -> None:
        board, steps = Board(self._folder.tensorboard / "continual"), self._memory.steps
        inherited = len(self._plan.start.steps)
        for shown in range(1 if number == inherited + 1 else number, number + 1):
            values: dict[str, float] = {"continual/units": steps[shown - 1]["units"]}
            for name, scores in steps[shown - 1]["scores"].items():
                if scores:
                    series = sequences.series_names(steps)[shown - 1][name]
                    values[f"validation/{series}"] = scores["validation"][scores["metric"]]
                    values[f"test/{series}"] = scores["test"][scores["metric"]]
            board.scalars(values, shown)
        cells = {name: CellSpec.parse(stored.cell) for name, stored in self._memory.tasks.items()}
        board.figure("continual/cells", cells_figure(cells, edge_marks(cells)), number)
        board.flush()
