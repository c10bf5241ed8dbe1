"""The language model: a stack of layers between tied input and output vectors.

Its regularizers are those of AWD-LSTM (Merity et al. 2018), with rates that follow `--dropout`.
"""

import copy
import math
from typing import Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.products import multiply
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.kinds.language.description import LanguageDescription
from casmas_tf.kinds.language.stack import Stack, layer_names
from casmas_tf.spaces.model_spec import Choices

# Each is multiplied by the dropout rate. AWD-LSTM's own penalties, 2 and 1, suit a training of
# hundreds of epochs. In a short one they cost up to 4% of the perplexity.
_WORD_DROPOUT, _SIZE_PENALTY, _CHANGE_PENALTY = 0.25, 0.5, 0.25
_EXACT_TOKENS, _SAMPLED_TOKENS = 1024, 512
_ROWS_AT_ONCE = 512


class LanguageModel:
    """The token vectors, the stacks of layers that read them, and the softmax over tokens.

    Attributes:
        stacks: The stack that reads forwards, and then any that reads backwards.
    """

    def __init__(
        self, description: LanguageDescription, shared: SharedWeights, choices: Choices, seed: int
    ) -> None:
        self._rate, self._size = float(choices["dropout"]), description["vocabulary_size"]
        self.width, self.stacks = int(choices["input_size"]), []
        for prefix in ("", "backward_") if choices.get("both_directions") else ("",):
            layers = [
                shared.causal_layer(name, input_size=self.width, span=description["window"])
                for name in layer_names(f"{prefix}language", int(choices.get("language_layers", 1)))
            ]
            self.stacks.append(Stack(layers, prefix, seed))
        counts, shape = np.array(description["counts"]) + 1, [self._size, self.width]
        self.log_frequencies = tf.constant(np.log(counts / counts.sum()), tf.float32)
        self.variables = {
            "token_vectors": uniform_variable("token_vectors", shape, 0.1, seed),
            **{name: one for stack in self.stacks for name, one in stack.projections.items()},
            "token_bias": tf.Variable(self.log_frequencies),
        }

    def extract(self, architecture: tf.Tensor | None) -> Self:
        plain = copy.copy(self)
        plain.stacks = [stack.extract(architecture) for stack in self.stacks]
        return plain

    def vectors(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.variables["token_vectors"], ids)

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Maps the last layer's vectors [rows, width] to [rows, vocabulary]."""
        products = tf.matmul(outputs, self.variables["token_vectors"], transpose_b=True)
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
        """Returns the loss of predicting each id from those before it, and the last state.

        Args:
            ids: [stacks, texts, steps + 1].
            state: The stacks' states, concatenated.
        """
        seeds = tf.unstack(tf.random.split(seed, 2 + len(self.stacks)))
        kept_words = dropout(tf.ones([self._size]), _WORD_DROPOUT * self._rate, seeds.pop())
        lengths, readings = tf.fill(tf.shape(state)[:1], ids.shape[2] - 1), []
        states = tf.split(state, len(self.stacks), axis=1)
        for stack, inputs, own in zip(self.stacks, tf.unstack(ids[..., :-1]), states, strict=True):
            vectors = self.vectors(inputs) * tf.gather(kept_words, inputs)[..., None]
            readings.append(
                stack.read(vectors, lengths, own, architecture, seeds.pop(), self._rate)
            )
        outputs = tf.concat([one.outputs for one in readings], axis=0)
        changes = outputs - tf.concat([outputs[:, :1], outputs[:, :-1]], axis=1)
        penalty = tf.reduce_mean(_SIZE_PENALTY * outputs**2 + _CHANGE_PENALTY * changes**2)
        losses = [
            self.sampled_loss(one.layers[-1], targets, seeds[0])
            for one, targets in zip(readings, tf.unstack(ids[..., 1:]), strict=True)
        ]
        state = tf.concat([one.state for one in readings], axis=1)
        return tf.reduce_mean(losses) + self._rate * penalty, state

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
        flat = tf.reshape(outputs, [-1, self.width])
        logits = tf.nn.bias_add(multiply(flat, tf.transpose(self.vectors(tokens))), bias)
        return tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(places[exact:], logits)
        )
