"""The language model: one recurrent layer between tied input and output vectors.

Its regularizers are those of AWD-LSTM (Merity et al. 2018), with rates that follow `--dropout`.
"""

import copy
import math
from typing import Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.decoders import Decoder
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.products import multiply
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.kinds.language.description import LanguageDescription

_WORD_SHARE, _RECURRENT_SHARE = 0.25, 0.5  # Of the dropout rate.
_SIZE_PENALTY, _CHANGE_PENALTY = 2.0, 1.0
_EXACT_TOKENS, _SAMPLED_TOKENS = 1024, 512
_ROWS_AT_ONCE = 512


class LanguageModel:
    """Token ids are [texts, steps] throughout."""

    def __init__(
        self, description: LanguageDescription, decoder: Decoder, rate: float, seed: int
    ) -> None:
        self.decoder, self._rate, self._size = decoder, rate, description["vocabulary_size"]
        width, units = decoder.input_size, decoder.cell.output_size
        counts = np.array(description["counts"]) + 1
        self.log_frequencies = tf.constant(np.log(counts / counts.sum()), tf.float32)
        self.variables = {
            "token_vectors": uniform_variable("token_vectors", [self._size, width], 0.1, seed),
            "projection": uniform_variable(
                "projection", [units, width], math.sqrt(3 / units), seed
            ),
            "token_bias": tf.Variable(self.log_frequencies),
        }

    def extract(self, architecture: tf.Tensor | None) -> Self:
        plain = copy.copy(self)
        plain.decoder = self.decoder.extract(architecture)
        return plain

    def vectors(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.variables["token_vectors"], ids)

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Maps the cell's outputs [rows, units] to [rows, vocabulary]."""
        projected = outputs @ self.variables["projection"]
        products = tf.matmul(projected, self.variables["token_vectors"], transpose_b=True)
        return products + self.variables["token_bias"]

    def log_probabilities(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """Returns that of each row's target. Few rows have their logits in memory at a time."""

        def part(start: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            end = start + _ROWS_AT_ONCE
            logits = self.logits(outputs[start:end])
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets[start:end], logits)
            return end, tf.concat([found, -losses], axis=0)

        return tf.while_loop(
            lambda start, _: start < tf.size(targets),
            part,
            (0, tf.zeros([0])),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
            parallel_iterations=1,
        )[1]

    def loss(
        self, ids: tf.Tensor, state: tf.Tensor, architecture: tf.Tensor | None, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the loss of predicting each id from those before it, and the last state."""
        seeds, inputs = tf.unstack(tf.random.split(seed, 5)), ids[:, :-1]
        kept_words = dropout(tf.ones([self._size]), _WORD_SHARE * self._rate, seeds[0])
        vectors = self.vectors(inputs) * tf.gather(kept_words, inputs)[..., None]
        outputs, states = self.decoder.unroll(
            self._dropped(vectors, seeds[1]),
            state,
            architecture,
            seeds[2],
            _RECURRENT_SHARE * self._rate,
        )
        dropped = self._dropped(outputs, seeds[3])
        changes = outputs - tf.concat([outputs[:, :1], outputs[:, :-1]], axis=1)
        penalty = _SIZE_PENALTY * tf.reduce_mean(dropped**2)
        penalty += _CHANGE_PENALTY * tf.reduce_mean(changes**2)
        return self.sampled_loss(dropped, ids[:, 1:], seeds[4]) + penalty, states[:, -1]

    def sampled_loss(self, outputs: tf.Tensor, targets: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Estimates the mean cross-entropy without computing every token's logit.

        The most frequent tokens and the batch's own targets count exactly. A random sample of the
        others stands for them all.
        """
        targets, exact = tf.reshape(targets, [-1]), min(_EXACT_TOKENS, self._size)
        with tf.device("CPU:0"):
            counted, places = tf.unique(tf.concat([tf.range(exact), targets], axis=0))
            is_other = tf.math.bincount(counted, minlength=self._size) == 0
            share = min(_SAMPLED_TOKENS / max(self._size - exact, 1), 1.0)
            is_drawn = is_other & (tf.random.stateless_uniform([self._size], seed) < share)
            tokens = tf.concat([counted, tf.cast(tf.where(is_drawn)[:, 0], tf.int32)], axis=0)
        bias = tf.gather(self.variables["token_bias"], tokens)
        bias -= tf.where(tf.range(tf.size(tokens)) < tf.size(counted), 0.0, math.log(share))
        projected = multiply(
            tf.reshape(outputs, [-1, outputs.shape[2]]), self.variables["projection"]
        )
        logits = tf.nn.bias_add(multiply(projected, tf.transpose(self.vectors(tokens))), bias)
        return tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(places[exact:], logits)
        )

    def _dropped(self, values: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Each text keeps its mask for all steps."""
        return values * dropout(tf.ones_like(values[:, :1]), self._rate, seed)
