"""Unigram, the model of SentencePiece's tokenizers, such as that of XLM-RoBERTa."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.preprocessing.pieces.parts import (
    characters_of,
    positions,
    row_splits,
    table_of,
    unsupported,
)

_UNKNOWN_PENALTY = 10.0  # An unknown character scores this much below the rarest piece.
# Pieces in another order can have the same sum. `tokenizers` then chooses by the rounding errors
# of its running sum, so the start of a word must be summed in one go, as it does. Further on, the
# sum is so large that the scores' last bits are lost, and any large sum gives the same choice.
_HEAD = 128  # In characters.
_LARGE_SUM = -1.5 * 2**20
_LONGEST_SPAN = 8192  # In characters. It bounds the loop for a text such as "aaaa...".


class Unigram:
    """Finds the pieces whose scores have the greatest sum, by Viterbi's algorithm.

    The algorithm takes a turn for each character. Chinese and Thai have no spaces, so a long word
    is divided into spans where no piece reaches across, and all spans take their turns together.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if settings.get("byte_fallback"):
            raise unsupported("a Unigram model with the setting", "byte_fallback")
        if settings["unk_id"] is None:
            raise unsupported("a Unigram model without the setting", "unk_id")
        self.pieces = [piece for piece, _ in settings["vocab"]]
        self.unknown = int(settings["unk_id"])
        ids = dict(zip(self.pieces, range(len(self.pieces)), strict=True))
        self.table = table_of(ids, ids.values())
        self._longest = max(map(len, self.pieces))
        scores = [score for _, score in settings["vocab"]]
        self._scores = np.array([-np.inf, *scores])  # By id + 1, so that -1 has a score too.
        self._unknown_score = min(scores) - _UNKNOWN_PENALTY

    def __call__(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        owners, characters = characters_of(words)
        splits = row_splits(owners, tf.size(words))
        offsets = tf.range(tf.size(owners)) - tf.gather(splits, owners)
        candidates = self._candidates(characters, splits, owners, offsets)
        least = np.array([-np.inf] * (self._longest - 1) + [self._unknown_score])
        scores = tf.maximum(tf.gather(self._scores, candidates + 1), least)
        starts = _span_starts(candidates, offsets)
        columns = _best_columns(scores, starts, tf.gather(offsets, starts) == 0)
        lasts = _last_characters(self._longest - columns)
        ids = tf.gather(
            tf.reshape(candidates, [-1]), lasts * self._longest + tf.gather(columns, lasts)
        )
        owners, ids = tf.gather(owners, lasts), tf.where(ids < 0, self.unknown, ids)
        # Unknown characters side by side in a word are one token.
        unknown_in = tf.where(ids == self.unknown, owners, -1)
        kept = positions((unknown_in < 0) | (unknown_in != tf.concat([[-1], unknown_in], 0)[:-1]))
        return tf.gather(owners, kept), tf.gather(ids, kept)

    def _candidates(
        self, characters: tf.Tensor, splits: tf.Tensor, owners: tf.Tensor, offsets: tf.Tensor
    ) -> tf.Tensor:
        """Returns the ids of the pieces that end at each character, longest first, or -1."""
        widths = np.arange(self._longest, 0, -1, dtype=np.int32)
        # The n-grams come by word, then by width, then by position.
        ngrams, _ = tf.raw_ops.StringNGrams(
            data=characters,
            data_splits=splits,
            separator="",
            ngram_widths=widths.tolist(),
            left_pad="",
            right_pad="",
            pad_width=0,
            preserve_short_sequences=False,
        )
        counts = tf.maximum((splits[1:] - splits[:-1])[:, None] - (widths - 1), 0)
        firsts = tf.reshape(tf.cumsum(tf.reshape(counts, [-1]), exclusive=True), tf.shape(counts))
        begins = offsets[:, None] - (widths - 1)
        places = tf.where(begins < 0, tf.size(ngrams), tf.gather(firsts, owners) + begins)
        return tf.gather(tf.concat([self.table.lookup(ngrams), [-1]], axis=0), places)


def _span_starts(candidates: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """Returns the characters that begin a word, or lie past its head where no piece reaches in."""
    places, count = tf.range(tf.size(offsets)), tf.size(offsets)
    widths = np.arange(candidates.shape[1], 0, -1, dtype=np.int32)
    longest = tf.reduce_max(tf.where(candidates < 0, 1, widths), axis=1)
    reaches = tf.math.unsorted_segment_max(longest, places + 1 - longest, count)
    # A piece covers the gaps before all its characters but the first.
    opened = tf.cast(reaches > 1, tf.int32)
    closed = tf.math.unsorted_segment_sum(opened, places + tf.maximum(reaches, 1) - 1, count)
    is_free = tf.cumsum(opened - closed, exclusive=True) == 0
    return positions((is_free & (offsets >= _HEAD)) | (offsets % _LONGEST_SPAN == 0))


def _best_columns(scores: tf.Tensor, starts: tf.Tensor, begins_word: tf.Tensor) -> tf.Tensor:
    """Returns, for each character, the column of the last piece on the best path up to it."""
    count, width = tf.shape(scores)[0], scores.shape[1]
    # With the longest spans first, those that still have a turn to take are always the first.
    lengths, order = tf.math.top_k(tf.concat([starts, [count]], 0)[1:] - starts, tf.size(starts))
    turns = tf.reduce_max(tf.concat([lengths, [1]], axis=0))  # No empty array can be joined.
    active = tf.searchsorted(-lengths[None], -tf.range(turns)[None])[0]
    firsts = tf.gather(starts, order)
    sums = tf.where(tf.gather(begins_word, order), np.float64(0), np.float64(_LARGE_SUM))

    def take_turn(turn: tf.Tensor, recent: tf.Tensor, best: tf.TensorArray) -> tuple[Any, ...]:
        """`recent` holds each span's best sums up to its last `width` characters."""
        spans = tf.range(tf.gather(active, turn))
        recent = tf.gather(recent, spans)
        sums = recent + tf.gather(scores, tf.gather(firsts, spans) + turn)
        recent = tf.concat([recent[:, 1:], tf.reduce_max(sums, axis=1, keepdims=True)], axis=1)
        return turn + 1, recent, best.write(turn, tf.argmax(sums, axis=1, output_type=tf.int32))

    _, _, best = tf.while_loop(
        lambda turn, *_: turn < turns,
        take_turn,
        (
            0,
            sums[:, None] + np.array([-np.inf] * (width - 1) + [0]),
            tf.TensorArray(tf.int32, turns, infer_shape=False, element_shape=[None]),
        ),
    )
    places = tf.range(count)
    spans = tf.searchsorted(starts[None], places[None], side="right")[0] - 1
    turn_starts = tf.gather(tf.cumsum(active, exclusive=True), places - tf.gather(starts, spans))
    return tf.gather(
        best.concat(), turn_starts + tf.gather(tf.math.invert_permutation(order), spans)
    )


def _last_characters(widths: tf.Tensor) -> tf.Tensor:
    """Walks back from the last character by these widths. Each turn doubles the steps taken."""
    count = tf.size(widths)
    _, ends = tf.while_loop(
        lambda _, ends: ends[0] > 0,
        lambda back, ends: (tf.gather(back, back), tf.concat([tf.gather(back, ends), ends], 0)),
        (tf.concat([[0], tf.range(1, count + 1) - widths], axis=0), count[None]),
        shape_invariants=(tf.TensorShape([None]),) * 2,
    )
    return tf.gather(ends, positions(ends > 0)) - 1
