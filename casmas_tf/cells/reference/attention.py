"""The Transformer and Transformer-XL as layers of a language model."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.cells.causal import CausalLayer
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.products import multiply
from casmas_tf.cells.variables import uniform_variable

BLOCKS, MOST_HEADS = 2, 4


class CausalAttention(CausalLayer):
    """Two blocks of self-attention and a feed-forward network, each after a layer normalization.

    The Transformer (Vaswani et al. 2017) cuts a text into segments of `span` tokens. A token
    attends within its segment, and sines tell its position there.

    In Transformer-XL (Dai et al. 2019), a token attends to itself and the `span` tokens before it,
    whatever their segment. Its score for a token at distance d is (q + u)·k + (q + v)·(sines(d)·R).

    The state is each block's input at the last `span` tokens, and then how many of those may be
    attended to.

    Args:
        relative: Whether this is Transformer-XL.
    """

    rate_scale = 0.3

    def __init__(
        self, *, input_size: int, units: int, span: int, relative: bool, seed: int
    ) -> None:
        self.input_size, self.output_size = input_size, units
        self.state_size = BLOCKS * span * units + 1
        self._span, self._relative, self._heads = span, relative, math.gcd(units, MOST_HEADS)
        angles = np.arange(span + 1)[:, None] / 10_000 ** (np.arange(units) // 2 * 2 / units)
        sines = np.where(np.arange(units) % 2, np.cos(angles), np.sin(angles))
        self._sines = tf.constant(sines, tf.float32)

        kernels = {"input": (input_size, units)}
        vectors = {"last_scale": tf.ones([units])}
        for block in range(BLOCKS):
            shapes = {"query": (units, units), "key_value": (units, 2 * units)}
            shapes |= {"attended": (units, units), "hidden": (units, 4 * units)}
            shapes |= {"output": (4 * units, units)}
            shapes |= {"distance": (units, units)} if relative else {}
            kernels |= {f"{block}/{name}": shape for name, shape in shapes.items()}
            vectors |= {f"{block}/{name}_scale": tf.ones([units]) for name in ("first", "second")}
            vectors[f"{block}/hidden_bias"] = tf.zeros([4 * units])
            if relative:
                vectors |= {f"{block}/{name}": tf.zeros([units]) for name in ("u", "v")}
        self.variables = {name: tf.Variable(start) for name, start in vectors.items()}
        for name, shape in kernels.items():
            # Token vectors begin small, and must not drown in the sines and the blocks' outputs.
            limit = (20 if name == "input" else 1) / math.sqrt(shape[0])
            self.variables[name] = uniform_variable(name, list(shape), limit, seed)

    def unroll(
        self,
        inputs: tf.Tensor,
        lengths: tf.Tensor,
        state: tf.Tensor,
        seed: tf.Tensor | None = None,
        dropout_rate: float = 0.0,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A long text is read in pieces, so that memory does not grow with its length squared."""
        span, steps = self._span, tf.shape(inputs)[1]
        if inputs.shape[1] is not None and inputs.shape[1] <= span:
            return self._piece(inputs, lengths, state, seed, dropout_rate)

        def read(state_and_outputs: Any, start: tf.Tensor) -> Any:
            real = tf.clip_by_value(lengths - start, 0, span)
            piece = tf.ensure_shape(whole[:, start : start + span], [None, span, self.input_size])
            return self._piece(piece, real, state_and_outputs[1], seed, dropout_rate)

        whole = tf.pad(inputs, [[0, 0], [0, -steps % span], [0, 0]])
        first = tf.zeros([tf.shape(state)[0], span, self.output_size]), state
        outputs, states = tf.scan(read, tf.range(0, steps, span), first)
        outputs = tf.reshape(
            tf.transpose(outputs, [1, 0, 2, 3]), [tf.shape(state)[0], -1, self.output_size]
        )
        return outputs[:, :steps], states[-1]

    def _piece(
        self,
        inputs: tf.Tensor,
        lengths: tf.Tensor,
        state: tf.Tensor,
        seed: tf.Tensor | None,
        rate: float,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        span, units, steps = self._span, self.output_size, inputs.shape[1]
        memories = tf.unstack(tf.reshape(state[:, :-1], [-1, BLOCKS, span, units]), axis=1)
        count = tf.cast(state[:, -1], tf.int32)
        # Both are counted from the first token that may be attended to.
        keys = count[:, None, None] + tf.range(-span, steps)
        queries = count[:, None, None] + tf.range(steps)[:, None]
        is_near = queries - keys <= span if self._relative else queries // span == keys // span
        is_seen = is_near & (keys >= 0) & (keys <= queries)

        values = self._dense("input", inputs)
        if not self._relative:
            values += tf.gather(self._sines, queries[:, :, 0] % span)
        seeds = split_seed(seed, 2 * BLOCKS)
        kept = []
        for block, memory in enumerate(memories):
            context = tf.concat([memory, values], axis=1)
            kept.append(tf.gather(context, lengths[:, None] + tf.range(span), batch_dims=1))
            attended = self._attend(block, self._normal(f"{block}/first_scale", context), is_seen)
            values += dropout(attended, rate, seeds[2 * block])
            hidden = self._dense(f"{block}/hidden", self._normal(f"{block}/second_scale", values))
            hidden = tf.nn.relu(hidden + self.variables[f"{block}/hidden_bias"])
            values += dropout(self._dense(f"{block}/output", hidden), rate, seeds[2 * block + 1])
        count = tf.minimum(count + lengths, span) if self._relative else (count + lengths) % span
        flat = [tf.reshape(one, [-1, span * units]) for one in kept]
        state = tf.concat([*flat, tf.cast(count, tf.float32)[:, None]], axis=1)
        return self._normal("last_scale", values), state

    def _attend(self, block: int, context: tf.Tensor, is_seen: tf.Tensor) -> tf.Tensor:
        """`context` is the memory and then the piece. `is_seen` is [rows, steps, context]."""
        span, size = self._span, self.output_size // self._heads

        def heads(values: tf.Tensor) -> tf.Tensor:
            split = tf.reshape(values, [-1, values.shape[1], self._heads, size])
            return tf.transpose(split, [0, 2, 1, 3])

        queries = self._dense(f"{block}/query", context[:, span:])
        keys, values = map(heads, tf.split(self._dense(f"{block}/key_value", context), 2, axis=2))
        if self._relative:
            u, v = self.variables[f"{block}/u"], self.variables[f"{block}/v"]
            # Row i is for the distance span - i. Padding and reshaping moves each query's scores
            # to its own keys: those of query t begin at key t.
            distances = heads(self._dense(f"{block}/distance", self._sines[None, ::-1]))
            steps = queries.shape[1]
            scores = heads(queries + v) @ tf.linalg.matrix_transpose(distances)
            scores = tf.pad(scores, [[0, 0], [0, 0], [0, 0], [0, steps]])
            scores = tf.reshape(scores, [-1, self._heads, steps * (span + steps + 1)])
            scores = tf.reshape(scores[..., :-steps], [-1, self._heads, steps, span + steps])
            scores += tf.matmul(heads(queries + u), keys, transpose_b=True)
        else:
            scores = tf.matmul(heads(queries), keys, transpose_b=True)
        weights = tf.nn.softmax(tf.where(is_seen[:, None], scores / math.sqrt(size), -1e9))
        mixed = tf.reshape(
            tf.transpose(weights @ values, [0, 2, 1, 3]), [-1, queries.shape[1], self.output_size]
        )
        return self._dense(f"{block}/attended", mixed)

    def _dense(self, name: str, values: tf.Tensor) -> tf.Tensor:
        kernel = self.variables[name]
        product = multiply(tf.reshape(values, [-1, kernel.shape[0]]), kernel)
        return tf.reshape(product, [-1, values.shape[1], kernel.shape[1]])

    def _normal(self, name: str, values: tf.Tensor) -> tf.Tensor:
        return normalized(values) * self.variables[name]


def normalized(values: tf.Tensor) -> tf.Tensor:
    """Layer normalization, without a scale or an offset."""
    centred = values - tf.reduce_mean(values, axis=-1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred**2, axis=-1, keepdims=True) + 1e-5)
