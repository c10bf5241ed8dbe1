"""Carries out a `Plan`, whichever command it is for."""

import functools
import logging
import shutil
from collections.abc import Sequence
from typing import Any

from casmas_tf import cluster
from casmas_tf.cells.choice import resolve_cell
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.sources import Source
from casmas_tf.data.task_data import TaskData
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import require
from casmas_tf.pipeline.run_setup import run_in_folder, warn_of_small_validation
from casmas_tf.pipeline.tuning import run as tuning
from casmas_tf.planning.baselines import labelled
from casmas_tf.planning.plan import ContinualPlan, Plan, SearchPlan, TrainPlan, TunePlan
from casmas_tf.planning.resolve import resolve
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ContinualResult, RunResult, TrainResult
from casmas_tf.settings import SearchSettings, TrainSettings

_log = logging.getLogger(__name__)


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

    def train_teacher(settings: TrainSettings, source: Source) -> None:
        run(resolve(settings, [source]), owns_process=owns_process)

    def work(folder: RunFolder) -> RunResult:
        if isinstance(plan, TunePlan):
            return tuning.lead(plan, folder)
        if isinstance(plan, ContinualPlan):
            return _learn_in_turn(plan, folder, export=export)
        assert isinstance(plan, SearchPlan | TrainPlan)
        teach = functools.partial(plan.teachers.teach, folder=folder, train=train_teacher)
        if isinstance(plan, TrainPlan):
            return _train(plan, folder, teach(plan.data))
        return _search(plan, folder, [*map(teach, plan.searched)], [*map(teach, plan.unseen)])

    result = run_in_folder(plan, work, owns_process=owns_process)
    shutil.rmtree(RunFolder(plan.settings.run_dir).checkpoints() / "trials", ignore_errors=True)
    return result


def _train(plan: TrainPlan, folder: RunFolder, data: TaskData) -> TrainResult:
    from casmas_tf.pipeline.final_training import FinalTrainings
    from casmas_tf.pipeline.model_search.run import EnsembleTrainings
    from casmas_tf.pipeline.stages import Stages

    settings, members = plan.settings, plan.members
    stages = Stages(folder.checkpoints(), folder.tensorboard)
    if members:
        kind = require(data.kind, SearchesModels, "An ensemble as --model_spec")
        base = kind.searchable_task(data, settings, members[0]["choices"])
        ensemble = EnsembleTrainings(data, settings, folder, stages, base, members)
        task = cluster.on_chief(ensemble.finish)
    else:
        final = FinalTrainings(data, settings, folder, stages)
        task = final.run(resolve_cell(settings.cell), labelled(settings.baselines))
    return {"command": "train", "method": "given_cell", "tasks": {data.source.name: task}}


def _learn_in_turn(plan: ContinualPlan, folder: RunFolder, *, export: bool) -> ContinualResult:
    warn_of_small_validation([] if plan.cells or plan.trains_ensemble else plan.new_data)
    from casmas_tf.pipeline.continual.steps import ContinualRun

    steps = ContinualRun(plan, folder)
    steps.learn()
    return cluster.on_chief(lambda: steps.finish(export=export))


def _search(
    plan: SearchPlan, folder: RunFolder, searched: Sequence[TaskData], unseen: Sequence[TaskData]
) -> TrainResult:
    if not plan.trains_ensemble:
        return _search_cell(plan.settings, folder, searched, unseen)
    from casmas_tf.pipeline.model_search.run import search_models

    return search_models(searched, unseen, plan.settings, folder, plan.began)


def _search_cell(
    settings: SearchSettings,
    folder: RunFolder,
    searched: Sequence[TaskData],
    unseen: Sequence[TaskData],
) -> TrainResult:
    warn_of_small_validation([*searched, *(unseen if settings.transfer_table else ())])
    from casmas_tf.pipeline.cell_search import find_cell
    from casmas_tf.pipeline.final_training import FinalTrainings
    from casmas_tf.pipeline.stages import Stages

    stages = Stages(folder.checkpoints(), folder.tensorboard)
    search = find_cell(
        searched,
        settings,
        stages,
        task_weights=[float(weight) for weight in settings.task_weights],
        standardize=settings.standardize_rewards,
    )
    # A lone source task's cell is the one that has just been found.
    alone = [*(searched if len(searched) > 1 else ()), *unseen] if settings.transfer_table else []
    single_searches = {}
    for data in alone:
        name = data.source.name
        _log.info("Searching %s alone.", name)
        single_searches[name] = find_cell([data], settings, stages.within(f"search-{name}"))
    single_cells = {
        f"{name}-cell": CellSpec.parse(s["cell"]) for name, s in single_searches.items()
    }

    cell, trained, tasks = CellSpec.parse(search["cell"]), unseen or searched, {}
    for data in trained:
        name = data.source.name
        own = stages if len(trained) == 1 else stages.within(f"task-{name}")
        final = FinalTrainings(data, settings, folder, own)
        tasks[name] = final.run(cell, {**labelled(settings.baselines), **single_cells})
    result: TrainResult = {
        "command": "search",
        "method": "mas" if len(searched) > 1 else "enas",
        "tasks": tasks,
        "search": search,
    }
    return {**result, "single_task_searches": single_searches} if alone else result
