"""`model.fit` that saves itself after each epoch, and the callbacks that a search adds to it."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from casmas_tf.cells.variables import assign_all
from casmas_tf.continual.condition import Condition
from casmas_tf.continual.unit_pruning import UnitPruning
from casmas_tf.errors import Diverged, UserError
from casmas_tf.metrics.metric import Metric
from casmas_tf.runs.archives import Archive, latest_archive, write_archive
from casmas_tf.runs.records import History

Callbacks = Sequence[keras.callbacks.Callback]


class TakingTurns(keras.Model):
    """Trains several compiled models in one `fit`. A step gives each of them its own batch."""

    def __init__(self, models: Mapping[str, keras.Model]) -> None:
        super().__init__()
        self.names, self.models, self.built = list(models), list(models.values()), True
        self.compile(self.models[0].optimizer, jit_compile=False, auto_scale_loss=False)

    @property
    def metrics(self) -> list[keras.Metric]:
        return [metric for model in self.models for metric in model.metrics]

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        own = [model.train_step(one) for model, one in zip(self.models, data[0], strict=True)]
        return joined_logs(dict(zip(self.names, own, strict=True)))


def joined_logs(logs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the means over the data sets and, if there are several, each one's "KEY/NAME"."""
    first, *others = logs.values()
    if not others:
        return dict(first)
    common = [key for key in first if all(key in other for other in others)]
    means = {key: sum(own[key] for own in logs.values()) / len(logs) for key in common}
    return means | {f"{key}/{name}": own[key] for name, own in logs.items() for key in own}


def for_every_model(callbacks: Callbacks) -> Callable[[keras.Model], Callbacks]:
    """Returns a function that hands out the same callbacks, with their best scores forgotten.

    Otherwise `EarlyStopping` or `ModelCheckpoint` would hold a fresh model to the search's best.
    """
    monitors = [(one, one.best) for one in callbacks if {"monitor", "best"} <= vars(one).keys()]

    def reset(model: keras.Model) -> Callbacks:
        for callback, best in monitors:
            callback.best = best
        return callbacks

    return reset


def resumable_fit(
    model: keras.Model,
    batches: Callable[[int], tf.data.Dataset],
    path: Path,
    *,
    epochs: int,
    steps: int,
    callbacks: Callbacks,
    state: Mapping[str, Any],
    verbose: int,
    validation: tf.data.Dataset | None = None,
) -> History:
    """Trains until `epochs` epochs are done, counting those in the checkpoint at `path`.

    Args:
        batches: Returns the endless batches from a given step on.
        state: Further variables to save, besides those of the model and its optimizer.
    """
    variables = dict(state)
    for place, own in enumerate(model.models if isinstance(model, TakingTurns) else [model]):
        if not own.optimizer.built:
            own.optimizer.build(own.trainable_variables)
        every = (*own.variables, *own.optimizer.variables)
        variables |= {f"model_{place}/{number}": one for number, one in enumerate(every)}
    for place, condition in enumerate(one for one in callbacks if isinstance(one, Condition)):
        variables |= {f"condition_{place}/{name}": one for name, one in condition.state.items()}
    saver = _Saver(path, variables)
    first = len(saver.history)
    model.fit(
        batches(first * steps),
        initial_epoch=first,
        epochs=first if saver.has_stopped else max(epochs, first),
        steps_per_epoch=steps,
        validation_data=validation,
        callbacks=[*callbacks, saver],
        shuffle=False,
        verbose=verbose,
    )
    return saver.history


class _Saver(keras.callbacks.Callback):
    """Comes last, so that conditions record the same initial weights in a resumed training."""

    def __init__(self, path: Path, variables: Mapping[str, Any]) -> None:
        super().__init__()
        self._path, self._variables = path, variables
        self._archive = latest_archive(path, "Delete it to run that stage again.")
        header = self._archive.header if self._archive else {}
        self.history: History = header.get("history", [])
        self.has_stopped: bool = header.get("has_stopped", False)

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._archive:
            return
        shapes = {name: tuple(variable.shape) for name, variable in self._variables.items()}
        if shapes != {name: array.shape for name, array in self._archive.arrays.items()}:
            raise UserError(
                f"{self._path} holds another model than build returns now. Give a new run_dir."
            )
        assign_all(self._variables, self._archive.arrays)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        self.history.append({name: float(tf.reduce_mean(value)) for name, value in logs.items()})
        arrays = {name: variable.numpy() for name, variable in self._variables.items()}
        header = {"history": self.history, "has_stopped": bool(self.model.stop_training)}
        write_archive(self._path, Archive(arrays, header), keep_previous=True)


class BestEpoch(keras.callbacks.Callback):
    """Remembers the weights of the epoch with the best validation score.

    Args:
        others: The other callbacks. No epoch is kept while one of them is still pruning.
    """

    def __init__(self, model: keras.Model, metric: Metric, others: Callbacks) -> None:
        super().__init__()
        self._metric = metric
        self._weights = {f"best/{place}": weight for place, weight in enumerate(model.weights)}
        self._after = max((one.share for one in others if isinstance(one, UnitPruning)), default=0)
        self._score = tf.Variable(-math.inf, dtype=tf.float64)
        self._copies = {name: tf.Variable(weight.numpy()) for name, weight in self._weights.items()}

    @property
    def state(self) -> dict[str, tf.Variable]:
        return {"best/score": self._score, **self._copies}

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        score = self._metric.oriented(float(tf.reduce_mean(logs[f"val_{self._metric.name}"])))
        is_late = epoch + 1 >= self._after * self.params["epochs"] or self.model.stop_training
        if is_late and score > float(self._score):
            self._score.assign(score)
            assign_all(self._copies, self._weights)

    def restore(self) -> float:
        """Gives the model the best weights, and returns their score."""
        if not math.isfinite(score := float(self._score)):
            raise Diverged(
                f"No epoch ended with a finite {self._metric.name}. Check the data for NaN, or "
                "compile the model with a lower learning rate."
            )
        assign_all(self._weights, self._copies)
        return self._metric.oriented(score)
