"""The memory network that `--cell=memory_network` trains."""

import itertools
from typing import Self

import tensorflow as tf

from casmas_tf.cells.encoders import Deferred
from casmas_tf.kinds.reading.stories.reference import ReferenceNetwork
from casmas_tf.kinds.reading.stories.sentences import Sentences
from casmas_tf.models.member import Context
from casmas_tf.preprocessing.word_forms import positions
from casmas_tf.spaces.model_spec import MemberSpec


class MemoryNetwork(ReferenceNetwork):
    """An end-to-end memory network (Sukhbaatar et al. 2015), with adjacent weight tying.

        m_k = sum over words(position encoding * A_k[word]) + T_k[age]
        u = u + softmax(u·m_k) m_(k+1)

    It has no linear start and no random empty memories. Its answers are not always words of the
    stories, so its output layer is not tied.
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        description, choices = self.description, self._choices
        self._layers, self._size = int(choices["hops"]) + 1, int(choices["units"])
        self.add("word_vectors", [len(description["words"]) + 1, self._layers * self._size], 0.17)
        self.add("age_vectors", [description["window"], self._layers * self._size], 0.17)
        self.add_dense("head", self._size, len(description["answers"]))

    def bind(self, read: Sentences, seed: tf.Tensor | None = None) -> Deferred:
        before, after = (tf.cast(own, tf.float32)[:, None] for own in positions(read.words.lengths))
        place, unit = (before + 1) / (before + after + 1), (tf.range(self._size) + 1) / self._size
        encoding = tf.tile(
            1 - place - tf.cast(unit, tf.float32) * (1 - 2 * place), [1, self._layers]
        )
        sentences = read.of_sentences(2 * encoding * self.rows("word_vectors", read.rows))
        memories = tf.gather(sentences, read.told) + self.rows("age_vectors", read.ages)
        memories = tf.split(memories, self._layers, axis=1)
        query = tf.gather(sentences, read.asked)[:, : self._size]
        for keys, values in itertools.pairwise(memories):
            shares = read.softmax(tf.reduce_sum(keys * read.to_slots(query), axis=1))
            query += read.of_stories(shares * values)
        outputs = self.dense("head", query)
        return lambda: outputs

    # It has no encoder.

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        return self.variables

    @property
    def weights(self) -> list[tf.Variable]:
        return list(self.variables.values())

    def extract(self) -> Self:
        return self
