"""keras-tuner picks the trials.

Its own files are not written atomically, so a run never resumes from them. Its choices follow from
the seed and the scores, and a resumed run replays them on the scores that it has stored.
"""

import tempfile
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import keras_tuner

from casmas_tf.experiments.tune_ranges import Range
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import TuneSettings

Values = dict[str, float]
Score = Callable[[Values, int], float]
"""The validation score of these values after so many epochs."""

_WIDTHS = 7  # Each width is compiled anew.


def run_tuner(settings: TuneSettings, ranges: Mapping[str, Range], score: Score) -> None:
    """Calls `score` until all of `--trials` but one are spent."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # A Gaussian process fits a few trials badly, and a user can do nothing about it.
        warnings.filterwarnings("ignore", module="sklearn|keras_tuner")
        tuner = _Tuner(_oracle(settings, ranges), scratch, settings, score)
        try:
            tuner.search(verbose=0)
        except keras_tuner.errors.FatalError as error:
            raise error.__cause__ or error from None


class _Tuner(keras_tuner.Tuner):
    def __init__(self, oracle: Any, directory: str, settings: TuneSettings, score: Score) -> None:
        super().__init__(oracle, directory=directory)
        self._score, self._epochs = score, settings.retrain_epochs
        self._epochs_left = (settings.trials - 1) * settings.retrain_epochs

    def run_trial(self, trial: Any, **_: Any) -> float:
        chosen = trial.hyperparameters.values
        values = {
            name: value if isinstance(value, int) else float(f"{value:.2g}")
            for name, value in chosen.items()
            if not name.startswith("tuner/")
        }
        epochs = chosen.get("tuner/epochs", self._epochs)
        self._epochs_left -= epochs - chosen.get("tuner/initial_epoch", 0)
        if self._epochs_left <= 0:
            self.oracle.max_trials = len(self.oracle.trials)
        try:
            return self._score(values, epochs)
        except Exception as error:  # keras-tuner would take it for a bad trial, and go on.
            raise keras_tuner.errors.FatalError from error


def _oracle(settings: TuneSettings, ranges: Mapping[str, Range]) -> Any:
    space = keras_tuner.HyperParameters()
    for name, (low, high, logarithmic) in ranges.items():
        if isinstance(low, int):
            space.Int(name, low, high, step=max(1, (high - low) // (_WIDTHS - 1)))
        else:
            space.Float(name, low, high, sampling="log" if logarithmic else "linear")
    common = {
        "objective": keras_tuner.Objective("validation", "max"),
        "hyperparameters": space,
        "seed": 1 + derive_seed(settings.seed, "tune") % 10**6,  # It takes 0 for no seed.
    }
    oracles, trials = keras_tuner.oracles, settings.trials - 1
    if settings.tuner == "hyperband":
        return oracles.HyperbandOracle(
            max_epochs=settings.retrain_epochs, hyperband_iterations=None, **common
        )
    if settings.tuner == "bayesian":
        return oracles.BayesianOptimizationOracle(
            max_trials=trials, num_initial_points=max(2, trials // 3), **common
        )
    return oracles.RandomSearchOracle(max_trials=trials, **common)
