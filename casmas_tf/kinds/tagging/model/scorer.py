"""What the members of a tagger have in common, be they networks or linear."""

import abc

import tensorflow as tf

from casmas_tf.cells.encoders import Deferred
from casmas_tf.kinds.tagging.model import crf
from casmas_tf.kinds.tagging.model.objective import Tags
from casmas_tf.models.member import Member
from casmas_tf.models.objective import Batch
from casmas_tf.preprocessing.word_forms import Words


class TagScorer(Member):
    """Gives the log probability of each tag at each token. With "transitions", it is a CRF.

    Attributes:
        reads_states: Whether it reads `EncodedWords.frozen`.
    """

    reads_states = False

    @abc.abstractmethod
    def scores(self, words: Words, seed: tf.Tensor | None) -> Deferred:
        """Gives each token's own score for each tag, [tokens, tags]. See `Network.bind`."""

    def __call__(self, inputs: Words, seed: tf.Tensor | None = None) -> tf.Tensor:
        return self.bind(inputs, seed)()

    def bind(self, inputs: Words, seed: tf.Tensor | None = None) -> Deferred:
        scores = self.scores(inputs, seed)
        if "transitions" not in self.variables:
            return lambda: tf.nn.log_softmax(scores())
        return lambda: crf.log_marginals(scores(), inputs.lengths, self.variables["transitions"])

    def loss(self, batch: Batch, objective: Tags, seed: tf.Tensor) -> tf.Tensor:
        """Returns the negative log likelihood for each token."""
        scores, (tags, weights) = self.scores(batch.inputs, seed)(), batch.targets
        if "transitions" not in self.variables:
            return objective.loss(scores, batch)
        transitions = self.variables["transitions"]
        total = crf.total_loss(scores, batch.inputs.lengths, transitions, tags, weights)
        return total / tf.cast(tf.size(tags), tf.float32)
