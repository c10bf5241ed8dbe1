"""The validation examples by which text models are calibrated, and a search weighs members."""

import copy
import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.data.holdout import assign_folds
from casmas_tf.kinds.text.model.abilities import Amends, LearnsValidation
from casmas_tf.kinds.text.steering import HeldOut, selection_loss
from casmas_tf.models.blending import Loss
from casmas_tf.models.task import Task
from casmas_tf.models.validation import FEW_HELD_OUT, Validation

_FEW_ROWS, _FOLDS = 2500, 5


def outputs_of(task: Task, split: str, rows: np.ndarray) -> np.ndarray:
    """Returns the outputs for some examples. For validation examples, they are held-out ones."""
    is_held_out = split == "validation" or (split == "test" and task.data.selects_on_test)
    amending = [one for one in task.used if isinstance(one, Amends)]
    members = (one for one in amending or task.used if isinstance(one, LearnsValidation))
    learners = [one for one in members if is_held_out and one.held_out.shape[0]]
    if learners == (amending or task.used):
        return np.sum([one.weight * one.held_out.numpy()[rows] for one in learners], 0, float)
    outputs = task.preprocessor.outputs(task, task.examples[split], rows)
    for member in learners:
        outputs += member.weight * member.unlearning(task, rows)
    return outputs


def _has_few_rows(task: Task) -> bool:
    """Cross-validation learns the validation rows, so it needs a test split that is not those."""
    data, held_out = task.data, task.size("validation")
    is_plain = not (data.teaching or (data.selects_on_test and not data.source.given))
    is_few = held_out < FEW_HELD_OUT and _FOLDS <= task.size("train") <= _FEW_ROWS
    return "backbone" in task.description and is_plain and is_few


def validation_of(task: Task) -> "TextValidation":
    assert isinstance(task.validation, TextValidation)
    return task.validation


class TextValidation(Validation):
    """The task's metric steers the loss, and a score is that of a calibrated model."""

    crossed: "TextValidation | None"

    def __init__(self, task: Task, rows: np.ndarray | None = None) -> None:
        sample = np.sort(shuffled(task.size("validation"))[: self.most_examples])
        super().__init__(task, sample if rows is None else rows)
        self._labels = task.targets["validation"]
        if rows is not None or not _has_few_rows(task):
            return
        whole, data = copy.copy(task), task.data
        learned = [*data.splits["train"], *data.splits["validation"]]
        self._folds = assign_folds(learned, _FOLDS)
        if self._folds.any():  # The rows of a single group cannot be parted.
            whole.data = dataclasses.replace(data, splits={**data.splits, "validation": learned})
            whole.targets = task.objective.targets(whole.data)
            self.crossed = TextValidation(whole, np.arange(len(learned)))

    @property
    def may_be_learned(self) -> bool:
        """Whether a member that fits itself ends by learning the validation split too."""
        data = self._task.data
        return data.validation_is_a_slice or bool(self.crossed)

    def folds(self, train: int, validation: int) -> np.ndarray:
        """Returns the fold of so many rows of each split. Without few rows, there is only one."""
        if self.crossed and train + validation == len(self._folds):
            return self._folds
        return np.repeat([-1, 0], [train, validation])

    def logs(self, outputs: np.ndarray) -> dict[str, float]:
        """Judges the held-out outputs of the sample, of the whole split, or of all `folds`."""
        if self.crossed and len(outputs) == len(self._folds):
            return self.crossed.logs(outputs)
        sampled = outputs if len(outputs) == len(self.rows) else outputs[self.rows]
        blended = self.candidates([sampled]).blend([0])
        score = self.score(blended.outputs)
        return {"validation_loss": blended.loss, f"validation_{self._task.metric.name}": score}

    def best_held_out(self, task: Task) -> tuple["TextValidation", np.ndarray]:
        """Returns the model's outputs for as many held-out rows as there are, after their judge."""
        if self.crossed and all(member.crossed is not None for member in task.used):
            outputs = [member.weight * member.crossed.numpy() for member in task.used]
            return self.crossed, np.sum(outputs, axis=0)
        return self, task.validation_outputs()

    @property
    def labels(self) -> list[str]:
        return [self._task.data.splits["validation"][row].label for row in self.rows]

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
        objective = objective.with_fields(
            objective.calibration(self.labels, outputs, self._labels.given_weights[self.rows])
        )
        if not objective.has_rule:
            return objective
        targets, _ = self._labels.for_solver(self.rows)
        held_out = HeldOut(targets, self._labels.given_weights[self.rows], self._shares)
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
        """Each class's share of the training examples."""
        task, target = self._task, self._task.objective.target
        if not target.classes or task.description["form"] == "choice":
            return None
        counts, weights = dict.fromkeys(target.classes, 1.0), task.targets["train"].given_weights
        for example, count in zip(task.data.splits["train"], weights, strict=True):
            for name in target.classes_in(example.label):
                counts[name] += count
        return np.array([*counts.values()]) / (1 + weights.sum())
