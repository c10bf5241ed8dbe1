"""keras-tuner picks the trials, in this process or as the chief of its workers.

keras-tuner does not write its files atomically, so a run never resumes from them. Its choices
depend only on the seed and the scores, so a resumed run replays them with its stored scores.
"""

import contextlib
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import grpc
import keras_tuner

from casmas_tf.errors import WorkerLost
from casmas_tf.planning.ranges import Range
from casmas_tf.running.tuning.trials import Trials, Values
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import TuneSettings

_WIDTHS = 7  # Each width is compiled anew.
_OBJECTIVE, _BRIEF = "validation", "brief"


@contextlib.contextmanager
def new_tuner(settings: TuneSettings, ranges: Mapping[str, Range]) -> Iterator["Tuner"]:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # A Gaussian process fits a few trials badly, and a user can do nothing about it.
        warnings.filterwarnings("ignore", module="sklearn|keras_tuner")
        try:
            yield Tuner(_oracle(settings, ranges), scratch, settings)
        except keras_tuner.errors.FatalError as error:
            raise error.__cause__ or error from None
        except grpc.RpcError as error:
            raise WorkerLost(
                f"The tuning chief at {os.environ['KERASTUNER_ORACLE_IP']} does not answer: "
                f"{error.details()}"
            ) from None


class Tuner(keras_tuner.Tuner):
    """On a worker, keras-tuner makes `oracle` a client of the chief's."""

    oracle: Any

    def __init__(self, oracle: Any, directory: str, settings: TuneSettings) -> None:
        oracle.verbose = 0  # It would print each trial, among the results on stdout.
        super().__init__(oracle, directory=directory)
        self._settings = settings

    def lead(self, trials: Trials, brief: Mapping[str, Any]) -> None:
        """Runs all trials after the first. Any workers get the `brief`, which describes the run."""
        self.oracle = _Supervised(self.oracle, self._settings, trials, brief)
        self.follow(trials)

    def brief(self) -> dict[str, Any]:
        """Waits for the chief, and returns its description of the run."""
        return json.loads(self.oracle.get_space()[_BRIEF])

    def follow(self, trials: Trials) -> int:
        """Runs the trials that the oracle hands out. Returns their number."""
        self._trials, self._count = trials, 0
        self.search(verbose=0)
        return self._count

    def run_trial(self, trial: Any, **_: Any) -> dict[str, float]:
        self._count += 1
        try:
            score = self._trials.score(*_asked(trial, self._settings))
        except Exception as error:  # keras-tuner would take it for a bad trial, and go on.
            raise keras_tuner.errors.FatalError from error
        if score is None:
            raise keras_tuner.errors.FailedTrialError("Training has diverged.")
        return {_OBJECTIVE: self._trials.metric.oriented(score)}


class _Supervised:
    """An oracle that keeps to the budget, records each score and hands out no trial twice."""

    def __init__(
        self, oracle: Any, settings: TuneSettings, trials: Trials, brief: Mapping[str, Any]
    ) -> None:
        self._oracle, self._settings, self._trials, self._brief = oracle, settings, trials, brief

    def __getattr__(self, name: str) -> Any:
        return getattr(self._oracle, name)

    def get_space(self) -> Any:
        space = self._oracle.get_space()
        space.Fixed(_BRIEF, json.dumps(self._brief))
        return space

    def create_trial(self, tuner_id: str) -> Any:
        while (trial := self._oracle.create_trial(tuner_id)).status == "RUNNING":
            if self._epochs_spent() >= (self._settings.trials - 1) * self._settings.retrain_epochs:
                self._oracle.max_trials = len(self._oracle.trials)
            if (record := self._trials.stored(*_asked(trial, self._settings))) is None:
                break
            trial.status = "FAILED" if record["score"] is None else "COMPLETED"
            if record["score"] is not None:
                merit = self._trials.metric.oriented(record["score"])
                self._oracle.update_trial(trial.trial_id, {_OBJECTIVE: merit})
            self.end_trial(trial)
        return trial

    def end_trial(self, trial: Any) -> None:
        own, score = self._oracle.get_trial(trial.trial_id), None
        if trial.status != "FAILED":
            score = self._trials.metric.oriented(float(own.metrics.get_last_value(_OBJECTIVE)))
        self._trials.add(*_asked(own, self._settings), score)
        self._oracle.end_trial(trial)

    def _epochs_spent(self) -> int:
        return sum(
            _asked(trial, self._settings)[1]
            - trial.hyperparameters.values.get("tuner/initial_epoch", 0)
            for trial in self._oracle.trials.values()
        )


def _asked(trial: Any, settings: TuneSettings) -> tuple[Values, int]:
    """The trial's values and epochs."""
    chosen = trial.hyperparameters.values
    values = {
        name: value if isinstance(value, int) else float(f"{value:.2g}")
        for name, value in chosen.items()
        if not name.startswith("tuner/")
    }
    return values, chosen.get("tuner/epochs", settings.retrain_epochs)


def _oracle(settings: TuneSettings, ranges: Mapping[str, Range]) -> Any:
    space = keras_tuner.HyperParameters()
    for name, (low, high, logarithmic) in ranges.items():
        if isinstance(low, int):
            space.Int(name, low, high, step=max(1, (high - low) // (_WIDTHS - 1)))
        else:
            space.Float(name, low, high, sampling="log" if logarithmic else "linear")
    common = {
        "objective": keras_tuner.Objective(_OBJECTIVE, "max"),
        "hyperparameters": space,
        "max_consecutive_failed_trials": sys.maxsize,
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
