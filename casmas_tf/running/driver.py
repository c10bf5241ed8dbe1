"""Carries out a `Plan`, whichever command it is for."""

import dataclasses
import functools
import shutil
import time
from collections.abc import Sequence
from typing import Any, cast

from casmas_tf import cluster
from casmas_tf.cells.choice import resolve_cell
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.sources import Source
from casmas_tf.planning.baselines import labelled
from casmas_tf.planning.plan import ContinualPlan, Plan, SearchPlan, TrainPlan, TunePlan
from casmas_tf.planning.resolve import resolve
from casmas_tf.running.run_setup import run_in_folder, warn_of_small_validation
from casmas_tf.running.tuning import run as tuning
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ContinualResult, RunResult, TrainResult
from casmas_tf.settings import FinalSettings


def run(plan: Plan, *, owns_process: bool = True, export: bool = True) -> dict[str, Any]:
    """Begins or resumes the run in `plan.settings.run_dir`, and returns its `result.json`.

    Args:
        owns_process: Whether the run may set up the process for itself: signal handlers,
            TensorFlow's threads and GPU memory, the allocator, the garbage collector and
            environment variables. If not, the run is slower, and the caller's setup stays.
        export: Whether a continual run writes its SavedModels.
    """
    if isinstance(plan, TunePlan) and tuning.is_worker():
        return tuning.assist(plan, owns_process=owns_process)

    def train_teacher(settings: FinalSettings, source: Source) -> None:
        run(resolve(settings, [source]), owns_process=owns_process)

    def work(folder: RunFolder) -> RunResult:
        if isinstance(plan, TunePlan):
            return tuning.lead(plan, folder)
        if isinstance(plan, ContinualPlan):
            return _learn_in_turn(plan, folder, export=export)
        assert isinstance(plan, SearchPlan | TrainPlan)
        teach = functools.partial(plan.teachers.teach, folder=folder, train=train_teacher)
        before, datasets = time.monotonic(), list(map(teach, plan.datasets))
        is_timed = isinstance(plan, SearchPlan) and plan.times_teachers
        began = plan.began + (0 if is_timed else time.monotonic() - before)
        return _find_and_train(dataclasses.replace(plan, began=began), folder, datasets)

    result = run_in_folder(plan, work, owns_process=owns_process)
    shutil.rmtree(RunFolder(plan.settings.run_dir).trials, ignore_errors=True)
    return result


def _find_and_train(
    plan: SearchPlan | TrainPlan, folder: RunFolder, datasets: Sequence[Dataset]
) -> TrainResult:
    """Searches a model unless the plan gives one, and then trains and compares it on each task.

    Args:
        datasets: The plan's datasets, with any teacher's answers.
    """
    from casmas_tf.running.cell_search import search_cells
    from casmas_tf.running.final_training import FinalTrainings, run_all
    from casmas_tf.running.model_search.run import search_models
    from casmas_tf.running.stages import Stages

    stages = Stages(folder.checkpoints(), folder.tensorboard)
    searched = datasets[: len(plan.searched)] if isinstance(plan, SearchPlan) else []
    targets = datasets[len(searched) :] or searched
    finals = [
        FinalTrainings(
            data,
            plan.settings,
            folder,
            stages if len(targets) == 1 else stages.within(f"task-{data.source.name}"),
            labelled(plan.settings.baselines),
        )
        for data in targets
    ]
    found: dict[str, Any] = {}
    if isinstance(plan, TrainPlan):
        model = list(plan.members) or resolve_cell(plan.settings.cell)
        tasks = run_all(dataclasses.replace(final, model=model) for final in finals)
    elif plan.trains_ensemble:
        found["search"], tasks = search_models(searched, finals, plan.settings, stages, plan.began)
    else:
        warn_of_small_validation(datasets if plan.settings.transfer_table else searched)
        found["search"], singles, finals = search_cells(searched, finals, plan.settings, stages)
        found |= {"single_task_searches": singles} if singles else {}
        tasks = run_all(finals)
    method = {0: "given_cell", 1: "enas"}.get(len(searched), "mas")
    return cast(TrainResult, {"command": plan.command, "method": method, "tasks": tasks, **found})


def _learn_in_turn(plan: ContinualPlan, folder: RunFolder, *, export: bool) -> ContinualResult:
    warn_of_small_validation([] if plan.cells or plan.trains_ensemble else plan.new_data)
    from casmas_tf.running.continual.steps import ContinualRun

    steps = ContinualRun(plan, folder)
    steps.learn()
    return cluster.on_chief(lambda: steps.finish(export=export))
