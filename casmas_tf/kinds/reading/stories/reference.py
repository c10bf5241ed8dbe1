"""The published networks for stories, which `--cell=memory_network` and `--cell=mac` train."""

import itertools
from typing import Self

import tensorflow as tf

from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.reference.building import reference_encoder
from casmas_tf.errors import UserError
from casmas_tf.kinds.reading import space
from casmas_tf.kinds.reading.member import ReadingNetwork
from casmas_tf.kinds.reading.stories.objective import ListedAnswers
from casmas_tf.kinds.reading.stories.sentences import Sentences
from casmas_tf.models.member import Context
from casmas_tf.preprocessing.word_forms import positions
from casmas_tf.spaces.model_spec import MemberSpec


class ReferenceNetwork(ReadingNetwork):
    """A whole network to compare the searched one with. It shares no weights with other tasks."""

    usual = space.usual("stories")

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        if not isinstance(context.objective, ListedAnswers):
            raise UserError(
                f"{spec['cell']} chooses from a list of answers, and cannot give spans."
            )
        super().__init__(spec, context._replace(shared=None), seed)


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


class MacNetwork(ReferenceNetwork):
    """MAC (Hudson and Manning 2018), whose knowledge base is the story's sentences.

    In each step, the control attends to the question's words. The read unit attends to the
    sentences that suit both the control and the memory, and the write unit updates the memory. An
    LSTM encodes the question and each sentence, and a sentence also gets a vector for its age.
    The write unit has neither self-attention nor a memory gate.
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        description, choices = self.description, self._choices
        size, self._steps = int(choices["units"]), int(choices["hops"])
        self.encoder = reference_encoder("lstm", input_size=size, units=size, seed=seed)
        self._dropout = float(choices["dropout"])
        self.add("word_vectors", [len(description["words"]) + 1, size], 1.0)
        self.add("age_vectors", [description["window"], size], 0.17)
        self.add("start", [2, size], 1.0)
        inputs = {"words": 3, "control": 2, "memory": 1, "knowledge": 1, "read": 2, "write": 2}
        inputs |= {"output": 2, **{f"question_{step}": 1 for step in range(self._steps)}}
        for name, count in inputs.items():
            self.add_dense(name, count * size, size)
        for name in ("control_score", "read_score"):
            self.add_dense(name, size, 1)
        self.add_dense("head", size, len(description["answers"]))

    def bind(self, read: Sentences, seed: tf.Tensor | None = None) -> Deferred:
        vectors = self.rows("word_vectors", read.rows)
        words = self.dense("words", self.encoder(vectors, read.words.lengths, seed), vectors)
        sentences = read.of_sentences(words) / 2
        knowledge = tf.gather(sentences, read.told) + self.rows("age_vectors", read.ages)
        question, projected = tf.gather(sentences, read.asked), self.dense("knowledge", knowledge)
        asked = tf.gather(read.words.by_sentence(words), read.asked)
        owners = asked.value_rowids()
        control, memory = (
            own + tf.zeros_like(question) for own in tf.unstack(self.variables["start"])
        )
        for step in range(self._steps):
            wanted = self.dense("control", control, self.dense(f"question_{step}", question))
            scores = self.dense("control_score", tf.gather(wanted, owners) * asked.values)
            weights = tf.exp(scores - tf.gather(tf.math.segment_max(scores, owners), owners))
            sums = (tf.math.segment_sum(own, owners) for own in (weights * asked.values, weights))
            control = tf.divide(*sums)
            linked = read.to_slots(self.dense("memory", memory)) * projected
            combined = tf.nn.elu(self.dense("read", linked, knowledge)) * read.to_slots(control)
            shares = read.softmax(self.dense("read_score", tf.nn.elu(combined))[:, 0])
            memory = self.dense("write", read.of_stories(shares * knowledge), memory)
        hidden = tf.nn.elu(self.dense("output", memory, question))
        outputs = self.dense("head", dropout(hidden, self._dropout, seed))
        return lambda: outputs
