"""The searched network for stories."""

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Role
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.encoders import Deferred, Lookup
from casmas_tf.cells.products import multiply
from casmas_tf.cells.reference.attention import normalized
from casmas_tf.cells.space import cell_seconds, input_width
from casmas_tf.kinds.reading import space
from casmas_tf.kinds.reading.member import ReadingNetwork
from casmas_tf.kinds.reading.stories.objective import ListedAnswers
from casmas_tf.kinds.reading.stories.sentences import Sentences
from casmas_tf.models.member import Context
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec

_WORD_KINDS, _ORDER_FEATURES, _GATE_BIAS = 4, 5, -3.0


class HopNetwork(ReadingNetwork):
    """Encodes each sentence with the cell, and then attends to the sentences in several hops.

    In a hop, each sentence gets a gate from 0 to 1. A sentence is read as far as its gate is open
    and the gates of all later sentences are shut, so that the latest fact wins. A gate sees which
    words its sentence shares with the question and with what the last hop has read, and whether
    its sentence came before that.
    """

    feeds = (ListedAnswers,)
    usual = space.usual("stories")

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        description, choices = self.description, self._choices
        self.encoder = encoder = self.new_encoder(input_width(choices))
        self._hops, self._dropout = int(choices["hops"]), float(choices["dropout"])
        size, words = int(choices["units"]), description["words"][: int(choices["vectors"])]
        self.add("word_vectors", [len(words) + 1, encoder.input_size], 0.5)
        self.add("word_kinds", [encoder.input_size, _WORD_KINDS])
        self.add("state_kernel", [encoder.output_size, size])
        self.add_dense("token", size + encoder.input_size, size)
        for hop in range(self._hops):
            self.add_dense(f"match_{hop}", 2 * _WORD_KINDS + _ORDER_FEATURES, size)
            self.add_dense(f"fact_{hop}", 2 * size, size)
            self.add_dense(f"query_{hop}", size, size)
            self.add_dense(f"gate_{hop}", size, 1)
            self.add_dense(f"update_{hop}", 4 * size, size)
            # Chains of facts are seldom found unless a hop begins by following shared words.
            followed = [0.0, 1.0] if hop else [1.0, 0.0]
            start = [*np.repeat(followed, _WORD_KINDS), -3.0, *[0.0] * (_ORDER_FEATURES - 1)]
            self.variables[f"shortcut_{hop}"] = tf.Variable(tf.constant(start, tf.float32))
        self.add_dense("head", size, len(description["answers"]))
        self.axes = {
            "word_vectors": (["", *words], Role.FIXED),
            "state_kernel": (Role.READS, Role.FIXED),
            "head_kernel": (Role.FIXED, description["answers"]),
            "head_bias": (description["answers"],),
        }

    def bind(self, read: Sentences, seed: tf.Tensor | None = None) -> Deferred:
        seeds = split_seed(seed, 2)
        table = self.variables["word_vectors"]
        distinct, places = tf.unique(tf.where(read.rows < table.shape[0], read.rows, 0))
        vectors = tf.gather(table, distinct)
        encode = self.encoder.bind(Lookup(vectors, places), read.words.lengths, seed)
        in_bags = tf.gather(table, tf.where(read.bag_rows < table.shape[0], read.bag_rows, 0))
        kinds = 2 * tf.sigmoid(in_bags @ self.variables["word_kinds"])
        bags, asked = tf.gather(read.bags, read.told), tf.gather(read.bags, read.asked)
        # A word that most sentences of a story have tells little about which to read.
        counts = read.of_stories(tf.ones_like(bags[:, :1]))
        rarities = 1 - read.of_stories(bags) / (counts + 1)
        with_question = (bags * read.to_slots(asked * rarities)) @ kinds

        def outputs() -> tf.Tensor:
            states = multiply(encode(), self.variables["state_kernel"])
            tokens = tf.tanh(self.dense("token", states, tf.gather(vectors, places)))
            sentences = dropout(normalized(read.of_sentences(tokens)), self._dropout, seeds[0])
            facts, query = tf.gather(sentences, read.told), tf.gather(sentences, read.asked)
            shares = tf.zeros_like(read.is_real, tf.float32)
            for hop in range(self._hops):
                focus = read.of_stories(read.unpadded(shares)[:, None] * bags) * (1 - asked)
                with_focus = (bags * read.to_slots(focus * rarities)) @ kinds
                matches = tf.concat([with_question, with_focus, _order(read, shares)], axis=1)
                query, shares = self._hop(hop, read, facts, matches, query)
            return self.dense("head", dropout(query, self._dropout, seeds[1]))

        return outputs

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        hops = int({**cls.usual, **spec["choices"]}["hops"])
        return task.description["mean_tokens"] * (cell_seconds(spec) / 3 + 2.5e-6 * hops)

    def _hop(
        self, hop: int, read: Sentences, facts: tf.Tensor, matches: tf.Tensor, query: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the new query, and how far each sentence was read, [questions, sentences]."""
        hidden = self.dense(f"fact_{hop}", facts, facts * read.to_slots(query)) / 2
        hidden += self.dense(f"match_{hop}", matches)
        hidden = tf.nn.relu(hidden + read.to_slots(self.dense(f"query_{hop}", query)))
        gates = self.dense(f"gate_{hop}", hidden)[:, 0] + _GATE_BIAS
        gates += tf.linalg.matvec(matches, self.variables[f"shortcut_{hop}"])
        shut = tf.cumsum(read.padded(-tf.nn.softplus(gates)), axis=1, exclusive=True)
        shares = read.padded(tf.sigmoid(gates)) * tf.exp(shut)
        latest = read.unpadded(shares)[:, None] * tf.concat([facts, hidden], axis=1)
        # The sum over all open gates lets the network count, and list several things.
        found = read.of_stories(tf.concat([latest, tf.sigmoid(gates)[:, None] * hidden / 3], 1))
        return normalized(query + tf.nn.relu(self.dense(f"update_{hop}", query, found))), shares


def _order(read: Sentences, shares: tf.Tensor) -> tf.Tensor:
    """Says where each slot lies beside the sentence that the last hop has read."""
    neighbours = tf.pad(shares, [[0, 0], [1, 1]])
    later, earlier = (tf.cumsum(shares, 1, exclusive=True, reverse=way) for way in (False, True))
    found = [shares, neighbours[:, :-2], neighbours[:, 2:], later, earlier]
    return 2 * read.unpadded(tf.stack(found, axis=2))
