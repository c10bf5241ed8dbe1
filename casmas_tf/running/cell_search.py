"""The stages that find a cell: the search, the ranking under shared weights and the shortlist."""

import dataclasses
import logging
import shutil
from collections.abc import Sequence
from typing import Any, TypeVar

import keras

from casmas_tf import cluster
from casmas_tf.cells.spec import CellSpec
from casmas_tf.continual.condition import Condition
from casmas_tf.data.dataset import Dataset
from casmas_tf.kinds.registry import kind_named
from casmas_tf.models.task import Task
from casmas_tf.reports.tensorboard import Board, LogController, LogScalars
from casmas_tf.running import task_building
from casmas_tf.running.final_training import FinalTrainings
from casmas_tf.running.stages import Stages
from casmas_tf.runs.records import SearchRecord
from casmas_tf.search.derive import Combine, Ranked, score_of_cell
from casmas_tf.search.enas import Search
from casmas_tf.search.shortlist import Shortlist, distinct_cells
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import (
    CellSearchSettings,
    SearchSettings,
    SearchStageSettings,
    TrainingSettings,
)
from casmas_tf.training.callbacks import StopOnDivergence
from casmas_tf.training.progress import Progress
from casmas_tf.training.trainer import Trainer

SomeSettings = TypeVar("SomeSettings", bound=TrainingSettings)

_log = logging.getLogger(__name__)


def with_search_seed(settings: SomeSettings) -> SomeSettings:
    """Gives the search its own initial weights, so that no lucky start carries into the result."""
    return dataclasses.replace(settings, seed=derive_seed(settings.seed, "search weights"))


def search_cells(
    searched: Sequence[Dataset],
    finals: Sequence[FinalTrainings],
    settings: SearchSettings,
    stages: Stages,
) -> tuple[SearchRecord, dict[str, SearchRecord], list[FinalTrainings]]:
    """Finds one cell for the `searched` tasks.

    Returns:
        The search, the single tasks' searches of `--transfer_table`, and the `finals` that train
        the cell, with the single tasks' cells as further baselines.
    """
    weights = [float(weight) for weight in settings.task_weights]
    reward = {"task_weights": weights, "standardize": settings.standardize_rewards}
    search, single_searches = find_cell(searched, settings, stages, **reward), {}
    # A lone source task's cell is the one that has just been found.
    alone = [*(searched if len(searched) > 1 else ()), *(final.data for final in finals)]
    for data in alone if settings.transfer_table else ():
        name = data.source.name
        _log.info("Searching %s alone.", name)
        single_searches[name] = find_cell([data], settings, stages.within(f"search-{name}"))
    cells = {f"{name}-cell": CellSpec.parse(one["cell"]) for name, one in single_searches.items()}
    cell = CellSpec.parse(search["cell"])
    finals = [
        dataclasses.replace(final, model=cell, baselines={**final.baselines, **cells})
        for final in finals
    ]
    return search, single_searches, finals


def find_cell(
    data: Sequence[Dataset], settings: SearchStageSettings, stages: Stages, **reward: Any
) -> SearchRecord:
    """Runs `search_cell` on fresh weights, unless its record is already stored."""

    def search() -> SearchRecord:
        tasks = task_building.new_tasks(data, settings.nodes, with_search_seed(settings))
        return search_cell(tasks, settings, stages, **reward)

    return stages.once(SearchRecord, search, "search", "derive", "shortlist")


def search_cell(
    tasks: Sequence[Task],
    settings: CellSearchSettings,
    stages: Stages,
    conditions: Sequence[Condition] = (),
    **reward: Any,
) -> SearchRecord:
    """Finds a cell. The search and the shortlist both start from the tasks' present weights.

    Args:
        reward: `task_weights` and `standardize`, for several tasks.
    """
    seed = derive_seed(settings.seed, "shortlist")
    trainers = [Trainer(task, settings, conditions, seed=seed) for task in tasks]
    space = kind_named(tasks[0].description["kind"]).search_space(settings)
    search = Search(tasks, settings, conditions, space=space, **reward)
    board = Board(stages.tensorboard / "search")
    run_rounds(search, settings, stages, conditions, board)
    ranking = _rank(search, settings, stages)

    cells = distinct_cells(entry.cell for entry in ranking)[: settings.shortlist]
    shortlist = _halve(cells, trainers, search.reward.combine, settings, stages, conditions)
    rounds = [shortlist.ranking(index) for index in range(len(shortlist.rounds))]
    for current, entries in zip(shortlist.rounds, rounds, strict=True):
        scores = {f"shortlist/cell_{cells.index(cell) + 1}": score for cell, score, _ in entries}
        board.scalars(scores, current.epochs)
    board.cell("best_cell", shortlist.winner, settings.search_rounds)
    board.flush()

    def listed(entries: Sequence[Ranked], key: str) -> list[Any]:
        names = [task.name for task in tasks]
        return [
            {"cell": str(cell), key: score, "by_task": dict(zip(names, scores, strict=True))}
            for cell, score, scores in entries
        ]

    return {
        "cell": str(shortlist.winner),
        "strategy": settings.strategy,
        "validation_examples": {task.name: task.size("validation") for task in tasks},
        "ranking": listed(ranking, "shared_weight_score"),
        "shortlist": [
            {"epochs": current.epochs, "ranking": listed(entries, "score")}
            for current, entries in zip(shortlist.rounds, rounds, strict=True)
        ],
        "skipped_steps": int(search.optimizer.skipped),
        "history": search.loop.history,
    }


def run_rounds(
    search: Search,
    settings: CellSearchSettings,
    stages: Stages,
    conditions: Sequence[Condition],
    board: Board,
) -> None:
    """Runs the rounds of weight steps and controller steps, or resumes them."""
    choices = [LogController(board, search.strategy)] if search.strategy.step else []
    search.loop.run(
        [
            *conditions,
            stages.checkpointer("search", search.state, settings),
            StopOnDivergence(search.optimizer),
            search.turns,
            *choices,
            LogScalars(board, "rounds"),
            Progress("search", ("loss", "reward", "entropy")),
        ]
    )


def _rank(search: Search, settings: CellSearchSettings, stages: Stages) -> list[Ranked]:
    derivation = search.derivation()
    state = {"derive": {"scores": derivation.scores}}
    derivation.loop.run([stages.checkpointer("derive", state, settings), Progress("derive")])
    return derivation.ranking()


def _halve(
    cells: Sequence[CellSpec],
    trainers: Sequence[Trainer],
    combine: Combine,
    settings: CellSearchSettings,
    stages: Stages,
    conditions: Sequence[Condition],
) -> Shortlist:
    """Runs the shortlist. Paused trainings wait on disk, so memory does not grow with the list."""
    waiting = stages.within("shortlist")

    def train(trainer: Trainer, cell: CellSpec, epochs: int) -> float:
        loop = trainer.begin(cell, epochs=epochs)
        name = f"{cells.index(cell) + 1}-{trainer.task.name}"
        scoring = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda _, logs: logs.update(score=score_of_cell(trainer.task, cell))
        )
        checkpointer = waiting.checkpointer(name, trainer.state, settings)
        loop.run([*trainer.callbacks, *conditions, checkpointer, scoring])
        return trainer.task.metric.best(logs["score"] for logs in loop.history[:epochs])

    shortlist = Shortlist(
        cells,
        lambda cell, epochs: [train(trainer, cell, epochs) for trainer in trainers],
        combine,
        metrics=[trainer.task.metric for trainer in trainers],
        first_epochs=settings.shortlist_epochs,
        most_epochs=settings.retrain_epochs,
    )
    if shortlist.rounds:
        state = {"shortlist": {"scores": shortlist.scores}}
        shortlist.loop.run(
            [stages.checkpointer("shortlist", state, settings), Progress("shortlist")]
        )
    cluster.on_chief(lambda: shutil.rmtree(waiting.checkpoints, ignore_errors=True))
    return shortlist
