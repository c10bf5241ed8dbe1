"""A model of texts as a function of the numbers that `client.py` makes of one example."""

from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from casmas_tf.cells.encoders import Encoder
from casmas_tf.cells.inputs import LearnedVectors
from casmas_tf.export.portable.contents import Graph
from casmas_tf.export.portable.recurrences import encoded, is_real
from casmas_tf.export.portable.sequences import sequence_inputs
from casmas_tf.kinds.text.description import texts_read
from casmas_tf.kinds.text.ensemble.network import WordNetwork, word_networks
from casmas_tf.kinds.text.ensemble.words import Lexicon, Words
from casmas_tf.kinds.text.growing.head import FEATURES, WORDS, AddedHead
from casmas_tf.kinds.text.linear.features import OVERLAP_FIGURES
from casmas_tf.kinds.text.model.network import PoolingNetwork
from casmas_tf.kinds.text.portable.pieces import APART, TOGETHER, GivenPieces
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.member import Member
from casmas_tf.preprocessing.readers import Tokens

Given = Mapping[str, tf.Tensor]
Part = Callable[[Given, Tokens], tf.Tensor]
"""Maps a client's numbers to one member's outputs. The tokens have only `columns` and `pieces`."""


class GivenWords(Words):
    """Words whose parts a client has looked up. Each slot of the padded texts counts as a token."""

    def __init__(self, given: Given, lexicon: Lexicon, columns: tf.Tensor | None) -> None:
        self._given, self._lexicon, self.texts = given, lexicon, lexicon.texts
        self.columns, self.states, self._product = columns, given.get("states"), tf.matmul
        self.lengths, self.count = given["lengths"], given["lengths"].shape[0]
        self.real = is_real(given["marks"], self.lengths)
        self.mask, self.steps = self.real[:, :, 0] > 0, tf.shape(self.real)[1]
        self.distinct = self.places = tf.range(self.count * self.steps)
        self.owners = self.places // self.steps

    def padded(self, values: tf.Tensor) -> tf.Tensor:
        return self.real * tf.reshape(values, [self.count, -1, values.shape[1]])

    def unpadded(self, padded: tf.Tensor) -> tf.Tensor:
        return tf.reshape(padded, [-1, padded.shape[2]])

    def vectors(self, source: str, table: tf.Variable) -> tf.Tensor:
        rows = table.shape[0]
        ids = self._given[part_name(source, rows)]
        ids = tf.reshape(ids, [-1, tf.shape(ids)[2]])
        kept = tf.cast((ids >= 0) & (ids < rows) if source != "ngrams" else ids >= 0, tf.float32)
        found = tf.gather(table, tf.maximum(ids, 0) % rows) * tf.expand_dims(kept, 2)
        return (
            tf.reduce_sum(found, 1) * tf.math.rsqrt(tf.maximum(tf.reduce_sum(kept, 1), 1))[:, None]
        )

    def maximum(self, values: tf.Tensor) -> tf.Tensor:
        highest = tf.reduce_max(self.padded(values) + 1e9 * (self.real - 1), axis=1)
        return highest * self.real[:, 0]

    def mean(self, values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        sums, total = (tf.reduce_sum(self.padded(one), 1) for one in (weights * values, weights))
        return sums / tf.maximum(total, 1e-9)

    @property
    def matches(self) -> tf.Tensor:
        return self.unpadded(tf.cast(self._given["matches"], tf.float32))

    @property
    def marks(self) -> tf.Tensor:
        return tf.reshape(tf.cast(self._given["marks"], tf.float32), [-1, 1])


def part_name(source: str, rows: int) -> str:
    """Returns the input that holds the ids of a word's parts, for a table of so many `rows`."""
    return f"{source}_{rows}" if source == "hashed_words" else source


def part_names(model: Ensemble) -> list[str]:
    """Returns those inputs of a model that hold the ids of parts."""
    if model.is_lone:
        return ["words"]
    networks = word_networks(model.used)
    tables = [pair for network in networks for pair in network.lookups()]
    names = {part_name(source, table.shape[0]) for source, table in tables}
    reads_table = any(network.reads_table for network in networks)
    return sorted(names | {"table_subwords"} if reads_table else names)


def text_graph(model: Ensemble, parts: Mapping[Member, Part]) -> Graph:
    """`parts` stand for the model's members."""
    features, texts = model.preprocessor.columns, texts_read(model.description)
    pairs, fields = max(texts // 2, 1), sum(spec.shape[1] for spec in features.inputs.values())

    def answer(given: Given) -> dict[str, tf.Tensor]:
        columns = features(given["columns"]) if fields else None
        backbone = model.preprocessor.backbone
        tokens = Tokens(
            None, None, columns=columns, pieces=backbone and GivenPieces(backbone, given)
        )
        outputs = model.objective.blend({one: part(given, tokens) for one, part in parts.items()})
        return {"answer": model.objective.answers(outputs)}

    integers = {
        **{name: [texts, None, None] for name in part_names(model)},
        **{"lengths": [texts], "matches": [texts, None, 2], "marks": [texts, None]},
        **{"feature_rows": [None], "feature_columns": [None]},
    }
    floats = {"feature_values": [None], "figures": [pairs, OVERLAP_FIGURES], "columns": [1, fields]}
    floats["sketch"] = [pairs, FEATURES]
    inputs = {name: tf.TensorSpec(shape, tf.int32) for name, shape in integers.items()}
    inputs |= sequence_inputs(APART, model.description["texts"]) | sequence_inputs(TOGETHER, pairs)
    return Graph(answer, inputs | {name: tf.TensorSpec(shape) for name, shape in floats.items()})


def linear_outputs(
    weights: Sequence[tf.Variable], texts: int, given: Given, tokens: Tokens
) -> tf.Tensor:
    (kernel, figure_kernel, bias), rows = weights, max(texts - 1, 1)
    owned = tf.cast(tf.equal(tf.range(rows)[:, None], given["feature_rows"]), tf.float32)
    outputs = (owned * given["feature_values"]) @ tf.gather(kernel, given["feature_columns"]) + bias
    figures = [given["figures"]] if texts > 1 else []
    if figures := figures + ([] if tokens.columns is None else [tokens.columns]):
        outputs += tf.concat(figures, axis=1) @ figure_kernel
    return tf.reshape(outputs, [1, -1])


def network_outputs(
    network: WordNetwork, plain: Encoder, given: Given, tokens: Tokens
) -> tf.Tensor:
    if network.reads_states:
        given = tokens.pieces.as_words(network.lexicon.texts, network.lexicon.max_tokens)
    words = GivenWords(given, network.lexicon, tokens.columns)
    states = encoded(plain, words.padded(network.inputs(words)), words.lengths)
    return network.head(words, network.pooled(words, words.unpadded(states)))


def added_outputs(head: AddedHead, given: Given, tokens: Tokens) -> tf.Tensor | None:
    if head.source != WORDS:
        return head(tokens)
    figures = given["figures"] if head.description["texts"] > 1 else None
    features = head.word_features(given["sketch"], figures, tokens.columns)
    return features @ head.variables["kernel"]


def member_outputs(member: Member, given: Given, tokens: Tokens) -> tf.Tensor:
    """A member that reads only the pretrained encoder converts as it is."""
    return member(tokens)


def lone_outputs(model: PoolingNetwork, given: Given, tokens: Tokens) -> tf.Tensor:
    assert isinstance(model.inputs, LearnedVectors)
    vectors = tf.gather(model.inputs.word_vectors, tf.maximum(given["words"][:, :, 0], 0))
    counted = is_real(vectors, given["lengths"])
    if model.marked:
        counted *= tf.expand_dims(tf.cast(given["marks"], tf.float32), 2)
    sides = (tf.split(values, len(model.encoders)) for values in (vectors, given["lengths"]))
    states = tf.concat(list(map(encoded, model.encoders, *sides)), axis=0)
    pooled = tf.reduce_max(states + 1e9 * (counted - 1), axis=1) * tf.reduce_max(counted, axis=1)
    # The first text of a choice has been read once for each alternative.
    return model.head(pooled[max(model.texts - 2, 0) :], tokens.columns)
