"""The steps of a continual run. All that passes from one to the next is `checkpoints/model.npz`."""

import dataclasses
import functools
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence

from casmas_tf import allocator, cluster
from casmas_tf.cells.drawing import cells_figure
from casmas_tf.cells.spec import edge_marks
from casmas_tf.continual import blocks
from casmas_tf.data.dataset import Dataset
from casmas_tf.files import copy_file, read_record, write_json
from casmas_tf.kinds.abilities import TakesAdditions
from casmas_tf.kinds.records import ExampleResults
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.task import Task
from casmas_tf.planning.learned_rows import learned_rows_of
from casmas_tf.planning.plan import ContinualPlan
from casmas_tf.reports import sequences
from casmas_tf.reports.tensorboard import Board
from casmas_tf.restarts import restart_if_grown
from casmas_tf.running import outputs
from casmas_tf.running.continual import rivals
from casmas_tf.running.continual.cell_step import learn_cell
from casmas_tf.running.continual.growing_step import learn_addition, learn_names
from casmas_tf.running.continual.joint_export import export_jointly
from casmas_tf.running.continual.model_step import learn_model
from casmas_tf.running.continual.result import ensemble_sizes, summarize
from casmas_tf.running.continual.trained import TrainedTask
from casmas_tf.running.model_search.lanes import on_its_own
from casmas_tf.running.stages import Stages
from casmas_tf.running.task_building import load_model
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ContinualResult, Outputs, Scored, Step, TaskOutputs, Update
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import ContinualSettings
from casmas_tf.settings.search import RIVALS
from casmas_tf.tracing import forget_traces

_NARROW = 64  # Units. Such small traces cost less to keep than to make again.

_log = logging.getLogger(__name__)


class ContinualRun:
    """Carries out a `Plan` in a folder. It resumes after the last step that was saved."""

    def __init__(self, plan: ContinualPlan, folder: RunFolder) -> None:
        self._plan, self._folder, self._settings = plan, folder, plan.settings
        self._memory = StoredModel.resume(folder.stored_model) or plan.start
        self._data = {n: data for n, data in plan.earlier_data.items() if n not in plan.relabelled}
        self._cells: dict[str, Ensemble] = {}
        self._first = len(plan.start.steps) + 1

    def learn(self) -> None:
        """Takes the steps that are still to be taken. Joint training takes them all at once."""
        plan = self._plan
        if plan.origin:
            cluster.on_chief(plan.origin.copy_examples, self._folder, self._settings.remove)
        for number, name in enumerate(plan.relabelled, start=self._first):
            if number > len(self._memory.steps):
                _log.info("Step %d: the classes of %s.", number, name)
                cluster.on_chief(self._relabel, number, name)
                self._memory = StoredModel.resume(self._folder.stored_model) or self._memory
        is_joint = self._settings.method in RIVALS and self._settings.method != "replay"
        groups = [plan.new_data] if is_joint and plan.new_data else [[d] for d in plan.new_data]
        for number, group in enumerate(groups, start=self._first + len(plan.relabelled)):
            if is_new := number > len(self._memory.steps):
                _log.info("Step %d: %s.", number, ", ".join(data.source.title for data in group))
                cluster.on_chief(self._end_steps, number, group, self._learn(number, group))
                self._memory = StoredModel.resume(self._folder.stored_model) or self._memory
            self._data |= {data.source.name: data for data in group}
            cluster.on_chief(shutil.rmtree, self._folder.checkpoints(number), True)
            if is_new:
                self._free(self._memory.steps[number - 1])
                if cluster.current().size == 1:
                    restart_if_grown()

    def finish(self, *, export: bool) -> ContinualResult:
        """Builds every task from the final weights, exports it, and returns the run's result."""
        if export:
            _log.info("Exporting every task.")
        cells = self._cell_tasks()
        if self._settings.remove:
            self._memory = self._memory.cut_to(blocks.shapes_read(self._in_turn(cells)))
        steps, sizes = self._memory.steps, dict[str, TaskOutputs]()
        origin = self._plan.origin.folder if self._plan.origin else None
        for name, stored in self._memory.tasks.items():
            # A task on the encoder is not run again, which would take longer than it took to learn.
            review, examples = self._folder.review(name), self._folder.examples(name, len(steps))
            is_reviewed = review.exists() and bool(steps[-1]["scores"].get(name))
            model = load_model(self._memory, name) if is_reviewed else self._recall(name)
            outputs.write_specs(model, self._folder)
            if stored.members:
                own = ensemble_sizes(self._memory, name)
            else:
                earlier = self._in_turn(cells[: cells.index(name)])
                own = {"stored_weights": blocks.weights_added(model, earlier)}
            # The steps have only passed its scores on. This shows that they hold.
            if self._is_frozen(name) and isinstance(model, Task):
                steps[-1]["scores"][name] = outputs.score(model, examples)
            if export and is_reviewed:
                own = {**own, **read_record(review, Outputs)}
            elif export and isinstance(model, Task) and steps[-1]["scores"].get(name):
                own = {**own, **outputs.for_the_report(model, examples)}
            if export:
                own = {**own, **outputs.export(model, self._folder, earlier=origin)}
            sizes[name] = own
            self._free(next(step for step in reversed(steps) if step["task"] == name))
        result = summarize(steps, sizes)
        if export and self._settings.space == "model" and len(cells) < len(sizes):
            result["joint_export"] = export_jointly(self._memory, self._settings, self._folder)
        if self._settings.remove:
            result["removed"] = self._plan.removal(self._memory)
        if self._settings.remove or not self._folder.stored_model.exists():
            self._memory.save(self._folder.stored_model)
        self._memory.tidy(self._folder.stored_model)
        return result

    def _learn(
        self, number: int, group: Sequence[Dataset]
    ) -> Callable[[], Mapping[str, TrainedTask]]:
        """Does the work that all workers share. The function that it returns is for the chief."""
        data, names = group[0], [data.source.name for data in group]
        name, settings = names[0], self._settings_of(names[0])
        stages = Stages(
            self._folder.checkpoints(number), self._folder.tensorboard / f"step-{number}-{name}"
        )
        if settings.method in RIVALS:
            return on_its_own()(lambda: self._joint.learn(names, self._memory, stages))
        if name in settings.add_to:
            return on_its_own()(
                lambda: {name: learn_addition(data, self._memory, settings.keep_rows)}
            )
        if settings.space == "model":
            finish = learn_model(data, self._memory, settings, self._folder, stages)
            return lambda: {name: finish()}
        if number > 1:  # The first step is a plain search, with the same random numbers.
            settings = dataclasses.replace(settings, seed=derive_seed(settings.seed, number))
        cell = self._plan.cells.get(name)
        widths = {n: task.units for n, task in self._memory.tasks.items() if not task.members}
        before = self._memory.steps[-1] if number > 1 else None
        trained = learn_cell(data, cell, widths, self._recall, settings, stages, before)
        return lambda: {name: trained}

    def _relabel(self, number: int, name: str) -> None:
        """The task's data has the earlier labels, so it is no longer scored."""
        trained = learn_names(name, self._plan.relabelled[name], self._memory)
        self._memory = trained.stored_in(self._memory)
        scores = {one: self._score(one, number) for one in self._memory.tasks}
        self._record({**trained.record, "scores": scores})
        self._memory.save(self._folder.stored_model, keep_previous=True)

    def _record(self, step: Step) -> None:
        self._memory = dataclasses.replace(self._memory, steps=(*self._memory.steps, step))
        self._show(len(self._memory.steps))

    def _end_steps(
        self, first: int, group: Sequence[Dataset], finish: Callable[[], Mapping[str, TrainedTask]]
    ) -> None:
        """Stores and scores what was trained, and records a step for each task of the group."""
        trained, before = finish(), self._memory.tasks
        names = [data.source.name for data in group]
        self._data |= dict(zip(names, group, strict=True))
        for name, one in trained.items():
            self._store(name, one)
        if again := {
            n: t.record["training"]["members"] for n, t in trained.items() if n not in names
        }:
            trained[names[0]].record["retrained"] = again
        for place, name in enumerate(names):
            number, record = first + place, trained[name].record
            if name in before:
                record["update"] = self._update_record(before[name], trained[name].stored)
            changed = [name] if place else trained
            record["scores"] = {
                other: self._score(other, number, trained[other] if other in changed else None)
                for other in self._memory.tasks
                if other not in names[place + 1 :]
            }
            if name in self._settings.add_to:
                results = read_record(self._folder.examples(name, number), ExampleResults)
                kind = require(group[place].kind, TakesAdditions, "--add_to")
                record["added"] = kind.scores_apart(
                    group[place], results["test"].get("predicted", [])
                )
            self._record(record)
        # Last, because it marks the steps as taken.
        self._memory.save(self._folder.stored_model, keep_previous=True)

    def _store(self, name: str, trained: TrainedTask) -> None:
        stored, before = trained.stored, self._memory.tasks.get(name)
        self._folder.review(name).unlink(missing_ok=True)
        if before and not stored.members:  # The shared weights do not forget its earlier rows.
            learned = [*learned_rows_of(before), *stored.learned]
            trained = dataclasses.replace(
                trained, stored=dataclasses.replace(stored, learned=learned)
            )
        self._memory = trained.stored_in(self._memory)
        self._cells.pop(name, None)

    def _settings_of(self, name: str) -> ContinualSettings:
        if name in self._plan.kept_flags:
            return dataclasses.replace(self._settings, **self._plan.kept_flags[name])
        return rivals.settings_as_learned(self._plan.start, name, self._settings)

    @functools.cached_property
    def _joint(self) -> rivals.JointTraining:
        every = {**self._plan.earlier_data, **{d.source.name: d for d in self._plan.new_data}}
        tasks = {name: (data, self._settings_of(name)) for name, data in every.items()}
        return rivals.JointTraining(tasks, self._plan.start)

    def _update_record(self, old: StoredTask, new: StoredTask) -> Update:
        """Compares a task's old model with its new one, and warns."""
        before, after = old.description, new.description
        kind = kind_named(after["kind"])
        lost = kind.lost_answers(before, after) if before["kind"] == after["kind"] else []
        if lost:
            _log.warning("%s: %s", after["task"], sequences.lost_text(lost))
        same = all(before.get(key) == after.get(key) for key in ("data", "splitting", "metric"))
        return {"lost": lost, "same_test": same}

    def _score(self, name: str, number: int, trained: TrainedTask | None = None) -> Scored | None:
        """A frozen task that a step has not touched keeps its scores, which saves their time."""
        if not (data := self._data.get(name)):
            return None
        examples, before = (self._folder.examples(name, step) for step in (number, number - 1))
        is_frozen = self._is_frozen(name) and not trained and before.exists()
        last = self._memory.steps[-1] if is_frozen else None
        if last and last["rescore_cell"] == "own" and (scores := last["scores"].get(name)):
            copy_file(before, examples)
            return scores
        if trained and trained.task:
            scores = outputs.score(trained.task, examples)
            write_json(self._folder.review(name), outputs.for_the_report(trained.task, examples))
            return scores
        task = self._recall(name)
        if self._settings.rescore_cell == "latest":
            latest = str(self._recall(self._cell_tasks()[-1]).cell)
            task = load_model(self._memory, name, self._settings, data, latest)
        assert isinstance(task, Task)
        return outputs.score(task, examples)

    def _free(self, step: Step) -> None:
        """Under exact, each task of a cell has its own width, with traces that no other needs."""
        if step["new_units"] and step["units"] > _NARROW and self._settings.method == "exact":
            forget_traces()
        allocator.collect_garbage()

    def _is_frozen(self, name: str) -> bool:
        return bool(self._memory.tasks[name].members) or self._settings.method == "exact"

    def _recall(self, name: str) -> Ensemble:
        """Returns a task with the latest weights. One that is scored at every step is kept."""
        if learned := self._cells.get(name):
            self._memory.restore(learned.variables)
            return learned
        learned = load_model(self._memory, name, self._settings, self._data.get(name))
        if not self._is_frozen(name):
            self._cells[name] = learned
        return learned

    def _cell_tasks(self) -> list[str]:
        """Returns the tasks that run on the shared weights."""
        return [name for name, task in self._memory.tasks.items() if not task.members]

    def _in_turn(self, names: Sequence[str]) -> Iterator[Ensemble]:
        """Builds one model at a time, since each holds a copy of the shared weights."""
        for name in names:
            yield load_model(self._memory, name, self._settings)
            allocator.collect_garbage()

    def _show(self, number: int) -> None:
        board, steps = Board(self._folder.tensorboard / "continual"), self._memory.steps
        for shown in range(1 if number == self._first else number, number + 1):
            step = steps[shown - 1]
            values: dict[str, float] = {"continual/units": step["units"]}
            for name, scores in step["scores"].items():
                if scores:
                    series = sequences.series_names(steps)[shown - 1][name]
                    values[f"validation/{series}"] = scores["validation"][scores["metric"]]
                    values[f"test/{series}"] = scores["test"][scores["metric"]]
            board.scalars(values, shown)
        if cells := sequences.shared_cells(steps):
            board.figure("continual/cells", cells_figure(cells, edge_marks(cells)), number)
        board.flush()
