"""What a model's outputs mean: their loss, their answers, and their reward inside the graph."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.counts import Counts
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.scoring import MEANS, evaluate_labels
from casmas_tf.metrics.evaluation import Evaluation


class Objective(abc.ABC):
    def __init__(self, description: Mapping[str, Any]) -> None:
        self.target = Target.of(description)

    @abc.abstractmethod
    def truths(self, labels: Sequence[str]) -> tf.Tensor: ...

    @abc.abstractmethod
    def losses(self, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """Returns the loss of each example."""

    @abc.abstractmethod
    def imitation(self, taught: tf.Tensor, outputs: tf.Tensor, temperature: float) -> tf.Tensor:
        """Each example's loss against a teacher's answers."""

    @abc.abstractmethod
    def evidence(self, outputs: tf.Tensor, answer: tf.Tensor | int) -> tf.Tensor:
        """What an explanation accounts for: the log-odds of the class `answer`, or the score."""

    @abc.abstractmethod
    def answers(self, outputs: tf.Tensor) -> tf.Tensor:
        """Probabilities [batch, classes], or scores [batch]."""

    @abc.abstractmethod
    def metric(self, name: str, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def evaluation(self, labels: list[str], answers: np.ndarray, rows: list[int]) -> Evaluation: ...

    def as_targets(self, answers: np.ndarray) -> np.ndarray:
        """Converts a teacher's answers to the scale on which the model is trained."""
        return answers

    def reward(self, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        names = MEANS.get(self.target.metric, [self.target.metric])
        return tf.reduce_mean([self.metric(name, truths, outputs) for name in names])


def objective_of(description: Mapping[str, Any]) -> Objective:
    return (Classes if description["classes"] else Scores)(description)


class Classes(Objective):
    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__(description)
        self._weights = description.get("class_weights")

    def truths(self, labels: Sequence[str]) -> tf.Tensor:
        places = {name: place for place, name in enumerate(self.target.classes)}
        return tf.constant([places[label] for label in labels])

    def losses(self, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(truths, outputs)
        if self._weights:
            losses *= tf.gather(tf.constant(self._weights), truths)
        return losses

    def imitation(self, taught: tf.Tensor, outputs: tf.Tensor, temperature: float) -> tf.Tensor:
        """T² KL(teacher || student), both at the temperature T (Hinton et al. 2015)."""
        theirs = tf.nn.log_softmax(tf.math.log(tf.maximum(taught, 1e-30)) / temperature)
        ours = tf.nn.log_softmax(outputs / temperature)
        return temperature**2 * tf.reduce_sum(tf.exp(theirs) * (theirs - ours), axis=1)

    def evidence(self, outputs: tf.Tensor, answer: tf.Tensor | int) -> tf.Tensor:
        others = tf.concat([outputs[:, :answer], outputs[:, answer + 1 :]], axis=1)
        return outputs[:, answer] - tf.reduce_logsumexp(others, axis=1)

    def answers(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(outputs)

    def metric(self, name: str, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        size, guesses = len(self.target.classes), tf.argmax(outputs, 1, output_type=tf.int32)
        if name == "auc":
            first = 1 if size == 2 else 0  # Of two classes, either gives the same.
            return _auc(tf.one_hot(truths, size)[:, first:], self.answers(outputs)[:, first:])
        actual, guessed = (tf.one_hot(one, size, dtype=tf.float64) for one in (truths, guesses))
        hits, actual, guessed = (tf.reduce_sum(x, 0) for x in (actual * guessed, actual, guessed))
        counts = Counts(hits, actual, guessed, self.target.positive_place, tf.reduce_sum)
        return tf.cast(getattr(counts, name)(), tf.float32)

    def evaluation(self, labels: list[str], answers: np.ndarray, rows: list[int]) -> Evaluation:
        guesses = [self.target.classes[place] for place in answers.argmax(axis=1)]
        return evaluate_labels(
            self.target, labels, guesses, row=rows, probabilities=answers.tolist()
        )


class Scores(Objective):
    """Regression. The loss is the squared error of the standardised label."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__(description)
        self._mean, self._spread = description["score_scale"]

    def truths(self, labels: Sequence[str]) -> tf.Tensor:
        return tf.constant((np.array(labels, float) - self._mean) / self._spread, tf.float32)

    def losses(self, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return (outputs[:, 0] - truths) ** 2

    def imitation(self, taught: tf.Tensor, outputs: tf.Tensor, temperature: float) -> tf.Tensor:
        return self.losses((taught[:, 0] - self._mean) / self._spread, outputs)

    def evidence(self, outputs: tf.Tensor, answer: tf.Tensor | int) -> tf.Tensor:
        return self.answers(outputs)

    def answers(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._mean + self._spread * outputs[:, 0]

    def as_targets(self, answers: np.ndarray) -> np.ndarray:
        return (answers - self._mean) / self._spread

    def metric(self, name: str, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        both = tf.stack([truths, outputs[:, 0]], axis=1)
        both = _ranks(both) if name == "spearman" else both
        unit = tf.math.l2_normalize(both - tf.reduce_mean(both, axis=0), axis=0)
        return tf.reduce_sum(unit[:, 0] * unit[:, 1])

    def evaluation(self, labels: list[str], answers: np.ndarray, rows: list[int]) -> Evaluation:
        return evaluate_labels(self.target, list(map(float, labels)), answers.tolist(), row=rows)


def _auc(members: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    """The Mann-Whitney statistic of each class against the rest, where both occur."""
    inside, outside = tf.reduce_sum(members, 0), tf.reduce_sum(1 - members, 0)
    wins = tf.reduce_sum(members * _ranks(probabilities), 0) - inside**2 / 2
    leads = tf.math.divide_no_nan(wins - inside * outside / 2, inside * outside)
    return 0.5 + tf.math.divide_no_nan(
        tf.reduce_sum(leads), tf.reduce_sum(tf.sign(inside * outside))
    )


def _ranks(values: tf.Tensor) -> tf.Tensor:
    """In each column, the number of smaller values and half that of the equal ones."""
    rows = tf.transpose(values)
    places = (tf.searchsorted(tf.sort(rows), rows, side) for side in ("left", "right"))
    return tf.transpose(tf.cast(sum(places), tf.float32)) / 2
