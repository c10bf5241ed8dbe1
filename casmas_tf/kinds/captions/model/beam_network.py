"""The paper's captioner: a lone network on the shared weights, which writes by beam search."""

from collections.abc import Callable

import tensorflow as tf

from casmas_tf.cells.encoders import Deferred
from casmas_tf.kinds.captions.model.network import CaptionNetwork
from casmas_tf.kinds.captions.model.preprocessor import Clips
from casmas_tf.models.member import Context
from casmas_tf.models.objective import Batch, Objective
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.writing.decoding import BeamSearch, greedy


class BeamNetwork(CaptionNetwork):
    """Gives each clip's caption as `Written`, since no other member has a say in it."""

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        description, self.averages_weights = self.description, bool(self.choices["average_weights"])
        self._search = BeamSearch(
            description["beam_size"], description["max_words"], description["length_penalty"]
        )

    def bind(self, inputs: Clips, seed: tf.Tensor | None = None) -> Deferred:
        encoded = self.encode(inputs, seed)
        return lambda: self._search(self.writer.next_words(encoded(), self._search.size)).best

    def reward_fn(self, batch: Batch, objective: Objective) -> Callable[[], tf.Tensor]:
        """Rewards greedy captions, which cost far less than a beam's."""
        encoded, max_words = self.encode(batch.inputs), self._search.max_words
        return lambda: objective.reward(greedy(self.writer.next_words(encoded()), max_words), batch)
