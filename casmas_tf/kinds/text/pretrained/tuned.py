"""The fine-tuned encoder as a member of a text model."""

import copy
import dataclasses
import functools

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.model import Sequences
from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.description import output_names, texts_read
from casmas_tf.kinds.text.linear.solver import Problem
from casmas_tf.kinds.text.model.abilities import EncodesTexts, LearnsValidation
from casmas_tf.kinds.text.model.columns import HEAD_SCALE
from casmas_tf.kinds.text.model.labels import SplitLabels
from casmas_tf.kinds.text.model.preprocessor import rows_at
from casmas_tf.kinds.text.pretrained.heads import by_example
from casmas_tf.kinds.text.pretrained.pieces import paired
from casmas_tf.models.member import Context
from casmas_tf.models.objective import Batch, Objective
from casmas_tf.models.task import Task
from casmas_tf.models.tuned import TunedMember
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import MemberSpec

_VECTOR_LENGTH = 6.0  # That of a usual mean state. Otherwise long texts would get short vectors.
_TEMPERATURE = 0.1
_PROBED_TOKENS, _PROBED_TOKENS_A_CALL, _PROBE_INVERSE_PENALTY = 20_000, 1500, 0.5
_VALIDATION_PASSES = 3
_LENGTH_NOISE = 0.1


class TunedTextMember(TunedMember, EncodesTexts, LearnsValidation):
    """A linear head on the mean of the last states.

    The choice "pairs" says whether a pair is read "together", as one sequence, or "apart".
    "contrastive" is the weight of a second loss, which draws the vectors of a class together
    (Khosla et al. 2020). With "by_length", a batch has rows of like length, which saves the
    attention's work on padding.
    """

    rows_a_call = 32  # The attention pads all rows to the longest, and takes the square of that.

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self._texts, outputs = self.description["texts"], len(output_names(self.description))
        self._compares = self._texts > 1 and self.choices.get("pairs") == "apart"
        width = self.backbone.architecture["width"] * (4 if self._compares else 1)
        self.add("head_kernel", [width, outputs], 0.0)
        self.add("head_bias", [outputs], 0.0)
        if columns := len(context.preprocessor.columns.names):
            self.add("column_kernel", [columns, outputs], 0.0)
        target = context.objective.target
        has_classes = bool(target.classes) and not target.is_multi_label and self._texts == 1
        self._contrastive = float(self.choices.get("contrastive", 0)) * has_classes
        self._by_length = bool(self.choices.get("by_length"))
        self.make_held_out()

    def sequences(self, tokens: Tokens) -> Sequences:
        is_apart = self._texts == 1 or self._compares
        return tokens.pieces.apart if is_apart else tokens.pieces.together(self._texts)

    def __call__(self, tokens: Tokens, seed: tf.Tensor | None = None) -> tf.Tensor:
        return self._head(self._features(tokens), tokens)

    def text_vectors(self, tokens: Tokens) -> tf.Tensor:
        return self._pooled(tokens.pieces.apart)

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        return self.variables | self.held_out_variables

    @classmethod
    def tokens_an_example(cls, task: Task) -> float:
        return task.description["backbone"]["mean_tokens"] * texts_read(task.description)

    # Training

    def loss(self, batch: Batch, objective: Objective, seed: tf.Tensor | None) -> tf.Tensor:
        loss_with = functools.partial(self._loss, batch, objective)
        return self.adversarial_loss(loss_with, batch.inputs, seed)

    def _loss(self, batch: Batch, objective: Objective, seed: tf.Tensor | None) -> tf.Tensor:
        features = self._features(batch.inputs)
        loss = objective.loss(self._head(features, batch.inputs), batch)
        if seed is None or not self._contrastive or batch.targets.taught:
            return loss
        return loss + self._contrastive * _contrast(features / _VECTOR_LENGTH, batch.targets.truths)

    def first_lesson(self, task: Task) -> Task:
        """The head is fitted first. Otherwise its early errors would distort the layers."""
        if "reads" not in self.choices:
            self._fit_head(task)
        return task if task.data.teaching else self._lesson(task, np.arange(task.size("train")))

    def last_lesson(self, task: Task, outputs: np.ndarray) -> Task | None:
        """With few rows, it ends by learning the validation rows, among the others.

        A change on a relative's has seen each row only once, so its last lesson is short.
        """
        self.keep_held_out(task, outputs if task.validation.crossed else None)
        if not task.validation.crossed:
            return None
        train = np.arange(task.size("train"))
        validation = len(train) + np.arange(task.size("validation"))
        if "reads" in self.choices:
            return self._lesson(task, np.r_[shuffled(len(train))[: len(validation)], validation])
        return self._lesson(task, np.r_[train, np.tile(validation, _VALIDATION_PASSES)])

    def _lesson(self, task: Task, rows: np.ndarray) -> Task:
        """Returns the task that trains on these rows of the first two splits, end to end.

        For the contrastive loss, a batch is made of pairs of rows of the same class.
        """
        data, rows = task.data, rows[shuffled(len(rows))]
        examples = [*data.splits["train"], *data.splits["validation"]]
        adjacent = 2 if self._contrastive else 1
        if self._by_length:  # The noise parts the copies of a row.
            lengths = np.log1p([sum(map(len, examples[row].texts)) for row in rows])
            noise = np.random.default_rng(0).normal(0, _LENGTH_NOISE, len(rows))
            rows, adjacent = rows[np.argsort(lengths + noise)], int(self.choices["batch_size"])
        elif self._contrastive:
            rows = np.array(sorted(rows, key=lambda row: examples[row].label))
        data = dataclasses.replace(data, splits={"train": [examples[row] for row in rows]})
        train = dataclasses.replace(
            task.examples["train"],
            size=len(rows),
            inputs=lambda indices: task.examples["train"].tokens_at(rows_at(rows, indices)),
            adjacent=adjacent,
        )
        lesson = copy.copy(task)
        lesson.examples = {**task.examples, "train": train}
        lesson.targets = {**task.targets, "train": SplitLabels(task.objective, data, "train")}
        return lesson

    def _fit_head(self, task: Task) -> None:
        length, examples = self.tokens_an_example(task), task.examples["train"]
        rows = shuffled(examples.size)[: max(int(_PROBED_TOKENS / length), 1)]
        parts = np.array_split(
            rows, min(1 + int(len(rows) * length / _PROBED_TOKENS_A_CALL), len(rows))
        )
        features_at = tf.function(
            lambda indices: self._features(examples.inputs(indices)),
            input_signature=[tf.TensorSpec([None], tf.int64)],
            autograph=False,
        )
        features = np.vstack([by_example(features_at(part).numpy(), self._texts) for part in parts])
        features = np.c_[features, np.ones(len(features), np.float32)]
        targets, weights = task.targets["train"].for_solver(rows)
        problem = Problem(features, targets, weights, task.objective.target.is_multi_label)
        kernel = problem.solve(_PROBE_INVERSE_PENALTY)
        self.variables["head_kernel"].assign(kernel[:-1])
        self.variables["head_bias"].assign(kernel[-1])

    # Layers

    def _features(self, tokens: Tokens) -> tf.Tensor:
        pooled = self._pooled(self.sequences(tokens))
        if not self._compares:
            return pooled
        u, v = paired(pooled, self._texts)
        return tf.concat([u, v, tf.abs(u - v), u * v], axis=1)

    def _pooled(self, sequences: Sequences) -> tf.Tensor:
        return _VECTOR_LENGTH * tf.math.l2_normalize(sequences.mean(self.layers(sequences)), axis=1)

    def _head(self, features: tf.Tensor, tokens: Tokens) -> tf.Tensor:
        outputs = tf.concat(tf.split(self.dense("head", features), max(self._texts - 1, 1)), axis=1)
        if tokens.columns is None:
            return outputs
        return outputs + HEAD_SCALE * tokens.columns @ self.variables["column_kernel"]


def _contrast(vectors: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """The cross-entropy with which each unit vector picks the others of its class."""
    itself = tf.eye(tf.shape(vectors)[0])
    logits = tf.matmul(vectors, vectors, transpose_b=True) / _TEMPERATURE - 1e4 * itself
    alike = tf.cast(classes[:, None] == classes, tf.float32) - itself
    shares = alike / tf.maximum(tf.reduce_sum(alike, axis=1, keepdims=True), 1)
    return -tf.reduce_mean(tf.reduce_sum(shares * tf.nn.log_softmax(logits), axis=1))
