"""A linear model of the frozen encoder's vectors, or of random features of them."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.description import output_names
from casmas_tf.kinds.text.linear import fitting
from casmas_tf.kinds.text.linear.solver import Problem, Ridge
from casmas_tf.kinds.text.model.abilities import EncodesTexts, LearnsValidation
from casmas_tf.kinds.text.pretrained.pieces import paired
from casmas_tf.models.member import Context, History
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import MemberSpec

_INVERSE_PENALTIES = (0.3, 2.0, 15.0, 100.0, 700.0)
_RIDGE_INVERSE_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0)
_PRODUCT_SCALE, _COSINE_SCALE, _BIAS_FEATURE = 10.0, 3.0, 3.0
_SHARPNESS = 0.7  # The kernel is exp(-this * squared distance / mean squared distance).
_LOGIT_SCALE = 10.0  # Least squares gives probabilities, which a blend takes for logits.
_ROWS_A_CALL = 2048


class FrozenHead(EncodesTexts, LearnsValidation):
    """Without choices it is logistic regression, and so the baseline `frozen`.

    With "random_features" it is ridge regression on so many random Fourier features, which stand
    for a Gaussian kernel (Rahimi and Recht 2007). "examples" limits the rows that it learns from.
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        backbone, self._texts = context.preprocessor.backbone, self.description["texts"]
        self.frozen_depth, width = len(backbone.layers), backbone.vector_size
        width = width if self._texts == 1 else 4 * width + 1
        if features := int(self.choices.get("random_features", 0)):
            self.add("frequencies", [width, features // 2], 0.0)
        width = (features or width) + len(context.preprocessor.columns.names)
        self.add("kernel", [width + 1, len(output_names(self.description))], 0.0)
        self.make_held_out()

    def __call__(self, tokens: Tokens, seed: tf.Tensor | None = None) -> tf.Tensor:
        rows = self._features(self._compared(tokens), tokens.columns) @ self.variables["kernel"]
        return tf.concat(tf.split(rows, max(self._texts - 1, 1)), axis=1)

    def text_vectors(self, tokens: Tokens) -> tf.Tensor:
        return tokens.pieces.vectors

    def fit(self, task: Task) -> History:
        validation, size = task.validation, task.size("train")
        refit = validation.may_be_learned
        rows = {
            "train": np.sort(shuffled(size)[: int(self.choices.get("examples", size))]),
            "validation": np.arange(task.size("validation")) if refit else validation.rows,
        }
        batches = [one for split in rows for one in self._batches(task, split, rows[split])]
        if "frequencies" in self.variables:
            self._draw_frequencies(self._compared(batches[0]).numpy())
        labels = (task.targets[split].for_solver(own) for split, own in rows.items())
        targets, weights = map(np.concatenate, zip(*labels, strict=True))
        problem = self._problem(task, batches, targets, weights)

        fits, kernel = fitting.choose_penalty(
            problem,
            _RIDGE_INVERSE_PENALTIES if isinstance(problem, Ridge) else _INVERSE_PENALTIES,
            validation.folds(*map(len, rows.values())),
            lambda outputs: validation.logs(outputs)["validation_loss"],
            refit=refit,
        )
        self.variables["kernel"].assign(kernel)
        self.keep_held_out(task, fits[-1].validation_outputs if refit else None)
        return [{**fit.setting, **validation.logs(fit.validation_outputs)} for fit in fits]

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        return self.variables | self.held_out_variables

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        return 2e-4

    def _compared(self, tokens: Tokens) -> tf.Tensor:
        """Returns a row for each text, or for each pair."""
        vectors = tf.math.l2_normalize(tokens.pieces.vectors, axis=1)
        if self._texts == 1:
            return vectors
        a, b = paired(vectors, self._texts)
        cosines = _COSINE_SCALE * tf.reduce_sum(a * b, axis=1, keepdims=True)
        return tf.concat([a, b, tf.abs(a - b), _PRODUCT_SCALE * a * b, cosines], axis=1)

    def _features(self, rows: tf.Tensor, columns: tf.Tensor | None) -> tf.Tensor:
        parts = [rows]
        if (frequencies := self.variables.get("frequencies")) is not None:
            angles, scale = rows @ frequencies, frequencies.shape[1] ** -0.5
            parts = [scale * tf.cos(angles), scale * tf.sin(angles)]
        parts += [] if columns is None else [columns]
        return tf.concat([*parts, _BIAS_FEATURE * tf.ones_like(rows[:, :1])], axis=1)

    def _draw_frequencies(self, rows: np.ndarray) -> None:
        frequencies, distance = self.variables["frequencies"], 2 * rows.var(axis=0).sum()
        spread = np.sqrt(2 * _SHARPNESS / max(distance, 1e-3))
        frequencies.assign(np.random.default_rng(self.seed).normal(0, spread, frequencies.shape))

    def _batches(self, task: Task, split: str, rows: np.ndarray) -> list[Tokens]:
        examples = task.examples[split]
        examples.encode(rows)
        parts = np.array_split(rows, -(-len(rows) // _ROWS_A_CALL))
        return [examples.inputs(tf.constant(part)) for part in parts]

    def _problem(
        self, task: Task, batches: Sequence[Tokens], targets: np.ndarray, weights: np.ndarray
    ) -> Problem:
        """In a choice, the solver wants each example's alternatives in adjacent rows."""
        parts = []
        for tokens in batches:
            rows = self._features(self._compared(tokens), tokens.columns).numpy()
            parts.append(np.hstack(np.split(rows, max(self._texts - 1, 1))).reshape(rows.shape))
        features, target = np.concatenate(parts), task.objective.target
        if "frequencies" not in self.variables:
            return Problem(features, targets, weights, target.is_multi_label)
        return Ridge(
            features, _LOGIT_SCALE * (targets - 0.5) if target.classes else targets, weights
        )
