"""What the estimators share: a run on rows in memory, and what is kept of it."""

import abc
import contextlib
import copy
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from casmas_tf.data.given_rows import GivenRows
from casmas_tf.data.given_values import rows_of, shown
from casmas_tf.data.sources import Source
from casmas_tf.data.tables import Row, Table
from casmas_tf.errors import UserError
from casmas_tf.estimators import findings
from casmas_tf.estimators.grown_model import GrownModel
from casmas_tf.estimators.held_model import HeldModel
from casmas_tf.estimators.keywords import Keywords
from casmas_tf.estimators.quiet import messages_dropped, progress_bar
from casmas_tf.estimators.targets import read_weights, require_same_length
from casmas_tf.planning.plan import Plan, SearchPlan
from casmas_tf.planning.resolve import resolve
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import RunResult
from casmas_tf.settings import SearchSettings, TrainSettings
from casmas_tf.spaces.model_spec import ModelSpec

_USUAL_SECONDS = 30.0


class GivenSplit:
    """The arguments of `fit` for one split, with the names that error messages use for them."""

    def __init__(self, X: Any, y: Any, sample_weight: Any = None, *, name: str = "") -> None:
        names = [f"{name}[{at}]" for at in range(3)] if name else ["X", "y", "sample_weight"]
        self.name, (self.x_name, self.y_name, weight_name) = name or "X", names
        self.rows, self.X, self.y = rows_of(X, self.x_name), X, y
        if not self.rows:
            raise UserError(f"{self.x_name} is empty. Give at least one row.")
        self.weights = read_weights(sample_weight, len(self.rows), weight_name)

    @property
    def placed_rows(self) -> list[tuple[Any, str]]:
        return [(row, f"{self.x_name}[{number}]") for number, row in enumerate(self.rows)]

    def table(
        self, columns: Sequence[str], inputs: Sequence[Sequence[Any]], labels: Sequence[Any]
    ) -> Table:
        """Returns each row's inputs and then its label. A row of weight 0 is left out."""
        require_same_length(len(inputs), len(labels), self.y_name)
        kept = [number for number, weight in enumerate(self.weights) if weight]
        rows = [Row(number, [*inputs[number], labels[number]]) for number in kept]
        weights = [self.weights[number] for number in kept]
        return Table(Path(self.name), list(columns), rows, "row", in_memory=True, weights=weights)


class Estimator(BaseEstimator, Keywords, abc.ABC):
    """A run of casmas as a scikit-learn estimator. It holds the run in memory, and no folder."""

    _held: HeldModel | GrownModel

    def fit(self, X: Any, y: Any, sample_weight: Any = None, validation_data: Any = None) -> Self:
        """Searches a model, as `casmas search` does. With `cell` or `model_spec`, trains that.

        Args:
            sample_weight: How much each row counts beside the others. 0 leaves the row out.
            validation_data: `(X, y)`, by which the model is chosen. Without it, a share of the
                rows is held out for that.

        Raises:
            UserError: A row or a keyword is wrong. This is a `ValueError` that names the cause.
        """
        self._fit(given_splits(X, y, sample_weight, validation_data))
        return self

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, validation_data: Any = None
    ) -> Self:
        """Fits a model that is not fitted yet. Only one of labelled texts can then learn more.

        Raises:
            UserError: The model is fitted, and cannot learn more without its earlier rows.
        """
        if self.__sklearn_is_fitted__():
            raise UserError(
                f"partial_fit cannot add to a fitted {type(self).__name__}, because only a model "
                "of labelled texts learns without its earlier rows. Call fit with all rows."
            )
        return self.fit(X, y, sample_weight, validation_data)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a folder for `load` and for every command's `--model`, and returns its path.

        Raises:
            UserError: The folder holds files that `save` has not written.
        """
        return self._fitted().finished.save(path)

    @property
    def spec_(self) -> ModelSpec:
        """The model as plain data, as in a run's `models/TASK.json`."""
        card = self._fitted().card
        return copy.deepcopy(card.get("spec") or ModelSpec(cell=card["cell"], choices={}))

    @property
    def leaderboard_(self) -> list[dict[str, Any]]:
        """A dictionary for each trial, the best first. `pandas.DataFrame` takes the list."""
        return findings.leaderboard(self._result("leaderboard_"), self._held.card["task"])

    @property
    def report_(self) -> findings.Report:
        """The run's report, as HTML."""
        self._result("report_")
        return findings.Report(self._held.finished.report)

    @classmethod
    def holding(cls, held: HeldModel) -> Self:
        """Returns a fitted estimator for a model that was trained before."""
        estimator = cls(task=held.card["task"])
        estimator._hold(held)
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_held")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.target_tags.required = True
        tags.non_deterministic = self.minutes is not None or not (self.trials or self.cell)
        return tags

    @abc.abstractmethod
    def _fit(self, splits: Mapping[str, GivenSplit]) -> None: ...

    def _hold(self, held: HeldModel | GrownModel) -> None:
        self._held = held

    def _fitted(self) -> HeldModel | GrownModel:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first, or open a trained "
                "model with casmas_tf.load."
            )
        return self._held

    def _result(self, attribute: str) -> RunResult:
        if (result := self._fitted().finished.result) is None:
            raise AttributeError(f"{attribute} needs the model's run, but only its export is here.")
        return result

    def _flags(self) -> dict[str, Any]:
        """Returns the keywords that were given, and that a run takes as they are."""
        given = {name: value for name, value in self.get_params(False).items() if value is not None}
        return {name: value for name, value in given.items() if name not in ("task", "verbose")}

    def _train(self, given: GivenRows, flags: Mapping[str, Any]) -> HeldModel:
        """Runs `search` or `train`. A baseline serves only the report, so it must be asked for."""
        settings_type = TrainSettings if self.cell or self.model_spec else SearchSettings
        for name in sorted({*flags} - {*settings_type.flag_names()}):
            raise UserError(f"{name} is for a search, so it cannot go with cell or model_spec.")
        source = Source.in_memory(self.task, given)
        flags = {"baselines": (), **flags}
        with tempfile.TemporaryDirectory(prefix="casmas-") as folder:
            settings = settings_type(tasks=[str(source)], run_dir=folder, **flags)
            with messages_dropped():
                plan = resolve(settings, [source])
            for note in plan.notes:
                warnings.warn(note, stacklevel=2)
            return HeldModel.made_by(plan, source.name, self._progress(plan))

    def _progress(self, plan: Plan) -> contextlib.AbstractContextManager[None]:
        def share_done(spent: float) -> float:
            """Only a model search has a budget. Its linear model and its export count as trials."""
            if not isinstance(plan, SearchPlan) or not plan.trains_ensemble:
                return spent / (spent + _USUAL_SECONDS)
            settings = plan.settings
            ended = len(list(RunFolder(settings.run_dir).checkpoints().glob("trials/*.npz")))
            of_trials = ended / (settings.trials + 2) if settings.trials else 0.0
            return max(of_trials, spent / settings.seconds)

        return progress_bar("fit", share_done) if self.verbose else contextlib.nullcontext()


def given_splits(X: Any, y: Any, sample_weight: Any, validation_data: Any) -> dict[str, GivenSplit]:
    splits = {"train": GivenSplit(X, y, sample_weight)}
    if validation_data is not None:
        if not isinstance(validation_data, tuple | list) or len(validation_data) not in (2, 3):
            raise UserError(
                "validation_data must be (X, y) or (X, y, sample_weight), but is "
                f"{shown(validation_data)}."
            )
        splits["validation"] = GivenSplit(*validation_data, name="validation_data")
    return splits
