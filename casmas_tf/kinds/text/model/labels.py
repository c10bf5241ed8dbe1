"""What the outputs for the examples of a split should be, and how much each example counts."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.model.preprocessor import rows_at


class Taught(NamedTuple):
    """A teacher's `answers` for a batch, and their `shares` of each example's loss."""

    answers: tf.Tensor
    shares: tf.Tensor
    temperature: float


class BatchLabels(NamedTuple):
    """The `Batch.targets` of texts. There are `weights` only if not all examples count alike."""

    truths: tf.Tensor
    weights: tf.Tensor | None = None
    taught: Taught | None = None


class SplitLabels:
    """The labels of one split, as a network's loss takes them and as a solver does.

    Attributes:
        given_weights: For each labelled example, how much the user has said that it counts.
    """

    def __init__(self, objective: Any, data: TextData, split: str) -> None:
        self._objective, self._teaching = objective, data.teaching if split == "train" else None
        labels = [example.label for example in data.splits[split]]
        self._labelled = len(labels)
        if self._teaching:  # An unlabelled example's label is not used.
            labels += labels[:1] * len(self._teaching.unlabelled)
            self._taught = tf.constant(self._teaching.answers, tf.float32)
        self._truths = objective.truths(labels)
        self._weights = data.weights(split)
        self.given_weights = np.ones(self._labelled) if self._weights is None else self._weights
        if self._weights is not None:
            self._weights = np.r_[self._weights, np.ones(len(labels) - self._labelled)]

    def __call__(self, indices: tf.Tensor) -> BatchLabels:
        labels = BatchLabels(rows_at(self._truths, indices))
        if self._weights is not None:
            labels = labels._replace(weights=rows_at(self._weights.astype(np.float32), indices))
        if teaching := self._teaching:
            shares = tf.where(indices < self._labelled, teaching.weight, 1.0)
            taught = Taught(rows_at(self._taught, indices), shares, teaching.temperature)
            labels = labels._replace(taught=taught)
        return labels

    def unweighted(self, rows: np.ndarray) -> np.ndarray:
        """Returns what the outputs should stand for by the labels alone, [rows, outputs]."""
        return self._objective.solver_targets(self._truths.numpy()[rows])

    def for_solver(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what the outputs should stand for, and how much each example counts."""
        truths, by_class = self._truths.numpy()[rows], self._objective.class_weights
        weights = np.array(by_class)[truths] if by_class else np.ones(len(rows))
        if self._weights is not None:
            weights = weights * self._weights[rows]
        targets = self.unweighted(rows)
        if teaching := self._teaching:
            shares = np.where(rows < self._labelled, teaching.weight, 1)[:, None]
            targets += shares * (self._objective.as_targets(teaching.answers[rows]) - targets)
        return targets, weights
