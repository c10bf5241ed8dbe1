"""How much each token adds to an answer's evidence, against a vector of zeros in its place."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.model.network import LoneNetwork, PoolingNetwork
from casmas_tf.kinds.text.model.objectives import TextObjective
from casmas_tf.preprocessing.readers import Reader, Tokens

_FIRST_STEPS, _MOST_STEPS = 32, 8192
_TOLERANCE = 0.01
_ROWS_A_CALL = 128


def explanation(
    whole: float, blank: float, texts: Sequence[list[str]], values: Mapping[str, list[float]]
) -> dict[str, Any]:
    """Divides each method's `values`, which run over all tokens, among the `texts`."""
    ends = itertools.pairwise([0, *itertools.accumulate(map(len, texts))])
    by_text = [
        {"tokens": tokens, **{method: column[start:end] for method, column in values.items()}}
        for tokens, (start, end) in zip(texts, ends, strict=True)
    ]
    return {"evidence": whole, "blank_evidence": blank, "texts": by_text}


class Attributor:
    """Both methods scale the tokens' vectors. With F the evidence and s those scales:

        occlusion of token i:             F(1) - F(1 with s_i = 0)
        integrated gradient of token i:   the integral of dF/ds_i along s = 0 ... 1

    The latter is that of Sundararajan et al. 2017, summed over a vector. Those of all tokens add up
    to F(1) - F(0). A fine-tuned transformer can only have tokens left out, and has occlusion alone.
    """

    def __init__(self, model: LoneNetwork, reader: Reader, objective: TextObjective) -> None:
        self._model, self._reader, self._objective = model, reader, objective
        self._has_gradients = isinstance(model, PoolingNetwork)
        values = reader(["a"]).values
        shape = [None, None, *values.shape[2:]]
        signature = [
            tf.RaggedTensorSpec(shape, values.dtype, ragged_rank=1),
            tf.TensorSpec([None, 2], tf.int64),
            tf.TensorSpec([None, None]),
            tf.TensorSpec([], tf.int32),
        ]
        self._run = tf.function(self._trace, input_signature=signature, autograph=False)

    def __call__(self, texts: Sequence[str], answer: int) -> dict[str, Any]:
        """`answer` is the place of the class to account for."""
        tokens, spelled = self._reader(texts), self._reader.spelled(texts)
        size = sum(map(len, spelled))
        scales = np.vstack([np.ones(size), np.zeros(size), 1 - np.eye(size)])
        whole, blank, *without = self._evidence(tokens, scales, answer)[0].tolist()
        values = {"occlusion": [whole - one for one in without]}
        if self._has_gradients:
            values["gradients"] = self._integrated(tokens, size, answer, whole - blank).tolist()
        return explanation(whole, blank, spelled, values)

    def _integrated(self, tokens: Tokens, size: int, answer: int, change: float) -> np.ndarray:
        """By the midpoint rule, with more steps until they add up. Max-pooling leaves kinks."""
        steps = _FIRST_STEPS
        while True:
            path = np.outer((np.arange(steps) + 0.5) / steps, np.ones(size))
            gradients = self._evidence(tokens, path, answer)[1].mean(axis=0)
            error = abs(gradients.sum() - change)
            if error <= _TOLERANCE * max(abs(change), 0.1) or steps >= _MOST_STEPS:
                return gradients
            steps *= 4

    def _evidence(self, tokens: Tokens, scales: np.ndarray, answer: int) -> list[np.ndarray]:
        """The evidence under each row of `scales`, and its gradient."""
        batches = np.split(
            scales.astype(np.float32), range(_ROWS_A_CALL, len(scales), _ROWS_A_CALL)
        )
        parts = [self._run(tokens.values, tokens.spans, batch, answer) for batch in batches]
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    def _trace(
        self, values: tf.RaggedTensor, spans: tf.Tensor, scales: tf.Tensor, answer: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        count, texts = tf.shape(scales, tf.int64)[0], tf.range(self._model.texts, dtype=tf.int64)
        owners, splits = tf.repeat(texts, count), values.row_splits
        starts = tf.tile(tf.range(count), [self._model.texts]) * splits[-1]
        places = tf.ragged.range(
            starts + tf.gather(splits, owners), starts + tf.gather(splits, owners + 1)
        )
        with tf.GradientTape() as tape:
            tape.watch(scales)
            own = places.with_flat_values(tf.gather(tf.reshape(scales, [-1]), places.flat_values))
            outputs = self._model(Tokens(values, spans).at(owners)._replace(scales=own))
            evidence = self._objective.evidence(outputs, answer)
        return evidence, tape.gradient(evidence, scales) if self._has_gradients else scales
