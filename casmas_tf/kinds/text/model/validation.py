"""The validation examples by which text models are calibrated, and a search weighs members."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.model.abilities import LearnsValidation
from casmas_tf.kinds.text.steering import HeldOut, selection_loss
from casmas_tf.models.blending import Loss
from casmas_tf.models.task import Task
from casmas_tf.models.validation import Validation


def outputs_of(task: Task, split: str, rows: np.ndarray) -> np.ndarray:
    """Returns the outputs for some examples. For validation examples, they are held-out ones."""
    outputs = task.preprocessor.outputs(task, task.examples[split], rows)
    if split == "validation" or (split == "test" and task.data.selects_on_test):
        for member in task.used:
            if isinstance(member, LearnsValidation) and member.held_out.shape[0]:
                outputs += member.weight * member.unlearning(task, rows)
    return outputs


class TextValidation(Validation):
    """The task's metric steers the loss, and a score is that of a calibrated model."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, np.sort(shuffled(task.size("validation"))[: self.most_examples]))
        self._labels = task.targets["validation"]

    def outputs(self, task: Task) -> np.ndarray:
        return outputs_of(task, "validation", self.rows)

    def loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        return self._selection_loss(outputs)

    def score(self, outputs: np.ndarray) -> float:
        objective = self.with_rule(self._task.objective, outputs)
        reward = objective.reward_of(
            self._labels(self.rows).truths, tf.constant(outputs, tf.float32)
        )
        return objective.metric.scale * float(reward)

    def with_rule(self, objective: Any, outputs: np.ndarray) -> Any:
        """Like `calibrated`, but skips a calibration that would change no answer."""
        return self.calibrated(objective, outputs) if objective.has_rule else objective

    def calibrated(self, objective: Any, outputs: np.ndarray) -> Any:
        """Returns the objective with its confidence and its rule fitted to these outputs."""
        if not np.isfinite(outputs).all():  # Scoring reports a training that has diverged.
            return objective
        labels = [self._task.data.splits["validation"][row].label for row in self.rows]
        objective = objective.with_fields(
            objective.calibration(labels, outputs, self._labels.given_weights[self.rows])
        )
        if not objective.has_rule:
            return objective
        targets, _ = self._labels.for_solver(self.rows)
        held_out = HeldOut(targets, self._labels.stands_for[self.rows], self._shares)
        return objective.with_fields(objective.rule(outputs, held_out))

    @functools.cached_property
    def _selection_loss(self) -> Loss:
        """Under `--class_weights`, the user has said how much each class counts."""
        objective = self._task.objective
        shares = None if objective.class_weights else self._shares
        targets, weights = self._labels.for_solver(self.rows)
        return selection_loss(objective.target, HeldOut(targets, weights, shares))

    @functools.cached_property
    def _shares(self) -> np.ndarray | None:
        """Each class's share of the training examples. A kept row counts as all it stands for."""
        task, target = self._task, self._task.objective.target
        if not target.classes or task.description["form"] == "choice":
            return None
        counts, stands_for = dict.fromkeys(target.classes, 1.0), task.targets["train"].stands_for
        for example, count in zip(task.data.splits["train"], stands_for, strict=True):
            for name in target.classes_in(example.label):
                counts[name] += count
        return np.array([*counts.values()]) / (1 + stands_for.sum())
