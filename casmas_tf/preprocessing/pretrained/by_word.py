"""Gives words that are already split a pretrained encoder's states, whatever its own tokens are."""

import hashlib
from collections.abc import Callable, Sequence

import tensorflow as tf

from casmas_tf.preprocessing.pretrained.encoder import LATEST, FrozenEncoder
from casmas_tf.preprocessing.pretrained.reader import FrozenReader

_NO_LIMIT = 2**30


def word_means(
    words: tf.RaggedTensor,
    encoder: FrozenEncoder,
    states_of: Callable[[tf.RaggedTensor], tf.Tensor],
) -> tf.Tensor:
    """Splits each word into the encoder's tokens, and returns the mean of their states.

    A word beyond the longest text that the encoder can read gets zeros.
    """
    pieces = encoder.split(" " + words.values)  # Some tokenizers mark the start of a word.
    tokens, owners = (
        words.with_values(pieces.with_values(own)).merge_dims(1, 2)[:, : encoder.most_tokens]
        for own in (pieces.values, pieces.value_rowids())
    )
    return tf.math.unsorted_segment_mean(states_of(tokens), owners.values, tf.size(words.values))


class ByWord(FrozenEncoder):
    """Reads texts whose words are separated by tabs, and has one state for each word.

    Args:
        layers: If it is above 0, only so many layers are kept, evenly spaced up to the last.
    """

    def __init__(self, encoder: FrozenEncoder, layers: int = 0) -> None:
        self._encoder, self.requires = encoder, encoder.requires
        self._kept = [round((encoder.layers - 1) * (at + 1) / layers) for at in range(layers)]
        digest = encoder.digest
        if encoder.is_exact:  # States are cached under the words, so the rules must count too.
            digest = hashlib.sha256(f"{digest} {LATEST} {layers}".encode()).hexdigest()
        super().__init__(f"{encoder.name}-words{layers or ''}", digest, encoder.tracked)

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return tf.strings.split(texts, "\t")

    def layer_states(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        states = word_means(tokens, self._encoder, self._encoder.layer_states)
        return tf.gather(states, self._kept, axis=1) if self._kept else states

    def cached_states(self, texts: Sequence[str]) -> Callable[[tf.Tensor], tf.Tensor]:
        """Encodes texts once. The result maps some texts' positions to their words' states."""
        prepared = FrozenReader(self, _NO_LIMIT, marked=False).prepare(texts)
        return lambda positions: prepared(positions).values.flat_values
