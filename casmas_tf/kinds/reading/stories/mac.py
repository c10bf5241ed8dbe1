"""The network that `--cell=mac` trains."""

import tensorflow as tf

from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.reference.building import reference_encoder
from casmas_tf.kinds.reading.stories.reference import ReferenceNetwork
from casmas_tf.kinds.reading.stories.sentences import Sentences
from casmas_tf.models.member import Context
from casmas_tf.spaces.model_spec import MemberSpec


class MacNetwork(ReferenceNetwork):
    """MAC (Hudson and Manning 2018), whose knowledge base is the story's sentences.

    In each step, the control attends to the question's words. The read unit attends to the
    sentences that suit both the control and the memory, and the write unit updates the memory. An
    LSTM encodes the question and each sentence, and a sentence also gets a vector for its age.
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
