"""How an ensemble chooses a caption: by consensus, also called minimum Bayes risk decoding."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from casmas_tf.kinds.captions.model.grams import Grams, Vectors
from casmas_tf.models.member import Context, Member
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.writing.decoding import Decoded, Written


class Opinion(NamedTuple):
    """A member's answer for some clips.

    Attributes:
        captions: Its candidates, [clips, candidates, max_words].
        vectors: Their n-gram vectors.
        expected: The n-gram vector that it expects of each clip's references, [clips, grams].
    """

    captions: tf.Tensor
    vectors: Vectors
    expected: tf.Tensor


class Voter(Member):
    """The base of an ensemble's members. Its outputs are an `Opinion` in terms of `grams`."""

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.grams: Grams = context.preprocessor.grams

    @property
    def common_variables(self) -> Mapping[str, tf.Variable]:
        return {f"grams/{name}": variable for name, variable in self.grams.variables.items()}


def consensus(voters: Sequence[Voter], opinions: Sequence[Opinion]) -> Written:
    """Of all the candidates, it takes the caption with the highest expected CIDEr."""
    weighted = zip(voters, opinions, strict=True)
    expected = tf.add_n([voter.weight * opinion.expected for voter, opinion in weighted])
    captions, vectors = tf.nest.map_structure(
        lambda *parts: tf.concat(parts, axis=1), *(opinion[:2] for opinion in opinions)
    )
    words, score = voters[0].grams.best(captions, expected, vectors)
    return Written(Decoded.of(words), score)
