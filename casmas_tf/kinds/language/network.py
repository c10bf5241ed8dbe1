"""The language model: a stack of layers between tied input and output vectors.

Its regularizers are those of AWD-LSTM (Merity et al. 2018), with rates that follow `--dropout`.
Inputs and outputs are dropped at that rate, a layer's inner values at half of it, and whole words
at a quarter. Each epoch's mean weights stand in for averaged SGD.
"""

import copy
import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Role
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.pieces import in_pieces
from casmas_tf.cells.products import multiply
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.cells.spec import CellSpec
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.kinds.language import space
from casmas_tf.kinds.language.stack import Stack, layer_names
from casmas_tf.models.member import Context, Network
from casmas_tf.models.objective import AnyTask, Batch, Objective
from casmas_tf.models.preprocessor import Examples
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

# Each is multiplied by the dropout rate. AWD-LSTM's own penalties, 2 and 1, suit a training of
# hundreds of epochs. In a short one they cost up to 4% of the perplexity.
_WORD_DROPOUT, _SIZE_PENALTY, _CHANGE_PENALTY = 0.25, 0.5, 0.25
_EXACT_TOKENS, _SAMPLED_TOKENS = 1024, 512
_ROWS_AT_ONCE = 512
_SHRINKING, _NARROWEST = 0.85, 8


class Windows(NamedTuple):
    """The `ids`, [directions, rows, window + 1], and the stream that each row belongs to."""

    ids: tf.Tensor
    streams: tf.Tensor


class LanguageModel(Network):
    """The token vectors, the stacks of layers that read them, and the softmax over tokens.

    It learns by truncated backpropagation through time. The text is cut into as many streams as a
    batch has rows. Batch n holds window n of every stream, so a window starts from the state in
    which the batch before left its stream. That "state" is a variable, so a checkpoint holds it.

    Attributes:
        stacks: The stack that reads forwards, and then any that reads backwards.
    """

    averages_weights = True

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        description, choices, shared = self.description, self.choices, context.shared
        if not shared:
            self.choose(units=(units := space.units_of(spec)))
            shared = SharedWeights(CellSpec.parse(spec["cell"]), units=units, seed=seed)
        self._layers = shared
        self._rate, self._size = float(choices["dropout"]), description["vocabulary_size"]
        self.width, self._streams = int(choices["input_size"]), int(choices["batch_size"])
        self.stacks: list[Stack] = []
        for prefix in ("", "backward_") if choices.get("both_directions") else ("",):
            layers = [
                shared.causal_layer(name, input_size=self.width, span=description["window"])
                for name in layer_names(f"{prefix}language", int(choices.get("language_layers", 1)))
            ]
            self.stacks.append(Stack(layers, prefix, seed))
        counts, shape = np.array(description["counts"]) + 1, [self._size, self.width]
        self.log_frequencies = tf.constant(np.log(counts / counts.sum()), tf.float32)
        projections = {
            n: kernel for stack in self.stacks for n, kernel in stack.projections.items()
        }
        state_size = sum(stack.state_size for stack in self.stacks)
        self.variables = {
            "token_vectors": uniform_variable("token_vectors", shape, 0.1, seed),
            **projections,
            "token_bias": tf.Variable(self.log_frequencies),
            "state": tf.Variable(tf.zeros([self._streams, state_size]), trainable=False),
        }
        self.axes = {
            **dict.fromkeys(projections, (Role.READS, Role.FIXED)),
            "token_vectors": (description["tokens"], Role.FIXED),
            "token_bias": (description["tokens"],),
            "state": ([f"stream {number}" for number in range(self._streams)], Role.WRITES),
        }

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        """It has no encoder. A lone network's layers are stored with the shared weights."""
        return self.variables | ({} if self.shared else self._layers.variables)

    @property
    def carried_variables(self) -> dict[str, tf.Variable]:
        return {"state": self.variables["state"]}

    @classmethod
    def seconds_an_example(cls, task: AnyTask, spec: MemberSpec) -> float:
        a_token = space.seconds_a_token(
            int(spec["choices"]["input_size"]), space.layer_weights(spec)
        )
        return task.description["window"] * a_token

    @classmethod
    def within(cls, task: AnyTask, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        """The token vectors and the layers get narrower together. Given units stay."""
        width, tokens = int(spec["choices"]["input_size"]), task.description["vocabulary_size"]
        if tokens * (width + 1) + space.layer_weights(spec) <= max_weights:
            return spec
        narrower = int(_SHRINKING * width)
        smaller = with_choices(spec, input_size=narrower)
        if weights := int(spec["choices"].get("layer_weights", 0)):
            smaller = with_choices(smaller, layer_weights=int(_SHRINKING**2 * weights))
            smaller["choices"] = {k: v for k, v in smaller["choices"].items() if k != "units"}
        return cls.within(task, smaller, max_weights) if narrower >= _NARROWEST else None

    def extract(self) -> Self:
        plain = copy.copy(self)
        plain.stacks = [stack.extract() for stack in self.stacks]
        return plain

    def regrouped(self, examples: Mapping[str, Examples]) -> dict[str, Examples]:
        return {split: self._windows_of(tokens) for split, tokens in examples.items()}

    def _windows_of(self, tokens: Examples) -> Examples:
        window, count, directions = self.description["window"], self._streams, len(self.stacks)

        def windows(indices: tf.Tensor) -> Windows:
            streams = indices % count
            starts = streams * tokens.size // count + indices // count * window
            places = starts[:, None] + tf.range(window + 1, dtype=indices.dtype)
            both_ways = tf.stack([places, -places][:directions])
            return Windows(tokens.inputs(both_ways % tokens.size), streams)

        size = count * math.ceil(tokens.size / (count * window))
        return Examples(size, windows, adjacent=size)

    def bind(self, inputs: Windows, seed: tf.Tensor | None = None) -> Deferred:
        """Gives the last layer's vectors for windows that are read forwards from a fresh state."""
        stack, vectors = self.stacks[0], self.vectors(inputs.ids[0, :, :-1])
        state = tf.zeros([tf.shape(vectors)[0], stack.state_size])
        lengths = tf.fill(tf.shape(state)[:1], vectors.shape[1])
        rate = 0.0 if seed is None else self._rate
        return lambda: stack.read(vectors, lengths, state, seed, rate).layers[-1]

    def reward_fn(self, batch: Batch, objective: Objective) -> Deferred:
        """All cells get the same sample of tokens."""
        ids, outputs = batch.inputs.ids, self.bind(batch.inputs)
        seed, scale = tf.stack([tf.reduce_sum(ids), 0]), objective.metric.scale
        return lambda: tf.exp(self.sampled_loss(outputs(), ids[0, :, 1:], seed)) / scale

    def vectors(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.variables["token_vectors"], ids)

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Maps the last layer's vectors [rows, width] to [rows, vocabulary]."""
        products = tf.matmul(outputs, self.variables["token_vectors"], transpose_b=True)
        return products + self.variables["token_bias"]

    def log_probabilities(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """Returns that of each row's target. Few rows have their logits in memory at a time."""

        def of_rows(some: slice) -> tf.Tensor:
            logits = self.logits(outputs[some])
            return -tf.nn.sparse_softmax_cross_entropy_with_logits(targets[some], logits)

        return in_pieces(of_rows, tf.size(targets), _ROWS_AT_ONCE, tf.zeros([0]))

    def loss(self, batch: Batch, objective: Objective, seed: tf.Tensor) -> tf.Tensor:
        """Returns the loss of predicting each id from those before it, and carries the state on."""
        (ids, streams), carried = batch.inputs, self.variables["state"]
        seeds = split_seed(seed, 2 + len(self.stacks))
        kept_words = dropout(tf.ones([self._size]), _WORD_DROPOUT * self._rate, seeds.pop())
        lengths, readings = tf.fill(tf.shape(streams), ids.shape[2] - 1), []
        states = tf.split(tf.gather(carried, streams), len(self.stacks), axis=1)
        for stack, inputs, state in zip(
            self.stacks, tf.unstack(ids[..., :-1]), states, strict=True
        ):
            vectors = self.vectors(inputs) * tf.gather(kept_words, inputs)[..., None]
            readings.append(stack.read(vectors, lengths, state, seeds.pop(), self._rate))
        outputs = tf.concat([reading.outputs for reading in readings], axis=0)
        changes = outputs - tf.concat([outputs[:, :1], outputs[:, :-1]], axis=1)
        penalty = tf.reduce_mean(_SIZE_PENALTY * outputs**2 + _CHANGE_PENALTY * changes**2)
        losses = [
            self.sampled_loss(reading.layers[-1], targets, seeds[0])
            for reading, targets in zip(readings, tf.unstack(ids[..., 1:]), strict=True)
        ]
        state = tf.concat([reading.state for reading in readings], axis=1)
        # A step that diverges is skipped, and must not spoil the next.
        state = tf.stop_gradient(tf.where(tf.math.is_finite(state), state, 0.0))
        carried.scatter_update(tf.IndexedSlices(state, streams))
        return tf.reduce_mean(losses) + self._rate * penalty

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
