"""`search_cell`: ENAS, or MAS, for any compiled Keras model."""

import contextlib
import dataclasses
import logging
import math
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from casmas_tf.cells.shared_spec import SharedSpec
from casmas_tf.cells.space import EQUATIONS_STRATEGY, KNOWN_CELLS, cell_at, cell_space, picks_near
from casmas_tf.cells.spec import CellSpec
from casmas_tf.continual.condition import Condition
from casmas_tf.errors import UserError, suggestion
from casmas_tf.files import absolute, read_json, write_json
from casmas_tf.metrics.metric import Metric
from casmas_tf.own_models.building import Build, Builder
from casmas_tf.own_models.feeds import Feed, feeds_by_name
from casmas_tf.own_models.fitting import (
    BestEpoch,
    Callbacks,
    TakingTurns,
    for_every_model,
    resumable_fit,
)
from casmas_tf.own_models.rounds import Rounds
from casmas_tf.reports.tensorboard import Board, LogController
from casmas_tf.runs.records import History
from casmas_tf.search.derive import Ranked, rank
from casmas_tf.search.model_reward import ModelReward
from casmas_tf.search.proposals import PROPOSERS, Picks
from casmas_tf.search.shortlist import distinct_cells, plan_rounds
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import CellSearchSettings, TrainingSettings

_OF_TRAINING = ("seed", "batch_size", "retrain_epochs")  # `model.compile` decides the others.
_OPTIONS = [
    name
    for name in CellSearchSettings.flag_names()
    if name in _OF_TRAINING or name not in TrainingSettings.flag_names()
]
_OF_TRIALS = (*_OF_TRAINING, "strategy", "shortlist", "shortlist_epochs")
_DRAWS = 64

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FoundCell:
    """What `search_cell` returns.

    Attributes:
        cell: The best cell.
        models: For each data set, the model that was trained with that cell, at its best epoch.
        scores: Each of those models' validation scores.
        ranking: The finalists with their mean scores, the best first. Those are scores under the
            shared weights, or with `trials` after a short training.
        history: The logs of each round of the paper's search.
    """

    cell: CellSpec
    models: dict[str, keras.Model]
    scores: dict[str, float]
    ranking: list[tuple[CellSpec, float]]
    history: History

    @property
    def model(self) -> keras.Model:
        """The trained model, or the first data set's if there are several."""
        return next(iter(self.models.values()))

    @property
    def score(self) -> float:
        """The validation score of `model`."""
        return next(iter(self.scores.values()))


def search_cell(
    build: Build | Mapping[str, Build],
    *,
    train: Any,
    validation: Any,
    metric: str = "loss",
    mode: str = "auto",
    callbacks: Callbacks | Callable[[keras.Model], Callbacks] = (),
    run_dir: str | os.PathLike[str] | None = None,
    initial_model: keras.Model | None = None,
    verbose: int = 0,
    trials: int = 0,
    **options: Any,
) -> FoundCell:
    """Searches a recurrent cell for your model, and trains the model with it.

    It calls `keras.utils.set_random_seed` before each call of `build`.

    Args:
        build: Takes a cell, and returns a new compiled model that contains `DagRNN(units, cell)`.
            For several data sets, it may be a dictionary with a function for each.
        train: A tuple (x, y) or (x, y, sample_weight) of arrays, or a batched
            `tf.data.Dataset`. A dictionary or a list of several makes it a multi-task search.
        validation: The data by which cells and epochs are chosen, in the same form.
        metric: The name, in the model's logs, of the metric by which cells and epochs are chosen.
        mode: "min" or "max". With "auto", the Keras metric says whether higher is better.
        callbacks: Keras callbacks for the search and the final training, or a function that
            makes them for a given model. The continual callbacks also act in the shortlist.
        run_dir: A folder for checkpoints and TensorBoard. The same call resumes from it.
        initial_model: A model from an earlier search, whose weights every model starts from.
        verbose: As in `model.fit`.
        trials: If given, so many cells with equations are tried in place of the paper's search,
            beginning with known ones such as the LSTM. Each trains for `shortlist_epochs`,
            and the default `strategy` is "evolution".
        **options: The flags of the cell search, such as `nodes`, `search_rounds` and `shortlist`,
            and `seed`, `batch_size` and `retrain_epochs`.

    With arrays, a resumed search ends as an unbroken one does. A dataset that shuffles gives other
    batches after resuming, and a callback such as `EarlyStopping` starts counting anew. In the
    search an epoch is a round, and `val_loss` is that of the most promising cell. Several data sets
    count equally, and their models share their `DagRNN` layers, first with first.

    Raises:
        UserError: The data or the model cannot be used, or `run_dir` holds another search.
    """
    for name in options.keys() - _OPTIONS:
        raise UserError(
            f"search_cell has no option {name!r}.{suggestion(name, _OPTIONS)} Its options are "
            f"{', '.join(_OPTIONS)}. The optimizer is the one that build compiles the model with."
        )
    if trials:
        options.setdefault("strategy", EQUATIONS_STRATEGY)
    settings = CellSearchSettings(**options)
    if trials < 0:
        raise UserError(f"trials must be 0 or more, but is {trials!r}.")
    for name in options.keys() - _OF_TRIALS if trials else ():
        raise UserError(f"{name} has no effect with trials. These have: {', '.join(_OF_TRIALS)}.")
    with contextlib.ExitStack() as stack:
        folder = absolute(run_dir or stack.enter_context(tempfile.TemporaryDirectory()))
        data = _data_sets(build, train, validation, initial_model, settings.batch_size)
        made = callbacks if callable(callbacks) else for_every_model(callbacks)
        search = _Search(data, metric, mode, made, settings, folder, verbose, trials)
        return search.run(with_board=bool(run_dir))


class _DataSet(NamedTuple):
    build: Builder
    train: Feed
    validation: Feed


def _data_sets(
    build: Any, train: Any, validation: Any, initial: keras.Model | None, batch_size: int
) -> dict[str, _DataSet]:
    train = feeds_by_name(train, "train", batch_size)
    validation = feeds_by_name(validation, "validation", batch_size)
    builds = build if isinstance(build, Mapping) else dict.fromkeys(train, build)
    for title, own in {"validation": validation, "build": builds}.items():
        if own.keys() != train.keys():
            raise UserError(f"train has the data sets {list(train)}, but {title} has {list(own)}.")
    return {
        name: _DataSet(Builder(builds[name], feed, initial), feed, validation[name])
        for name, feed in train.items()
    }


@dataclasses.dataclass
class _Search:
    """The stages of one call of `search_cell`. Each training resumes from its own checkpoint."""

    data: Mapping[str, _DataSet]
    metric: str
    mode: str
    callbacks_for: Callable[[keras.Model], Callbacks]
    settings: CellSearchSettings
    folder: Path
    verbose: int
    trials: int
    _histories: dict[CellSpec, dict[str, History]] = dataclasses.field(default_factory=dict)

    def run(self, *, with_board: bool) -> FoundCell:
        shared, rewards = SharedSpec(self.settings.nodes), {}
        for name, own in self.data.items():
            shared.begin_model()
            model = own.build(shared, derive_seed(self.settings.seed, "search weights", name))
            rewards[name] = ModelReward(model, shared, self.metric, self.mode)
        validation = {name: own.validation for name, own in self.data.items()}
        rounds = Rounds(shared, rewards, validation, self.settings)
        self._claim_folder()
        board = Board(self.folder / "tensorboard") if with_board else None
        models = {name: one.model for name, one in rewards.items()}
        history = [] if self.trials else self._search(models, rounds, board)
        ranking = self._try_equations(rounds) if self.trials else rounds.ranking()
        cell = self._shortlist(distinct_cells(entry.cell for entry in ranking), rounds)

        _log.info("Training %s.", cell)
        models, scores = {}, {}
        for name, metric in zip(self.data, rounds.metrics, strict=True):
            models[name], scores[name] = self._train(name, cell, metric)
        cell.save(self.folder / "cell.json")
        return FoundCell(cell, models, scores, [(one.cell, one.score) for one in ranking], history)

    def _claim_folder(self) -> None:
        given = {
            **{name: getattr(self.settings, name) for name in _OPTIONS},
            "metric": self.metric,
            "mode": self.mode,
            "trials": self.trials,
            "train": {name: own.train.fingerprint for name, own in self.data.items()},
            "validation": {name: own.validation.fingerprint for name, own in self.data.items()},
        }
        path = self.folder / "search_cell.json"
        if path.exists():
            stored = read_json(path)
            if others := [
                name for name, value in given.items() if stored.get(name, value) != value
            ]:
                raise UserError(
                    f"{self.folder} holds a search with another {' and '.join(others)}. Repeat "
                    "that call to resume it, or give a new run_dir."
                )
        elif (self.folder / "checkpoints").exists():
            raise UserError(f"{self.folder} holds another kind of run. Give a new run_dir.")
        write_json(path, given)

    def _search(
        self, models: Mapping[str, keras.Model], rounds: Rounds, board: Board | None
    ) -> History:
        seed, (model, *others) = derive_seed(self.settings.seed, "search"), models.values()

        def batches(first: int) -> tf.data.Dataset:
            own = tuple(one.train.endless(first, seed) for one in self.data.values())
            return tf.data.Dataset.zip((own,)) if others else own[0]

        # A function may return the same callback for every model.
        given = {id(one): one for own in models.values() for one in self.callbacks_for(own)}
        return resumable_fit(
            TakingTurns(models) if others else model,
            batches,
            self.folder / "checkpoints" / "search.npz",
            epochs=self.settings.search_rounds,
            steps=self.settings.weight_steps,
            callbacks=[rounds, *given.values(), *(_logging(board, rounds) if board else ())],
            state=rounds.strategy.state,
            verbose=self.verbose,
        )

    def _try_equations(self, rounds: Rounds) -> list[Ranked]:
        """Tries the known cells, and then what the strategy proposes from all results so far."""
        space, settings = cell_space(1, with_equations=True), self.settings
        known = [picks_near(space, cell, {}) for cell in KNOWN_CELLS]
        proposer = PROPOSERS[settings.strategy](space, known, settings.seed)
        tried = dict[CellSpec, Picks]()
        for number in range(self.trials):
            offers = [] if settings.strategy == "random" else known
            for picks in [*offers, *proposer.propose(number, _DRAWS)]:
                if (cell := cell_at(space, picks)) not in tried:
                    tried[cell] = picks
                    break
            ranking = self._ranked(list(tried), settings.shortlist_epochs, rounds)
            places = {entry.cell: place for place, entry in enumerate(ranking)}
            proposer.learn(list(tried.values()), [places[cell] for cell in tried])
        return ranking

    def _shortlist(self, ranked: list[CellSpec], rounds: Rounds) -> CellSpec:
        """Trains the best cells separately, and drops the worse half after each round."""
        settings, cells = self.settings, ranked[: self.settings.shortlist]
        for count, epochs in plan_rounds(
            len(cells), settings.shortlist_epochs, settings.retrain_epochs
        ):
            _log.info("Training %d cells for %d epochs.", count, epochs)
            cells = [entry.cell for entry in self._ranked(cells[:count], epochs, rounds)]
        return cells[0]

    def _ranked(self, cells: list[CellSpec], epochs: int, rounds: Rounds) -> list[Ranked]:
        """Ranks cells by so many epochs of training. A cell's earlier epochs are not repeated."""
        seed = derive_seed(self.settings.seed, "shortlist")

        def score(cell: CellSpec, name: str, metric: Metric) -> float:
            histories = self._histories.setdefault(cell, {})
            if len(histories.get(name, ())) < epochs:
                model = self.data[name].build(cell, seed)
                given = [one for one in self.callbacks_for(model) if isinstance(one, Condition)]
                stage = f"shortlist-{list(self._histories).index(cell) + 1}"
                histories[name] = self._fit(model, name, stage, epochs, given, seed=seed)
            scores = [logs[f"val_{metric.name}"] for logs in histories[name][:epochs]]
            return metric.best(list(filter(math.isfinite, scores)) or [math.nan])

        scores = [
            [score(cell, name, metric) for cell in cells]
            for name, metric in zip(self.data, rounds.metrics, strict=True)
        ]
        return rank(cells, tf.constant(scores, tf.float64), rounds.combine, rounds.metrics)

    def _train(self, name: str, cell: CellSpec, metric: Metric) -> tuple[keras.Model, float]:
        seed = derive_seed(self.settings.seed, "train")
        model = self.data[name].build(cell, seed)
        given = self.callbacks_for(model)
        best = BestEpoch(model, metric, given)
        epochs = self.settings.retrain_epochs
        self._fit(model, name, "train", epochs, [*given, best], seed=seed, state=best.state)
        return model, best.restore()

    def _fit(
        self,
        model: keras.Model,
        name: str,
        stage: str,
        epochs: int,
        callbacks: Callbacks,
        *,
        seed: int,
        state: Mapping[str, tf.Variable] | None = None,
    ) -> History:
        own, place = self.data[name], list(self.data).index(name) + 1
        return resumable_fit(
            model,
            lambda first: own.train.endless(first, seed),
            self.folder / "checkpoints" / f"{stage}-data-{place}.npz",
            epochs=epochs,
            steps=own.train.steps,
            callbacks=callbacks,
            state=state or {},
            verbose=self.verbose,
            validation=own.validation.whole,
        )


def _logging(board: Board, rounds: Rounds) -> Callbacks:
    def write(epoch: int, logs: dict[str, float]) -> None:
        board.scalars({f"rounds/{k}": float(tf.reduce_mean(v)) for k, v in logs.items()}, epoch + 1)
        board.flush()

    choices = [LogController(board, rounds.strategy)] if rounds.strategy.step else []
    return [*choices, keras.callbacks.LambdaCallback(on_epoch_end=write)]
