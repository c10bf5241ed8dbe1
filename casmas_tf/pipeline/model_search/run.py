"""A whole run of `search --space=model`, and the training of an ensemble that it has found."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import cast

from casmas_tf import cluster, interrupts
from casmas_tf.cells.choice import LINEAR, Cell, linear_member, resolve_cell
from casmas_tf.data.task_data import TaskData
from casmas_tf.files import write_json
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import require
from casmas_tf.pipeline.contenders import OWN
from casmas_tf.pipeline.final_training import FinalTrainings
from casmas_tf.pipeline.model_search import budget, choosing
from casmas_tf.pipeline.model_search.members import Assembled, assemble, train_ensemble
from casmas_tf.pipeline.model_search.search import ModelSearch
from casmas_tf.pipeline.model_search.trials import Trials, on_its_own, open_lanes
from casmas_tf.pipeline.run_setup import log_notes
from casmas_tf.pipeline.stages import Stages
from casmas_tf.planning.baselines import labelled
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ComparedTask, SearchRecord, Timings, Training, TrainResult
from casmas_tf.settings import BaselineSettings, SearchSettings
from casmas_tf.spaces.model_spec import Member
from casmas_tf.training.ensemble_task import EnsembleTask
from casmas_tf.training.task import Task


@dataclasses.dataclass(frozen=True)
class EnsembleTrainings(FinalTrainings):
    """Final trainings whose own model is an ensemble.

    Attributes:
        members: What a further seed trains, and the first seed too unless it is `ready`.
        ready: Gives the first seed's model of those contenders that a search has trained already.
        baseline_epochs: The most epochs that a baseline has time for, or 0.
    """

    task: EnsembleTask
    members: Sequence[Member] = ()
    ready: dict[str, Callable[[], Assembled]] = dataclasses.field(default_factory=dict)
    baseline_epochs: int = 0

    def finish(self) -> ComparedTask:
        """Trains what is left, in this process alone."""
        with on_its_own():
            return self.run(
                resolve_cell(self.members[0]["cell"]), labelled(self.settings.baselines)
            )

    def train(
        self, label: str, cell: Cell, settings: BaselineSettings, stages: Stages
    ) -> tuple[Task, Training]:
        if label in self.ready and settings.seed == self.settings.seed:
            ensemble = self.ready[label]()
        elif label == OWN:
            ensemble = train_ensemble(self.task, self.members, settings, stages)
        else:
            epochs = self.baseline_epochs or settings.retrain_epochs
            return super().train(
                label, cell, dataclasses.replace(settings, retrain_epochs=epochs), stages
            )
        return ensemble.task, {**ensemble.training, "members": ensemble.members}


def search_models(
    searched: Sequence[TaskData],
    unseen: Sequence[TaskData],
    settings: SearchSettings,
    folder: RunFolder,
    began: float,
) -> TrainResult:
    """Finds one ensemble for the `searched` tasks. It is exported for `unseen`, if there are any.

    Args:
        began: The `time.monotonic()` from which `--minutes` counts.
    """
    kind = require(searched[0].kind, SearchesModels, "--space=model")
    space, stages = (
        kind.model_space(searched, settings),
        Stages(folder.checkpoints(), folder.tensorboard),
    )
    tasks = [kind.searchable_task(data, settings, space.fixed) for data in searched]
    targets = [kind.searchable_task(data, settings, space.fixed) for data in unseen]
    for data, task in zip([*searched, *unseen], [*tasks, *targets], strict=True):
        log_notes(data, task.description)
    if not cluster.on_chief((stages.checkpoints / "opening.json").exists):
        cluster.on_chief(choosing.require_possible_limits, [*tasks, *targets], settings)
    shares = [float(weight) for weight in settings.task_weights] or [1.0] * len(tasks)
    (pool, all_lanes), workers = open_lanes(folder, settings), cluster.current().size
    search = ModelSearch(
        tasks,
        shares,
        space,
        kind.portfolio(searched, settings.zoo),
        settings,
        stages,
        pool,
        all_lanes,
        time.monotonic() - began,
    )
    finals = [
        EnsembleTrainings(
            data,
            settings,
            folder,
            stages if len(unseen or searched) == 1 else stages.within(f"task-{task.name}"),
            task,
            baseline_epochs=search.opening["baseline_epochs"],
            epoch_steps=search.opening["baseline_steps"],
            keep_rows=settings.keep_rows,
        )
        for data, task in zip(unseen or searched, targets or tasks, strict=True)
    ]
    others = {label: cell for label, cell in labelled(settings.baselines).items() if cell != LINEAR}

    def train_baselines() -> None:
        for final in finals:
            for label, cell in others.items():
                quiet = dataclasses.replace(final.stages, shows_progress=False)
                dataclasses.replace(final, stages=quiet).further(label, cell, settings.seed)

    def seconds_left() -> float:
        beside.result()
        # If the run was broken off before, its stored trials have had their time too.
        spent = max(
            time.monotonic() - began, sum(one.seconds for one in search.trials.ended) / all_lanes
        )
        transfer = budget.WAVE * budget.expected_work(targets, search.usual, budget.USUAL_EPOCHS)
        return (
            settings.seconds
            - spent
            - transfer
            - budget.ending_seconds(targets or tasks, search.usual)
        )

    # The baselines take a lane beside the first trials. A cluster's chief trains them afterwards.
    with pool, contextlib.nullcontext() if workers > 1 else on_its_own(), interrupts.deferred():
        beside = pool.submit(train_baselines if workers == 1 else lambda: None)
        search.run(seconds_left)
        beside.result()

    def finish() -> TrainResult:
        record = stages.once(
            SearchRecord,
            lambda: search.record(choosing.choose(tasks, shares, search.trials, settings, targets)),
            "search",
        )
        results = {
            final.task.name: _with_found(final, search.trials, record, bool(unseen)).finish()
            for final in finals
        }
        timings: Timings = {"trials": [one.latency_ms for one in search.trials.ended]}
        write_json(folder.timings, timings)
        return {
            "command": "search",
            "method": "mas" if len(searched) > 1 else "enas",
            "tasks": results,
            "search": record,
        }

    return cluster.on_chief(finish)


def _with_found(
    final: EnsembleTrainings, trials: Trials, record: SearchRecord, is_unseen: bool
) -> EnsembleTrainings:
    """Tells the final trainings what was found, and which models are trained already."""
    task, chosen, members = final.task, record["chosen"], list[Member]()
    settings = cast(SearchSettings, final.settings)
    for number in choosing.with_lead(trials, chosen):
        trial = record["trials"][number]
        member: Member = {
            "cell": trial["cell"],
            "choices": trial["choices"],
            "weight": float(number in chosen),
        }
        if settings.max_weights:  # It gets as many weights as it had in the search.
            member = task.within(member, trial["weights"]) or {**member, "weight": 0.0}
        members.append(member)
    if not any(one["weight"] for one in members if one["cell"] == LINEAR):
        # A task with more classes needs a larger linear path than the searched tasks had.
        members = [task.within(linear_member(), settings.max_weights) or linear_member()]
    ready: dict[str, Callable[[], Assembled]] = {}
    if not is_unseen:
        ready[OWN] = lambda: choosing.ensemble_of(task, trials, chosen)
        if not settings.max_weights:
            ready[LINEAR] = lambda: assemble(task, [trials.trained(0, task.name)], [0])
    return dataclasses.replace(final, members=members, ready=ready)
