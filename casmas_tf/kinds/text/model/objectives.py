"""What a model's outputs mean: their loss, their answers, and their reward inside the graph."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from scipy import special

from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.text import steering
from casmas_tf.kinds.text.confidence import label_thresholds
from casmas_tf.kinds.text.counts import Counts
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.ensemble.network import joint_outputs
from casmas_tf.kinds.text.model.abilities import Amends
from casmas_tf.kinds.text.model.labels import SplitLabels
from casmas_tf.kinds.text.model.signatures import text_servable
from casmas_tf.kinds.text.model.validation import TextValidation, outputs_of, validation_of
from casmas_tf.kinds.text.scoring import MEANS, METRICS, evaluate_outputs
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.models.blending import Candidates
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.objective import Batch, Objective
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.readers import Tokens

_LEAST_SHARPNESS = 0.02  # At 0, all classes would tie.
_OF_THE_MOST_PROBABLE = ("accuracy", "exact_match", "auc")


class TextObjective(Objective):
    """The outputs are [examples, outputs]: a logit for each class, or one standardised score.

    Attributes:
        temperature: A classifier's outputs are divided by this to give its probabilities.
        thresholds: What `chosen_classes` takes. Empty if the most probable class is the answer.
        has_rule: Whether the metric calls for answers that are fitted to held-out examples.
    """

    has_rule: bool

    def __init__(self, description: Any) -> None:
        super().__init__(description)
        self.target = Target.of(description)
        self.metric = METRICS[self.target.metric]
        self.class_weights = description.get("class_weights")
        self.temperature = description.get("temperature", 1.0)
        self.thresholds = description.get("thresholds", [])

    def with_fields(self, fields: Mapping[str, Any]) -> Self:
        """Returns the objective whose description also has these fields."""
        return type(self)({**self.description, **fields})

    # Training

    def targets(self, data: TextData) -> dict[str, SplitLabels]:
        return {split: SplitLabels(self, data, split) for split in data.splits}

    def combine(self, members: Sequence[Any], inputs: Tokens) -> tf.Tensor:
        """The networks that can share one loop over the tokens do so."""
        joint = joint_outputs(members, inputs)
        return self.blend({one: joint[one] if one in joint else one(inputs) for one in members})

    def blend(self, outputs: Mapping[Any, Any]) -> tf.Tensor:
        """Returns a model's outputs, given those of each member."""
        *others, last = outputs
        if isinstance(last, Amends):
            return last.amended(self.blend({one: outputs[one] for one in others}), outputs[last])
        return tf.add_n([member.weight * values for member, values in outputs.items()])

    def loss(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Compares the outputs with the batch's labels, and with any teacher's answers."""
        truths, weights, taught = batch.targets
        losses = self.losses(truths, outputs)
        if weights is not None:
            losses *= weights
        if taught:
            imitation = self.imitation(taught.answers, outputs, taught.temperature)
            losses = (1 - taught.shares) * losses + taught.shares * imitation
        return tf.reduce_mean(losses)

    def reward(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        return self.reward_of(batch.targets.truths, outputs)

    def reward_of(self, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """A batch has no whole questions, so accuracy stands in for their exact match."""
        names = MEANS.get(self.target.metric, [self.target.metric])
        names = ["accuracy" if name == "exact_match" else name for name in names]
        return tf.reduce_mean([self._batch_metric(name, truths, outputs) for name in names])

    # Scoring

    def evaluate(self, task: Task, split: str) -> Evaluation:
        outputs = outputs_of(task, split, np.arange(len(task.data.splits[split])))
        return self._evaluate_outputs(task, split, outputs)

    def evaluate_candidate(self, task: Task) -> Evaluation:
        outputs = outputs_of(task, "validation", np.arange(task.size("validation")))
        objective = validation_of(task).with_rule(self, outputs[task.validation.rows])
        return objective._evaluate_outputs(task, "validation", outputs)

    def _evaluate_outputs(self, task: Task, split: str, outputs: np.ndarray) -> Evaluation:
        examples, answers = task.data.splits[split], self.answers(tf.constant(outputs, tf.float32))
        rows = [example.row for example in examples]
        return evaluate_outputs(self.target, examples, answers.numpy(), self.thresholds, row=rows)

    def calibrated(self, task: Task) -> Any:
        if not (self.target.classes or self.has_rule):
            return self
        validation, outputs = validation_of(task).best_held_out(task)
        return validation.calibrated(self, outputs)

    def validation(self, task: Task) -> TextValidation:
        return TextValidation(task)

    # Exporting

    def servable(self, model: Ensemble) -> Servable:
        return text_servable(model)

    def typical_request(self, task: Task) -> Callable[[], object]:
        examples = task.examples["validation"]
        by_length = sorted(examples.texts, key=lambda texts: sum(map(len, texts)))
        texts, fields = tf.constant(by_length[examples.size // 2]), examples.fields[:1]
        answer = task.preprocessor.graph_of_texts(task).get_concrete_function()
        return functools.partial(answer, texts, fields)

    # What differs between classes, sets of labels and scores

    @abc.abstractmethod
    def solver_targets(self, truths: np.ndarray) -> np.ndarray:
        """Returns what the outputs should stand for, [examples, outputs], as a solver takes it."""

    def calibration(
        self, labels: Sequence[str], outputs: np.ndarray, weights: np.ndarray
    ) -> dict[str, Any]:
        """Returns the fields of the description that fit the confidence to held-out examples."""
        return {}

    @abc.abstractmethod
    def rule(self, outputs: np.ndarray, held_out: steering.HeldOut) -> dict[str, Any]:
        """Returns the fields of the description that fit a calibrated model to its metric."""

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
    def _batch_metric(self, name: str, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor: ...

    def as_targets(self, answers: np.ndarray) -> np.ndarray:
        """Converts a teacher's answers to the scale on which the model is trained."""
        return answers


def objective_of(description: Mapping[str, Any]) -> TextObjective:
    if Target.of(description).is_multi_label:
        return LabelSets(description)
    return (Classes if description["classes"] else Scores)(description)


class Classes(TextObjective):
    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__(description)
        # The classes of a choice are only places, and none may be favoured.
        is_choice = description.get("form") == "choice"
        self.has_rule = not is_choice and self.target.metric not in _OF_THE_MOST_PROBABLE

    def truths(self, labels: Sequence[str]) -> tf.Tensor:
        places = {name: place for place, name in enumerate(self.target.classes)}
        return tf.constant([places[label] for label in labels])

    def solver_targets(self, truths: np.ndarray) -> np.ndarray:
        return (truths[:, None] == np.arange(len(self.target.classes))).astype(float)

    def calibration(
        self, labels: Sequence[str], outputs: np.ndarray, weights: np.ndarray
    ) -> dict[str, Any]:
        """Finds the temperature with the least cross-entropy, which changes no answer's label."""
        targets = self.target.memberships(labels).astype(float)
        loss = steering.selection_loss(self.target, steering.HeldOut(targets, weights))
        (sharpness,) = Candidates(loss, [outputs.astype(float)]).blend([0]).weights
        return {"temperature": round(1 / max(float(sharpness), _LEAST_SHARPNESS), 3)}

    def rule(self, outputs: np.ndarray, held_out: steering.HeldOut) -> dict[str, Any]:
        logits = outputs.astype(float) / self.temperature
        return {"thresholds": steering.class_thresholds(self.target, logits, held_out)}

    def losses(self, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(truths, outputs)
        if self.class_weights:
            losses *= tf.gather(tf.constant(self.class_weights), truths)
        return losses

    def imitation(self, taught: tf.Tensor, outputs: tf.Tensor, temperature: float) -> tf.Tensor:
        """T² KL(teacher || student), both at the temperature T (Hinton et al. 2015)."""
        theirs = tf.nn.log_softmax(tf.math.log(tf.maximum(taught, 1e-30)) / temperature)
        ours = tf.nn.log_softmax(outputs / temperature)
        return temperature**2 * tf.reduce_sum(tf.exp(theirs) * (theirs - ours), axis=1)

    def evidence(self, outputs: tf.Tensor, answer: tf.Tensor | int) -> tf.Tensor:
        outputs /= self.temperature
        others = tf.concat([outputs[:, :answer], outputs[:, answer + 1 :]], axis=1)
        return outputs[:, answer] - tf.reduce_logsumexp(others, axis=1)

    def answers(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(outputs / self.temperature)

    def labels(self, probabilities: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
        """Returns each example's answer as a string, given the names of the `classes`."""
        return tf.gather(classes, self._chosen(probabilities))

    def _chosen(self, probabilities: tf.Tensor) -> tf.Tensor:
        ratios = probabilities / self.thresholds if self.thresholds else probabilities
        return tf.argmax(ratios, axis=1, output_type=tf.int32)

    def _batch_metric(self, name: str, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        size, guesses = len(self.target.classes), self._chosen(self.answers(outputs))
        if name == "auc":
            first = 1 if size == 2 else 0  # Of two classes, either gives the same.
            return _auc(tf.one_hot(truths, size)[:, first:], self.answers(outputs)[:, first:])
        actual, guessed = (tf.one_hot(one, size, dtype=tf.float64) for one in (truths, guesses))
        return _counted(name, actual, guessed, self.target.positive_place)


class LabelSets(Classes):
    """Any number of labels a row. Each output is the log-odds of its own label."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__(description)
        self.thresholds = self.thresholds or [0.5] * len(self.target.classes)
        self.has_rule = True

    def truths(self, labels: Sequence[str]) -> tf.Tensor:
        return tf.constant(self.target.memberships(labels).astype(np.float32))

    def solver_targets(self, truths: np.ndarray) -> np.ndarray:
        return truths.astype(float)

    def rule(self, outputs: np.ndarray, held_out: steering.HeldOut) -> dict[str, Any]:
        if self.target.metric != "micro_f1":
            return super().rule(outputs, held_out)
        probabilities = special.expit(outputs / self.temperature)
        return {"thresholds": label_thresholds(probabilities, held_out.targets > 0)}

    def losses(self, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(truths, outputs), axis=1)

    def evidence(self, outputs: tf.Tensor, answer: tf.Tensor | int) -> tf.Tensor:
        return outputs[:, answer] / self.temperature

    def answers(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(outputs / self.temperature)

    def labels(self, probabilities: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
        separator = self.target.separator
        is_chosen, names = probabilities >= self.thresholds, tf.strings.join([separator, classes])
        joined = tf.strings.reduce_join(tf.where(is_chosen, names, ""), axis=1)
        return tf.strings.regex_replace(joined, f"(?s)^.{{{len(separator)}}}", "")

    def _batch_metric(self, name: str, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        actual = tf.cast(truths, tf.float64)
        guessed = tf.cast(self.answers(outputs) >= self.thresholds, tf.float64)
        if name == "accuracy":
            return tf.reduce_mean(tf.cast(tf.reduce_all(actual == guessed, axis=1), tf.float32))
        return _counted(name, actual, guessed, -1)


class Scores(TextObjective):
    """Regression. The loss is the squared error of the standardised label."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__(description)
        self._mean, self._spread = description["score_scale"]
        self._line = description.get("score_line")
        self.has_rule = self.target.metric in ("mae", "spearman")

    def rule(self, outputs: np.ndarray, held_out: steering.HeldOut) -> dict[str, Any]:
        return {"score_line": steering.score_line(self.target.metric, outputs, held_out)}

    def _fitted(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._line[0] * outputs[:, 0] + self._line[1] if self._line else outputs[:, 0]

    def truths(self, labels: Sequence[str]) -> tf.Tensor:
        return tf.constant((np.array(labels, float) - self._mean) / self._spread, tf.float32)

    def solver_targets(self, truths: np.ndarray) -> np.ndarray:
        return truths[:, None].astype(float)

    def losses(self, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return (outputs[:, 0] - truths) ** 2

    def imitation(self, taught: tf.Tensor, outputs: tf.Tensor, temperature: float) -> tf.Tensor:
        return self.losses((taught[:, 0] - self._mean) / self._spread, outputs)

    def evidence(self, outputs: tf.Tensor, answer: tf.Tensor | int) -> tf.Tensor:
        return self.answers(outputs)

    def answers(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._mean + self._spread * self._fitted(outputs)

    def as_targets(self, answers: np.ndarray) -> np.ndarray:
        return (answers - self._mean) / self._spread

    def _batch_metric(self, name: str, truths: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        errors = self._spread * tf.abs(truths - self._fitted(outputs))
        if name in ("mae", "rmse"):
            return tf.reduce_mean(errors) if name == "mae" else tf.sqrt(tf.reduce_mean(errors**2))
        both = tf.stack([truths, outputs[:, 0]], axis=1)
        both = _ranks(both) if name == "spearman" else both
        unit = tf.math.l2_normalize(both - tf.reduce_mean(both, axis=0), axis=0)
        return tf.reduce_sum(unit[:, 0] * unit[:, 1])


def _counted(name: str, actual: tf.Tensor, guessed: tf.Tensor, positive: int) -> tf.Tensor:
    """Returns a metric of `Counts`, given which classes each example has and is said to have."""
    hits, actual, guessed = (tf.reduce_sum(x, 0) for x in (actual * guessed, actual, guessed))
    counts = Counts(hits, actual, guessed, positive, tf.reduce_sum)
    return tf.cast(getattr(counts, name)(), tf.float32)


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
