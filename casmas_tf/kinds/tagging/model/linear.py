"""A tagger's linear CRF."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.kinds.tagging import space
from casmas_tf.kinds.tagging.model.scorer import TagScorer
from casmas_tf.models.member import Context, History
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.word_forms import Words, hashed, positions
from casmas_tf.search.racing import fit_by_adam
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

_FEATURE_DROPOUT, _COUNTED_SENTENCES = 0.3, 50_000
_FEATURE_KINDS = 64  # The lowest part of a feature's key says what kind of feature it is.


class LinearChain(TagScorer):
    """A CRF on the usual features: a word and its neighbours, their shapes and their affixes."""

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self._allocate()

    def _allocate(self) -> None:
        tags, features = len(self.description["tags"]), int(self.choices.get("features", 1))
        width = space.linear_width(tags)
        self.variables = {
            "keys": tf.Variable(tf.range(features, dtype=tf.int64), trainable=False),
            "feature_vectors": tf.Variable(tf.zeros([features, width])),
            "projection": tf.Variable(tf.eye(tags))
            if width == tags
            else uniform_variable("projection", [width, tags], math.sqrt(6 / width), 0),
            "bias": tf.Variable(tf.zeros([tags])),
            "transitions": tf.Variable(tf.zeros([tags + 1, tags + 1])),
        }

    def fit(self, task: Task) -> History:
        size, tags = task.size("train"), len(self.description["tags"])
        counted = np.arange(0, size, max(size // _COUNTED_SENTENCES, 1))
        inputs = map(
            task.examples["train"].inputs, np.array_split(counted, len(counted) // 2000 + 1)
        )
        batches = [Words(words.tokens, words.lengths) for words in inputs]  # Without any states.
        most = int(self.choices.get("most_features", space.linear_features(tags)))
        keys = _frequent_keys(batches, most, rare_words=self.description["rare_words"])
        self.choose(features=len(keys))
        self._allocate()
        self.variables["keys"].assign(keys)
        return fit_by_adam(task)

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        tags = len(task.description["tags"])
        return task.description["mean_tokens"] * (80e-6 + 0.5e-6 * tags + 4 * (0.2e-9 * tags**2))

    @classmethod
    def within(cls, task: Task, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        most = space.linear_features(len(task.description["tags"]), max_weights)
        return with_choices(spec, most_features=most) if most >= space.FEWEST_FEATURES else None

    def scores(self, words: Words, seed: tf.Tensor | None) -> Deferred:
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
        return lambda: scores


def _frequent_keys(batches: Sequence[Words], most: int, *, rare_words: bool) -> np.ndarray:
    """Returns the keys of the most frequent features of these sentences, sorted.

    Args:
        rare_words: Whether to keep a feature of one sentence, whose key can confirm a guess.
    """
    every = np.concatenate([feature_keys(words).numpy() for words in batches])
    lengths = np.concatenate([words.lengths.numpy() for words in batches])
    owners = np.repeat(np.arange(len(lengths)), lengths * every.shape[1])
    keys, firsts, places, counts = np.unique(
        every.ravel(), return_index=True, return_inverse=True, return_counts=True
    )
    if not rare_words:
        is_shared = np.bincount(places, owners != owners[firsts][places]) > 0
        keys, counts = keys[is_shared], counts[is_shared]
    frequent = np.sort(keys[np.argsort(-counts, kind="stable")[:most]])
    return frequent if frequent.size else np.array([-1])  # No feature has this key.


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
