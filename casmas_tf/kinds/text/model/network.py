"""The paper's network for texts: token vectors, an encoder, max-pooling and a linear head."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import tensorflow as tf

from casmas_tf.cells.axes import Role
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred, Encoder, padded, spelled_out
from casmas_tf.cells.inputs import Inputs, LearnedVectors, MixedLayers
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.kinds.text.description import output_names
from casmas_tf.kinds.text.model.abilities import EncodesTexts
from casmas_tf.kinds.text.model.columns import HEAD_SCALE
from casmas_tf.models.member import Context, Network
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import MemberSpec


class LoneNetwork(Network, EncodesTexts):
    """A linear head on what a subclass makes of the texts, and on any further columns.

    Attributes:
        texts: How many an example has.
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.texts, self._dropout = self.description["texts"], float(self.choices["dropout"])
        self._reader, self._columns = context.preprocessor.reader, context.preprocessor.columns

    def _add_head(self, features: int) -> None:
        outputs, columns = output_names(self.description), self._columns.names
        self.add("head_kernel", [features, len(outputs)], 1 / math.sqrt(features))
        self.add("head_bias", [len(outputs)], 0.0)
        self.axes |= {"head_kernel": (Role.READS, outputs), "head_bias": (outputs,)}
        if columns:
            self.add("column_kernel", [len(columns), len(outputs)], 0.0)
            self.axes["column_kernel"] = (columns, outputs)

    def _head(
        self, features: Sequence[tf.Tensor], columns: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """Returns [examples, outputs]. A choice has `features` for each alternative."""
        kernel, bias = self.variables["head_kernel"], self.variables["head_bias"]
        products = [dropout(vectors, self._dropout, seed) @ kernel for vectors in features]
        outputs = tf.concat(products, axis=1) + bias
        if columns is None:
            return outputs
        return outputs + HEAD_SCALE * (columns @ self.variables["column_kernel"])


class PoolingNetwork(LoneNetwork):
    """Pools two texts to u and v, and reads [u; v; |u - v|; u * v]. Of a single text it reads u.

    In a choice, each alternative is paired with the first text, and gets one output.

    Attributes:
        encoders: One for all texts, or one for the first and one for the others.
        marked: Whether only the marked tokens are pooled.
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        assert self.shared
        self.marked = self._reader.marked
        self.inputs, self.encoders = self._layers(self.shared)
        self.encoder = self.encoders[0]
        self.variables, self.axes = dict(self.inputs.variables), dict(self.inputs.axes)
        self._add_head((4 if self.texts > 1 else 1) * self.encoder.output_size)

    def _layers(self, shared: SharedWeights) -> tuple[Inputs, list[Encoder]]:
        width = int(self.choices["input_size"])
        is_separate = self.choices["separate_encoders"] and self.texts > 1
        names = ["encoder", "second_encoder"] if is_separate else ["encoder"]
        encoders = [shared.encoder(name, input_size=width) for name in names]
        if frozen := self.description.get("encoder"):
            return MixedLayers(frozen["layers"], frozen["width"], width, self.seed), encoders
        return LearnedVectors(self._reader.vocabulary.words, width, self.seed), encoders

    def bind(self, tokens: Tokens, seed: tf.Tensor | None = None) -> Deferred:
        seeds = [None] * 3 if seed is None else tf.unstack(tf.random.split(seed, 3))
        size = tokens.values.nrows() // self.texts
        sides = [tokens] if len(self.encoders) == 1 else [tokens.rows(0, size), tokens.rows(size)]
        poolings = [
            self._bind_pooling(side, encoder, size, side_seed)
            for side, encoder, side_seed in zip(sides, self.encoders, seeds, strict=False)
        ]
        return lambda: self.head(
            tf.concat([pool() for pool in poolings], axis=0), tokens.columns, seeds[2]
        )

    def head(
        self, pooled: tf.Tensor, columns: tf.Tensor | None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Maps the vectors of all texts, and any columns' features, to [examples, outputs]."""
        u, *vs = tf.split(pooled, self.texts)
        features = [tf.concat([u, v, tf.abs(u - v), u * v], axis=1) for v in vs] or [u]
        return self._head(features, columns, seed)

    def text_vectors(self, tokens: Tokens) -> tf.Tensor:
        return self._bind_pooling(tokens, self.encoder, 1, None)()

    def _bind_pooling(
        self, tokens: Tokens, encoder: Encoder, examples: tf.Tensor | int, seed: tf.Tensor | None
    ) -> Deferred:
        """Pools each text to one vector. An empty text gets zeros."""
        values = tokens.values
        with tf.device("CPU:0"):
            lengths, owners = tf.cast(values.row_lengths(), tf.int32), values.value_rowids()
        vectors = self.inputs(values, examples, self._dropout, seed)
        if tokens.scales is not None:
            vectors = spelled_out(vectors) * tokens.scales.flat_values[:, None]
        encode = encoder.bind(vectors, lengths, seed)
        if self.marked:
            places = tf.ragged.range(values.row_lengths()).flat_values
            starts, ends = tf.unstack(tf.gather(tokens.spans, owners), 2, axis=1)
            owners = tf.where((starts <= places) & (places < ends), owners, -1)
            lengths = tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, values.nrows())

        def pool() -> tf.Tensor:
            pooled = tf.math.unsorted_segment_max(encode(), owners, values.nrows())
            return tf.where(lengths[:, None] > 0, pooled, 0.0)

        return pool

    def extract(self) -> Self:
        plain = copy.copy(self)
        plain.encoders = [encoder.for_requests() for encoder in self.encoders]
        plain.encoder = plain.encoders[0]
        return plain

    @property
    def weights(self) -> list[tf.Variable]:
        cells = [variable for encoder in self.encoders for variable in encoder.variables.values()]
        return [*cells, *self.variables.values()]

    def front_end(self) -> Servable:
        @signature(text=tf.TensorSpec([None], tf.string))
        def embed(text: tf.Tensor) -> dict[str, tf.Tensor]:
            tokens = self._reader(text).values
            lengths = tf.cast(tokens.row_lengths(), tf.int32)
            vectors = spelled_out(self.inputs(tokens, 1, 0.0, None))
            return {"inputs": padded(vectors, lengths), "lengths": lengths}

        weights = list(self.inputs.variables.values())
        return Servable({"embed": embed}, weights, self._reader.resources)
