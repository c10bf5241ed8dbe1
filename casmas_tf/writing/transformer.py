"""A Transformer that reads a source and writes a target. With the right `Block`, it is T5."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.products import multiply
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.writing.attention import Encoded
from casmas_tf.writing.marks import END
from casmas_tf.writing.next_words import NextWords, previous_words, word_losses

SPANS = ("full", "local", "strided")
_BUCKETS, _FAR = 32, 128  # T5's relative positions.
_WINDOW = 4
_ACTIVATIONS = {"relu": tf.nn.relu, "gelu": lambda values: tf.nn.gelu(values, approximate=True)}


class Block(NamedTuple):
    """The shape of each layer. It has no biases, and normalises before each of its parts.

    Attributes:
        units: The width of the feed-forward part.
        convolution: The width of a separable convolution beside the self-attention, as in the
            Evolved Transformer (So et al. 2019), or 0 for none.
        gated: Whether the feed-forward part is a gated linear unit.
        span: What a token attends to in its own sequence. "local" is the nearest tokens. Under
            "strided", half of the heads see those, and half every fourth (Child et al. 2019).
        sines: Whether sines tell each token's position, besides the distances that attention knows.
    """

    width: int
    layers: int
    heads: int
    head_size: int
    units: int
    convolution: int = 0
    gated: bool = False
    span: str = "full"
    activation: str = "relu"
    sines: bool = True
    dropout: float = 0.0

    def kernels(self, *, is_decoder: bool) -> dict[str, list[int]]:
        inner, width = self.heads * self.head_size, self.width
        shapes = {"hidden": [width, (1 + self.gated) * self.units], "output": [self.units, width]}
        for part in ("own", "source")[: 1 + is_decoder]:
            shapes |= {f"{part}_query": [width, inner], f"{part}_key_value": [width, 2 * inner]}
            shapes |= {f"{part}_output": [inner, width]}
        if self.convolution:
            shapes |= {"filter": [self.convolution, width], "filter_output": [width, width]}
        return shapes


class Stack:
    """The layers of an encoder or of a decoder, on padded rows."""

    def __init__(self, name: str, block: Block, seed: int, *, is_decoder: bool) -> None:
        self._name, self.block, self._is_decoder = name, block, is_decoder
        own = {"distances": tf.Variable(tf.zeros([_BUCKETS, block.heads]))}
        own["last_scale"] = tf.Variable(tf.ones([block.width]))
        for layer in range(block.layers):
            for part in ("own", "hidden", "source")[: 2 + is_decoder]:
                own[f"{layer}/{part}_scale"] = tf.Variable(tf.ones([block.width]))
            for part, shape in block.kernels(is_decoder=is_decoder).items():
                path, limit = f"{layer}/{part}", 1 / math.sqrt(shape[0])
                own[path] = uniform_variable(f"{name}/{path}", shape, limit, seed)
        self.variables = {f"{name}/{path}": variable for path, variable in own.items()}

    def sources(self, encoded: Encoded) -> list[Encoded]:
        """Returns the keys and values by which each layer of a decoder reads the source."""
        sources = []
        for layer in range(self.block.layers):
            both = self._dense(f"{layer}/source_key_value", encoded.values)
            keys, values = map(self._heads, tf.split(both, 2, axis=2))
            sources.append(Encoded(keys, values, encoded.real))
        return sources

    def __call__(
        self,
        values: tf.Tensor,
        real: tf.Tensor | None = None,
        sources: list[Encoded] | None = None,
        past: list[tf.Tensor] | None = None,
        seed: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor | None, list[tf.Tensor]]:
        """Returns the outputs, the last layer's attention to the source, and the next `past`.

        Args:
            values: [rows, steps, width].
            real: In an encoder, which steps are no padding.
            sources: In a decoder, those of `sources`. Each has equally many adjacent rows.
            past: What each layer has kept of the steps before these.
        """
        block, draws, kept, attention = self.block, iter(range(1000)), [], None
        start = 0 if past is None else tf.shape(past[0])[1]
        positions = tf.range(start + tf.shape(values)[1])
        bias = self._bias(positions[None] - positions[start:, None], real)

        def dropped(part: tf.Tensor) -> tf.Tensor:
            own = None if seed is None else tf.random.fold_in(seed, next(draws))
            return dropout(part, block.dropout, own)

        values = dropped(values + _sines(positions[start:], block.width) if block.sines else values)
        for layer in range(block.layers):
            normal = self._normal(f"{layer}/own_scale", values)
            seen = self._dense(f"{layer}/own_key_value", normal)
            if block.convolution:
                masked = normal if real is None else tf.where(real[..., None], normal, 0.0)
                seen = tf.concat([seen, masked], axis=2)
            kept.append(seen := seen if past is None else tf.concat([past[layer], seen], axis=1))
            *both, history = tf.split(seen, [block.heads * block.head_size] * 2 + [-1], axis=2)
            keys, contents = map(self._heads, both)
            added, _ = self._attend(f"{layer}/own", normal, keys, contents, bias)
            if block.convolution:
                filtered = self._convolved(layer, history)[:, start:]
                added += self._dense(f"{layer}/filter_output", tf.nn.relu(filtered))
            values += dropped(added)
            if sources:
                added, attention = self._read(layer, values, sources[layer])
                values += dropped(added)
            hidden = self._dense(f"{layer}/hidden", self._normal(f"{layer}/hidden_scale", values))
            hidden, *gate = tf.split(hidden, 1 + block.gated, axis=2)
            hidden = _ACTIVATIONS[block.activation](hidden)
            values += dropped(self._dense(f"{layer}/output", hidden * gate[0] if gate else hidden))
        return dropped(self._normal("last_scale", values)), attention, kept

    def no_past(self, rows: tf.Tensor) -> list[tf.Tensor]:
        block = self.block
        width = 2 * block.heads * block.head_size + block.width * bool(block.convolution)
        return [tf.zeros([rows, 0, width])] * block.layers

    def _read(self, layer: int, values: tf.Tensor, source: Encoded) -> tuple[tf.Tensor, tf.Tensor]:
        """All rows of one source attend as if they were the steps of one row."""
        count, steps = tf.unstack(tf.shape(source.real))
        normal = self._normal(f"{layer}/source_scale", values)
        normal = tf.reshape(normal, [count, -1, self.block.width])
        bias = tf.where(source.real[:, None, None], 0.0, -1e9)
        added, weights = self._attend(f"{layer}/source", normal, source.keys, source.values, bias)
        weights = tf.reshape(tf.reduce_mean(weights, axis=1), [-1, steps])
        return tf.reshape(added, tf.shape(values)), weights

    def _attend(
        self, part: str, normal: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        queries = self._heads(self._dense(f"{part}_query", normal))
        scores = tf.matmul(queries, keys, transpose_b=True) / math.sqrt(self.block.head_size)
        weights = tf.nn.softmax(scores + bias)
        return self._dense(f"{part}_output", tf.transpose(weights @ values, [0, 2, 1, 3])), weights

    def _bias(self, distances: tf.Tensor, real: tf.Tensor | None) -> tf.Tensor:
        """Maps how far each key lies after each query to [rows or 1, heads, queries, keys]."""
        buckets = tf.gather(
            _buckets(self._is_decoder), tf.clip_by_value(distances, -_FAR, _FAR) + _FAR
        )
        bias = tf.transpose(tf.gather(self._weight("distances") + 0, buckets), [2, 0, 1])
        is_seen = distances <= 0 if real is None else real[:, None, None]
        if (span := self.block.span) != "full":
            strides = (np.arange(self.block.heads) % 2 > 0)[:, None, None] & (span == "strided")
            is_seen &= tf.where(strides, distances % _WINDOW == 0, tf.abs(distances) <= _WINDOW)
        return tf.where(is_seen, bias, -1e9)

    def _convolved(self, layer: int, values: tf.Tensor) -> tf.Tensor:
        width, steps = self.block.convolution, tf.shape(values)[1]
        after = 0 if self._is_decoder else width // 2
        padded = tf.pad(values, [[0, 0], [width - 1 - after, after], [0, 0]])
        taps = enumerate(tf.unstack(self._weight(f"{layer}/filter")))
        return tf.add_n([padded[:, shift : shift + steps] * tap for shift, tap in taps])

    def _heads(self, values: tf.Tensor) -> tf.Tensor:
        shape = [*tf.unstack(tf.shape(values))[:2], self.block.heads, self.block.head_size]
        return tf.transpose(tf.reshape(values, shape), [0, 2, 1, 3])

    def _dense(self, path: str, values: tf.Tensor) -> tf.Tensor:
        kernel, (rows, steps, *_) = self._weight(path), tf.unstack(tf.shape(values))
        products = multiply(tf.reshape(values, [-1, kernel.shape[0]]), kernel)
        return tf.reshape(products, [rows, steps, kernel.shape[1]])

    def _normal(self, path: str, values: tf.Tensor) -> tf.Tensor:
        squares = tf.reduce_mean(tf.square(values), axis=2, keepdims=True)
        return values * tf.math.rsqrt(squares + 1e-6) * self._weight(path)

    def _weight(self, path: str) -> tf.Variable:
        return self.variables[f"{self._name}/{path}"]


class Transformer:
    """An encoder and a decoder on one table of word vectors. Its methods are a `Writer`'s.

    Args:
        read, written: How many words it reads, and how many of the first of those it writes.
        is_tied: Whether the word vectors are also the output layer's kernel.
        start: The word that the decoder reads first.
    """

    def __init__(
        self,
        block: Block,
        read: int,
        written: int,
        seed: int,
        smoothing: float = 0.0,
        *,
        is_tied: bool = True,
        start: int = END,
    ) -> None:
        self._encoder = Stack("encoder", block, seed, is_decoder=False)
        self._decoder = Stack("decoder", block, seed, is_decoder=True)
        self._written, self._smoothing, self._start = written, smoothing, start
        self.variables = {**self._encoder.variables, **self._decoder.variables}
        tables = {"word_vectors": read, **({} if is_tied else {"word_kernel": written})}
        for name, count in tables.items():
            self.variables[name] = uniform_variable(name, [count, block.width], 1.0, seed)

    def encoded(self, ids: tf.Tensor, real: tf.Tensor, seed: tf.Tensor | None = None) -> Encoded:
        vectors = tf.gather(self.variables["word_vectors"], ids)
        outputs, *_ = self._encoder(vectors, real, seed=seed)
        return Encoded(outputs, outputs, real)

    def next_words(self, encoded: Encoded, each: int = 1) -> NextWords:
        sources, kernel = self._decoder.sources(encoded), self._output_kernel()

        def step(words: tf.Tensor, past: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, Any]:
            vectors = self._previous_vectors(words[:, None])
            outputs, attention, past = self._decoder(vectors, sources=sources, past=past)
            return self._logits(outputs[:, 0], kernel), attention, past

        rows = each * tf.shape(encoded.real)[0]
        return NextWords(step, self._decoder.no_past(rows), self._written)

    def losses(
        self, encoded: Encoded, words: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        words = words[:, : tf.reduce_max(lengths)]
        vectors = self._previous_vectors(previous_words(words))
        outputs, *_ = self._decoder(vectors, sources=self._decoder.sources(encoded), seed=seed)
        places = tf.where(tf.sequence_mask(lengths))
        logits = self._logits(tf.gather_nd(outputs, places), self._output_kernel())
        return word_losses(logits, words, places, 0.0 if seed is None else self._smoothing)

    def _previous_vectors(self, words: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.variables["word_vectors"], tf.where(words == END, self._start, words))

    def _output_kernel(self) -> tf.Tensor:
        return self.variables.get("word_kernel", self.variables["word_vectors"])[: self._written]

    def _logits(self, outputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.matmul(outputs / math.sqrt(kernel.shape[1]), kernel, transpose_b=True)


def _sines(positions: tf.Tensor, width: int) -> tf.Tensor:
    rates = (1000.0 ** -(np.arange(width) // 2 * 2 / width)).astype(np.float32)
    phases = (np.arange(width) % 2 * np.pi / 2).astype(np.float32)
    return tf.sin(tf.cast(positions, tf.float32)[:, None] * rates + phases)


def _buckets(is_causal: bool) -> np.ndarray:
    """Returns the bucket of each distance from -`_FAR` to `_FAR`. Far ones share theirs."""
    distances = np.arange(-_FAR, _FAR + 1)
    count = _BUCKETS if is_causal else _BUCKETS // 2
    sizes, exact = np.maximum(-distances, 0) if is_causal else np.abs(distances), count // 2
    far = exact + exact * np.log2(np.maximum(sizes, exact) / exact) / np.log2(_FAR / exact)
    buckets = np.where(sizes < exact, sizes, np.minimum(far.astype(int), count - 1))
    return (buckets + (0 if is_causal else count * (distances > 0))).astype(np.int32)
