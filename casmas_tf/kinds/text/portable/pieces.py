"""What the members of a converted model read of one example through the pretrained encoder."""

import functools
from collections.abc import Mapping

import tensorflow as tf

from casmas_tf.backbone.model import Backbone, Sequences
from casmas_tf.export.portable.sequences import GivenSequences
from casmas_tf.kinds.text.pretrained.pieces import Pieces, paired

APART, TOGETHER = "texts", "pairs"
"""The names of the client's sequences: one for each text, and one for each pair."""


class GivenPieces(Pieces):
    """Pieces that a client has made."""

    def __init__(self, backbone: Backbone, given: Mapping[str, tf.Tensor]) -> None:
        self._backbone, self._given, self._together = backbone, given, None

    @functools.cached_property
    def apart(self) -> Sequences:
        return GivenSequences(self._backbone, self._given, APART)

    def together(self, texts: int) -> Sequences:
        if self._together is None:
            self._together = GivenSequences(self._backbone, self._given, TOGETHER, are_pairs=True)
        return self._together

    def as_words(self, texts: int, max_tokens: int) -> dict[str, tf.Tensor]:
        """Returns the inputs that a client makes of words, and the pieces' last "states"."""
        apart = self.apart
        grid, lengths = apart.layout.grid[:, :max_tokens], tf.minimum(apart.lengths, max_tokens)
        if texts > 2:
            grid, lengths = (tf.concat(paired(rows, texts), axis=0) for rows in (grid, lengths))
        # The padding repeats a text's last piece, so it adds no match.
        ids = tf.gather(apart.ids, grid)
        partners = tf.concat(tf.split(ids, 2)[::-1], axis=0) if texts > 1 else ids
        is_same = tf.equal(tf.expand_dims(ids, 2), tf.expand_dims(partners, 1))
        matches = tf.reduce_max(tf.cast(is_same, tf.float32), axis=2)
        states = tf.gather(apart.states(len(self._backbone.layers)), tf.reshape(grid, [-1]))
        return {
            "lengths": lengths,
            "matches": tf.stack([matches, matches], axis=2),
            "marks": grid,  # Only its shape counts, since no such network reads marked words.
            "states": tf.expand_dims(states, 1),
        }
