"""A linear model of the frozen encoder's vectors, or of random features of them."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.description import output_names
from casmas_tf.kinds.text.linear import fitting
from casmas_tf.kinds.text.linear.solver import Problem, Ridge
from casmas_tf.kinds.text.model.abilities import EncodesTexts, LearnsValidation
from casmas_tf.kinds.text.model.validation import validation_of
from casmas_tf.kinds.text.pretrained.pieces import paired
from casmas_tf.models.member import Context, History
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import MemberSpec

KERNEL_SHARPNESS = 0.7
"""The Gaussian kernel is exp(-this * squared distance / mean squared distance)."""

_INVERSE_PENALTIES = (0.3, 2.0, 15.0, 100.0, 700.0)
_RIDGE_INVERSE_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0)
_PRODUCT_SCALE, _COSINE_SCALE, _BIAS_FEATURE = 10.0, 3.0, 3.0
_LOGIT_SCALE = 10.0  # Least squares gives probabilities, which a blend takes for logits.
_ROWS_A_CALL = 2048


class FrozenHead(EncodesTexts, LearnsValidation):
    """Without choices it is logistic regression on the encoder's vectors: the baseline `frozen`.

    With "all_layers" it reads the mean state after every layer instead. With "random_features" it
    is ridge regression on so many random Fourier features, which stand for a Gaussian kernel
    (Rahimi and Recht 2007). "examples" limits the rows that it learns from.
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        backbone, self._texts = context.preprocessor.backbone, self.description["texts"]
        self.frozen_depth, width = len(backbone.layers), backbone.vector_size
        if self.choices.get("all_layers"):
            self.add("centres", [self.frozen_depth, backbone.architecture["width"]], 0.0)
            self.add("scales", [self.frozen_depth, 1], 0.0)
            width = self.frozen_depth * backbone.architecture["width"]
        width = width if self._texts == 1 else 4 * width + 1
        if features := int(self.choices.get("random_features", 0)):
            self.add("frequencies", [width, features // 2], 0.0)
        width = (features // 2 * 2 or width) + len(context.preprocessor.columns.names)
        self.add("head_kernel", [width + 1, len(output_names(self.description))], 0.0)
        self.make_held_out()

    def __call__(self, tokens: Tokens, seed: tf.Tensor | None = None) -> tf.Tensor:
        rows = self._features(tokens) @ self.variables["head_kernel"]
        return tf.concat(tf.split(rows, max(self._texts - 1, 1)), axis=1)

    def text_vectors(self, tokens: Tokens) -> tf.Tensor:
        return tokens.pieces.vectors

    def fit(self, task: Task) -> History:
        validation, size = validation_of(task), task.size("train")
        refit = validation.may_be_learned
        rows = {
            "train": np.sort(shuffled(size)[: int(self.choices.get("examples", size))]),
            "validation": np.arange(task.size("validation")) if refit else validation.rows,
        }
        batches = [one for split, own in rows.items() for one in _batches(task, split, own)]
        self._adapt_features(batches[0])
        labels = (task.targets[split].for_solver(own) for split, own in rows.items())
        problem = self._problem(task, batches, *map(np.concatenate, zip(*labels, strict=True)))
        fits, kernel = fitting.choose_penalty(
            problem,
            _RIDGE_INVERSE_PENALTIES if isinstance(problem, Ridge) else _INVERSE_PENALTIES,
            validation.folds(*map(len, rows.values())),
            lambda outputs: validation.logs(outputs)["validation_loss"],
            refit=refit,
        )
        self.variables["head_kernel"].assign(kernel)
        self.keep_held_out(task, fits[-1].validation_outputs if refit else None)
        return [{**fit.setting, **validation.logs(fit.validation_outputs)} for fit in fits]

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        return self.variables | self.held_out_variables

    def compared(self, tokens: Tokens) -> tf.Tensor:
        """Returns a row for each text, or for each pair."""
        if (centres := self.variables.get("centres")) is None:
            vectors = tf.math.l2_normalize(tokens.pieces.vectors, axis=1)
        else:
            scaled = (unit_means(tokens) - centres) * self.variables["scales"]
            vectors = tf.reshape(scaled, [-1, centres.shape.num_elements()])
        return compared_rows(vectors, self._texts)

    def _features(self, tokens: Tokens) -> tf.Tensor:
        parts = [rows := self.compared(tokens)]
        if (frequencies := self.variables.get("frequencies")) is not None:
            parts = [fourier_features(rows, frequencies)]
        parts += [] if tokens.columns is None else [tokens.columns]
        return tf.concat([*parts, _BIAS_FEATURE * tf.ones_like(rows[:, :1])], axis=1)

    def _adapt_features(self, sample: Tokens) -> None:
        """Gives all layers the same variance, and the kernel a width that suits the texts."""
        if "centres" in self.variables:
            means = unit_means(sample).numpy()
            variances = np.maximum(means.var(axis=0).sum(axis=1, keepdims=True), 1e-3)
            self.variables["centres"].assign(means.mean(axis=0))
            self.variables["scales"].assign((len(variances) * variances) ** -0.5)
        if (frequencies := self.variables.get("frequencies")) is not None:
            variance = max(self.compared(sample).numpy().var(axis=0).sum(), 1e-3)
            spread, generator = (
                np.sqrt(KERNEL_SHARPNESS / variance),
                np.random.default_rng(self.seed),
            )
            frequencies.assign(generator.normal(0, spread, frequencies.shape))

    def _problem(
        self, task: Task, batches: Sequence[Tokens], targets: np.ndarray, weights: np.ndarray
    ) -> Problem:
        parts = [by_example(self._features(tokens).numpy(), self._texts) for tokens in batches]
        features, target = np.concatenate(parts), task.objective.target
        if "frequencies" not in self.variables:
            return Problem(features, targets, weights, target.is_multi_label)
        return Ridge(
            features, _LOGIT_SCALE * (targets - 0.5) if target.classes else targets, weights
        )


def compared_rows(vectors: tf.Tensor, texts: int) -> tf.Tensor:
    """Turns a unit vector for each text into a row for each text, or for each pair."""
    if texts == 1:
        return vectors
    a, b = paired(vectors, texts)
    cosines = _COSINE_SCALE * tf.reduce_sum(a * b, axis=1, keepdims=True)
    return tf.concat([a, b, tf.abs(a - b), _PRODUCT_SCALE * a * b, cosines], axis=1)


def fourier_features(rows: tf.Tensor, frequencies: tf.Variable) -> tf.Tensor:
    angles, scale = rows @ frequencies, frequencies.shape[1] ** -0.5
    return tf.concat([scale * tf.cos(angles), scale * tf.sin(angles)], axis=1)


def by_example(rows: np.ndarray, texts: int) -> np.ndarray:
    """Reorders a choice's rows as a `Problem` wants them, with each example's side by side."""
    return np.hstack(np.split(rows, max(texts - 1, 1))).reshape(rows.shape)


def unit_means(tokens: Tokens) -> tf.Tensor:
    return tf.math.l2_normalize(tf.cast(tokens.pieces.layer_means, tf.float32), axis=2)


def _batches(task: Task, split: str, rows: np.ndarray) -> list[Tokens]:
    examples = task.examples[split]
    examples.encode(rows)
    parts = np.array_split(rows, -(-len(rows) // _ROWS_A_CALL))
    return [examples.inputs(tf.constant(part)) for part in parts]
