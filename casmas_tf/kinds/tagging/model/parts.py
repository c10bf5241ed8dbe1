"""The two kinds of member in a tagger: a recurrent network, and a linear CRF."""

import abc
import copy
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Encoder, OfCell
from casmas_tf.cells.products import multiply
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.kinds.tagging.model import crf
from casmas_tf.kinds.tagging.model.words import Words, hashed, positions
from casmas_tf.kinds.tagging.space import linear_width
from casmas_tf.spaces.model_spec import Choices

_VECTOR_LIMIT, _SHAPE_ROWS = 0.15, 256
_CHARACTER_ROWS, _CHARACTER_WIDTH, _READ_CHARACTERS = 512, 24, 20
_FEATURE_DROPOUT = 0.3
_FEATURE_KINDS = 64  # The lowest part of a feature's key says what kind of feature it is.


class Part(abc.ABC):
    """Gives each token a score for each tag. With a variable "transitions", it is a CRF."""

    variables: dict[str, tf.Variable]

    @abc.abstractmethod
    def bind(self, words: Words, seed: tf.Tensor | None = None) -> OfCell:
        """Returns the scores [tokens, tags] as a function of the cell. A seed turns on dropout."""

    def extract(self, architecture: tf.Tensor | None) -> Self:
        """Returns the part with standard ops, for an export."""
        return self

    @property
    def weights(self) -> list[tf.Variable]:
        return list(self.variables.values())

    def log_probabilities(self, scores: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        if "transitions" in self.variables:
            return crf.log_marginals(scores, lengths, self.variables["transitions"])
        return tf.nn.log_softmax(scores)

    def loss(self, scores: tf.Tensor, lengths: tf.Tensor, tags: tf.Tensor) -> tf.Tensor:
        """Returns the negative log likelihood for each token."""
        if "transitions" not in self.variables:
            return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(tags, scores))
        total = crf.total_loss(scores, lengths, self.variables["transitions"], tags)
        return total / tf.cast(tf.size(tags), tf.float32)


class Network(Part):
    """Word vectors, a bidirectional encoder and a linear head. `space.py` explains the choices.

    Args:
        vocabulary: Maps a plain word to its place in the description's words, counting from 1.
        architecture: The network's own cell. Without one, each call supplies a cell.
    """

    def __init__(
        self,
        description: TaggingDescription,
        choices: Choices,
        vocabulary: tf.lookup.StaticHashTable,
        encoder: Encoder,
        architecture: tf.Tensor | None,
        seed: int,
    ) -> None:
        self.encoder, self._architecture = encoder, architecture
        self._choices, self._vocabulary = choices, vocabulary
        width, tags, words = encoder.input_size, len(description["tags"]), description["words"]
        most, characters = int(choices.get("vectors", len(words))), str(choices["characters"])
        tables = {"word_vectors": [min(len(words), most) + 1, width]}
        if "affixes" in characters:
            tables["affix_vectors"] = [min(len(words) // 2 + 512, most), width]
        if choices["case"]:
            tables["shape_vectors"] = [_SHAPE_ROWS, width]
        kernels = {"head_kernel": [encoder.output_size, tags]}
        if "cnn" in characters:
            kernels["character_kernel"] = [3 * _CHARACTER_WIDTH, width]
        self.variables = {
            **{n: uniform_variable(n, shape, _VECTOR_LIMIT, seed) for n, shape in tables.items()},
            **{n: uniform_variable(n, s, math.sqrt(3 / s[0]), seed) for n, s in kernels.items()},
            "head_bias": tf.Variable(tf.zeros([tags])),
        }
        if "cnn" in characters:
            name, shape = "character_vectors", [_CHARACTER_ROWS, _CHARACTER_WIDTH]
            self.variables[name] = uniform_variable(name, shape, 0.5, seed)
        if choices["crf"]:
            self.variables["transitions"] = tf.Variable(tf.zeros([tags + 1, tags + 1]))

    def bind(self, words: Words, seed: tf.Tensor | None = None) -> OfCell:
        seeds = [None] * 3 if seed is None else tf.unstack(tf.random.split(seed, 3))
        rate = float(self._choices["dropout"])
        vectors = tf.gather(self.variables["word_vectors"], self._rows(words, seeds[0]))
        if spellings := self._spellings(words):
            vectors += tf.gather_nd(tf.add_n(spellings), words.places[:, None])
        encode = self.encoder.bind(dropout(vectors, rate, seeds[1]), words.lengths, seed)

        def scores(architecture: tf.Tensor | None) -> tf.Tensor:
            states = encode(architecture if self._architecture is None else self._architecture)
            products = multiply(dropout(states, rate, seeds[2]), self.variables["head_kernel"])
            return products + self.variables["head_bias"]

        return scores

    def extract(self, architecture: tf.Tensor | None) -> Self:
        plain = copy.copy(self)
        own = architecture if self._architecture is None else self._architecture
        plain.encoder = self.encoder.extract(own)
        return plain

    @property
    def weights(self) -> list[tf.Variable]:
        return [*self.encoder.variables.values(), *self.variables.values()]

    def _rows(self, words: Words, seed: tf.Tensor | None) -> tf.Tensor:
        """Row 0 is for unknown words. It learns from rare words, and through word dropout."""
        rows = tf.gather(self._vocabulary.lookup(words.plain), words.places)
        is_known = rows < self.variables["word_vectors"].shape[0]
        if seed is not None:
            rate = float(self._choices["word_dropout"])
            is_known &= tf.random.stateless_uniform(tf.shape(rows), seed) >= rate
        return tf.where(is_known, rows, 0)

    def _spellings(self, words: Words) -> list[tf.Tensor]:
        """Returns the vectors, [distinct, width], that follow from each word's characters."""

        def vectors_of(name: str, keys: tf.Tensor) -> tf.Tensor:
            return tf.gather(self.variables[name], keys % self.variables[name].shape[0])

        found = []
        if "shape_vectors" in self.variables:
            found.append(vectors_of("shape_vectors", hashed(words.shapes)))
        if "affix_vectors" in self.variables:
            found.append(tf.reduce_sum(vectors_of("affix_vectors", words.affixes()), axis=1) / 3)
        if "character_kernel" in self.variables:
            read = tf.strings.substr(words.distinct, 0, _READ_CHARACTERS, "UTF8_CHAR")
            codes = tf.strings.unicode_decode(read + " ", "UTF-8")  # A space divides the words.
            own = vectors_of("character_vectors", codes.values)
            is_inner = tf.cast(codes.values != ord(" "), tf.float32)[:, None]
            windows = tf.concat([tf.roll(own, 1, 0), own, is_inner * tf.roll(own, -1, 0)], axis=1)
            filtered = multiply(windows, self.variables["character_kernel"])
            count = tf.size(words.distinct)
            found.append(tf.math.unsorted_segment_max(filtered, codes.value_rowids(), count) / 2)
        return found


class LinearChain(Part):
    """A CRF on the usual features: a word and its neighbours, their shapes and their affixes."""

    def __init__(self, tags: int, features: int) -> None:
        width = linear_width(tags)
        self.variables = {
            "keys": tf.Variable(tf.range(features, dtype=tf.int64), trainable=False),
            "feature_vectors": tf.Variable(tf.zeros([features, width])),
            "projection": tf.Variable(tf.eye(tags))
            if width == tags
            else uniform_variable("projection", [width, tags], math.sqrt(6 / width), 0),
            "bias": tf.Variable(tf.zeros([tags])),
            "transitions": tf.Variable(tf.zeros([tags + 1, tags + 1])),
        }

    @classmethod
    def for_words(cls, batches: Sequence[Words], tags: int, most: int) -> Self:
        """Returns an untrained model with the most frequent features of these sentences."""
        every = np.concatenate([feature_keys(words).numpy().ravel() for words in batches])
        keys, counts = np.unique(every, return_counts=True)
        kept = np.sort(keys[np.argsort(-counts, kind="stable")[:most]])
        model = cls(tags, len(kept))
        model.variables["keys"].assign(kept)
        return model

    def bind(self, words: Words, seed: tf.Tensor | None = None) -> OfCell:
        keys, known = feature_keys(words), self.variables["keys"]
        rows = tf.minimum(tf.searchsorted(known, tf.reshape(keys, [-1])), known.shape[0] - 1)
        rows = tf.reshape(rows, tf.shape(keys))
        present = dropout(
            tf.cast(tf.gather(known, rows) == keys, tf.float32), _FEATURE_DROPOUT, seed
        )
        used = tf.where(present > 0)
        vectors = tf.gather(self.variables["feature_vectors"], tf.gather_nd(rows, used))
        vectors *= tf.gather_nd(present, used)[:, None]
        sums = tf.math.unsorted_segment_sum(vectors, used[:, 0], tf.shape(keys)[0])
        scores = sums @ self.variables["projection"] + self.variables["bias"]
        return lambda architecture: scores


def feature_keys(words: Words) -> tf.Tensor:
    """Returns the features of each token as integers, [tokens, features]."""
    before, after = positions(words.lengths)
    word, shape, affixes = (
        tf.gather(one, words.places)
        for one in (hashed(words.plain), hashed(words.shapes), words.affixes())
    )
    affixes = tf.unstack(affixes, axis=1)

    def at(keys: tf.Tensor, offset: int) -> tf.Tensor:
        return tf.where((before >= -offset) & (after >= offset), tf.roll(keys, -offset, 0), 0)

    def both(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        return (first * 1_000_003 + second) % 2**41

    features = [at(keys, offset) for keys in (word, shape) for offset in (-2, -1, 0, 1, 2)]
    features += [*affixes, at(affixes[5], -1), at(affixes[5], 1), at(word, -3), at(word, 3)]
    features += [both(at(word, -1), word), both(word, at(word, 1)), both(word, shape)]
    features += [both(at(word, -2), at(word, -1)), both(at(word, 1), at(word, 2))]
    features += [both(both(at(shape, -1), shape), at(shape, 1))]
    return tf.stack(features, axis=1) * _FEATURE_KINDS + tf.range(len(features), dtype=tf.int64)
