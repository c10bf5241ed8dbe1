"""Trains one network of a model search, and stops it as soon as it overfits or falls behind."""

import math
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.cells.variables import assign_all, copies_of
from casmas_tf.models.task import Task
from casmas_tf.models.validation import Validation
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import steps_per_epoch, weight_step

Curve = Sequence[float]
"""A trial's validation loss after each epoch."""

_AVERAGES_AN_EPOCH, _KEPT_OF_THE_MEAN = 4, 0.6
_FEWEST_EPOCHS, _FEWEST_RIVALS = 3, 3
_STEADY_EXAMPLES = 500
_FIRST_FALL = 0.95
_JUDGED_AFTER = (2, 4)
LINEAR_EPOCHS, _LINEAR_STEPS, LINEAR_RATE = 8, 200, 0.02


def has_peaked(curve: Curve, examples: int) -> bool:
    """Returns whether the loss has stopped falling. With few `examples` it is noisy."""
    patience = 1 if examples >= _STEADY_EXAMPLES else 2
    return len(curve) >= _FEWEST_EPOCHS and min(curve[-patience:]) >= min(curve[:-patience])


def extrapolated(curve: Curve, epochs: int) -> float:
    """Returns the best loss, if the last epoch's fall goes on for so many further `epochs`.

    >>> extrapolated([9, 7, 6], 2), extrapolated([9, 7, 6], 0), extrapolated([9, 6, 7], 2)
    (4, 6, 6)
    """
    return min(*curve, curve[-1] - epochs * (curve[-2:][0] - curve[-1]))


def is_behind(
    curve: Curve, rivals: Sequence[Curve], kept: float = Validation.kept_share, look_ahead: int = 0
) -> bool:
    """Returns whether a trial is not among the `kept` share of earlier ones after as many epochs.

    >>> rivals = [[0.9, 0.7, 0.1], [0.9, 0.6], [0.8, 0.5]]
    >>> is_behind([1.0, 0.68], rivals), is_behind([1.0, 0.62], rivals), is_behind([1.0], rivals)
    (True, False, False)
    """
    if look_ahead:  # Curves of different lengths cannot be extrapolated alike.
        rivals = [rival for rival in rivals if len(rival) >= len(curve)]
    if len(curve) not in _JUDGED_AFTER or len(rivals) < _FEWEST_RIVALS:
        return False
    own, *others = (extrapolated(one[: len(curve)], look_ahead) for one in (curve, *rivals))
    return own > float(np.quantile(others, kept))


def curve_of(history: Sequence[Mapping[str, float]]) -> Curve:
    return [logs["validation_loss"] for logs in history if "validation_loss" in logs]


class Race(keras.callbacks.Callback):
    """Scores a moving average of the weights after each epoch, and ends training on the best.

    A network is judged by the loss of its blend with the members that are no networks, so it has
    to add something that they lack. List this callback after `Checkpoints`.

    Args:
        tasks: The network's task, with the validation outputs of that blend if there is one. A
            network that several tasks share is judged by the geometric mean of their losses.
        rivals: The curves of earlier trials.
    """

    def __init__(
        self, tasks: Sequence[tuple[Task, np.ndarray | None]], rivals: Sequence[Curve] = ()
    ) -> None:
        super().__init__()
        self._tasks, self._rivals = tasks, rivals
        distinct = {
            variable.ref(): name
            for task, _ in tasks
            for name, variable in task.variables.items()
            if variable.trainable
        }
        self._variables = {name: reference.deref() for reference, name in distinct.items()}
        self._mean, self._best = copies_of(self._variables), copies_of(self._variables)

    @property
    def state(self) -> dict[str, Mapping[str, tf.Variable]]:
        return {"weights": self._variables, "mean": self._mean, "best": self._best}

    def outcome(self, history: Sequence[Mapping[str, float]]) -> str:
        """Returns why training ends after these epochs, or "" if it goes on."""
        curve = curve_of(history)
        if len(curve) < len(history):
            return "finished" if curve else "diverged"
        examples = sum(task.validation.examples for task, _ in self._tasks)
        # A network that has not begun to fit its training data cannot be overfitting it.
        has_begun = bool(history) and history[-1]["loss"] < _FIRST_FALL * history[0]["loss"]
        if len(curve) == self.params["epochs"] or (has_begun and has_peaked(curve, examples)):
            return "finished"
        rules = self._tasks[0][0].validation
        is_stopped = is_behind(curve, self._rivals, rules.kept_share, rules.look_ahead)
        return "stopped" if is_stopped else ""

    def on_train_begin(self, logs: Mapping[str, float] | None = None) -> None:
        self.model.stop_training = bool(self.outcome(self.model.history))

    def acts_after(self, batch: int) -> bool:
        steps = self.params["steps"]
        return not (steps - 1 - batch) % math.ceil(steps / _AVERAGES_AN_EPOCH)

    def on_train_batch_end(self, batch: int, logs: Mapping[str, float] | None = None) -> None:
        if self.acts_after(batch):
            kept = _KEPT_OF_THE_MEAN if 2 * self.model.position > self.params["steps"] else 0.0
            for name, mean in self._mean.items():
                mean.assign(kept * mean + (1 - kept) * self._variables[name])

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        latest = {name: variable.read_value() for name, variable in self._variables.items()}
        assign_all(self._variables, self._mean)
        outputs = [task.validation_outputs() for task, _ in self._tasks]
        assign_all(self._variables, latest)
        if "loss" in logs and (scores := judged(self._tasks, outputs)):
            logs |= scores
            if logs["validation_loss"] < min(curve_of(self.model.history), default=math.inf):
                assign_all(self._best, self._mean)
        self.model.stop_training = bool(self.outcome([*self.model.history, logs]))

    def on_train_end(self, logs: Mapping[str, float] | None = None) -> None:
        assign_all(self._variables, self._best)


def judged(
    tasks: Sequence[tuple[Task, np.ndarray | None]], outputs: Sequence[np.ndarray]
) -> dict[str, float]:
    """Returns an epoch's validation logs, which are empty if the outputs are not finite."""
    if not all(np.isfinite(own).all() for own in outputs):
        return {}
    losses = []
    for (task, others), own in zip(tasks, outputs, strict=True):
        both = task.validation.candidates([own if others is None else others, own])
        losses.append(both.blend([1] if others is None else [0, 1]).loss)
    return {
        "validation_loss": math.prod(loss ** (1 / len(losses)) for loss in losses),
        f"validation_{task.metric.name}": task.validation.score(own),  # Of the last task.
    }


def fit_by_adam(task: Task, examples: int = 0) -> list[dict[str, float]]:
    """Implements `Member.fit` for a member that has a loss. It keeps its best averaged weights.

    Args:
        examples: How many an epoch has, if not as many as the member's choices say.
    """
    trainable = {name: one for name, one in task.variables.items() if one.trainable}
    optimizer = SparseAdam(
        trainable, learning_rate=LINEAR_RATE, gradient_norm=1.0, rate_scales=task.rate_scales
    )
    examples = examples or int(task.members[0].choices.get("examples", task.size("train")))
    batch_size = min(max(examples // _LINEAR_STEPS, 8), 128)
    step = weight_step(task, optimizer, batch_size=batch_size, seed=0)
    phase = Phase("weights", steps_per_epoch(examples, batch_size), step)
    loop = Loop([phase], epochs=LINEAR_EPOCHS, steps_per_call=32)
    loop.run([Race([(task, None)])])
    return loop.history
