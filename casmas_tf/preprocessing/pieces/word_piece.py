"""WordPiece, the model of BERT's tokenizer."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from casmas_tf.preprocessing.pieces.parts import order_by, pieces_by_id, positions, table_of

_START = b"\xfe"  # Stands before a word, and before a piece that may begin one.


class WordPiece:
    """Takes the longest piece from the start of a word again and again.

    A word that is too long, or has a rest that no piece begins, is one unknown token.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        ids, prefix = settings["vocab"], settings["continuing_subword_prefix"]
        self.pieces, self.unknown = pieces_by_id(ids), int(ids[settings["unk_token"]])
        self._longest_word = settings["max_input_chars_per_word"]
        keys = {_START + piece.encode(): number for piece, number in ids.items() if piece}
        for piece, number in ids.items():
            if piece.startswith(prefix) and piece != prefix:
                keys[piece.removeprefix(prefix).encode()] = number
        self._widths, size = sorted(set(map(len, keys))), len(self.pieces)
        # A value holds both the length and the id, so the greatest is that of the longest piece.
        self.table = table_of(keys, (len(key) * size + number for key, number in keys.items()))

    def __call__(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        size, count, widths = len(self.pieces), tf.size(words), self._widths

        def take(
            rests: tf.Tensor, active: tf.Tensor, owners: tf.Tensor, found: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            starts = tf.strings.substr(rests[:, None], [0] * len(widths), widths)
            longest = tf.reduce_max(self.table.lookup(starts), axis=1)
            taken, lengths = longest // size, tf.strings.length(rests)
            rests = tf.strings.substr(rests, tf.maximum(taken, 0), lengths)
            unfinished = positions((taken > 0) & (taken < lengths))
            return (
                tf.gather(rests, unfinished),
                tf.gather(active, unfinished),
                tf.concat([owners, active], axis=0),
                tf.concat([found, longest], axis=0),
            )

        fits = tf.strings.length(words, unit="UTF8_CHAR") <= self._longest_word
        nothing = tf.zeros([0], tf.int32)
        _, _, owners, found = tf.while_loop(
            lambda rests, *_: tf.size(rests) > 0,
            take,
            (_START + tf.where(fits, words, ""), tf.range(count), nothing, nothing),
            shape_invariants=(tf.TensorShape([None]),) * 4,
        )
        is_known = tf.gather(tf.math.unsorted_segment_min(found, owners, count), owners) >= 0
        is_first = tf.range(tf.size(owners)) < count
        kept = positions(is_known | is_first)
        kept = tf.gather(kept, order_by(tf.gather(owners, kept)))
        ids = tf.where(is_known, found % size, self.unknown)
        return tf.gather(owners, kept), tf.gather(ids, kept)
