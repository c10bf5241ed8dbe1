"""Byte-level byte-pair encoding, the model of RoBERTa's tokenizer."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.preprocessing.pieces.parts import (
    order_by,
    pieces_by_id,
    positions,
    table_of,
    unsupported,
)

_LONGEST_SPAN = 512  # In bytes. A longer word is merged in spans of this size, to bound the loop.


class BytePairs:
    """Starts from a word's bytes, and merges the pair of the lowest rank again and again."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        for name in ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"):
            if settings.get(name):
                raise unsupported("byte pairs with the setting", name)
        ids = settings["vocab"]
        self.pieces = pieces_by_id(ids)
        self.unknown = int(ids.get(settings.get("unk_token") or "<unk>", 0))
        self._byte_ids = np.array([ids[letter] for letter in _byte_letters()], np.int32)
        pairs = [pair.split(" ") if isinstance(pair, str) else pair for pair in settings["merges"]]
        self._merged = np.array([ids[first + second] for first, second in pairs] + [-1], np.int32)
        size = len(self.pieces)
        ranks = {ids[first] * size + ids[second]: n for n, (first, second) in enumerate(pairs)}
        self.table = table_of(ranks, ranks.values(), tf.int64)

    def __call__(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lengths = tf.strings.length(words)
        owners = tf.repeat(tf.range(tf.size(words)), lengths)
        octets = tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8)
        offsets = tf.range(tf.size(owners)) - tf.gather(tf.cumsum(lengths, exclusive=True), owners)
        begins_span = offsets % _LONGEST_SPAN == 0
        spans = tf.cumsum(tf.cast(begins_span, tf.int32)) - 1
        nothing = tf.zeros([0], tf.int32)
        _, _, spans, ids = tf.while_loop(
            lambda spans, *_: tf.size(spans) > 0,
            self._merge_once,
            (spans, tf.gather(self._byte_ids, tf.cast(octets, tf.int32)), nothing, nothing),
            shape_invariants=(tf.TensorShape([None]),) * 4,
        )
        order, owners = order_by(spans), tf.gather(owners, positions(begins_span))
        return tf.gather(owners, tf.gather(spans, order)), tf.gather(ids, order)

    def _merge_once(
        self, spans: tf.Tensor, ids: tf.Tensor, done_spans: tf.Tensor, done_ids: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Merges each span's best pair wherever it occurs, and sets aside the spans with none."""
        no_rank, places, wide = (
            len(self._merged) - 1,
            tf.range(tf.size(ids)),
            tf.cast(ids, tf.int64),
        )
        ranks = self.table.lookup(wide * len(self.pieces) + tf.concat([wide[1:], [0]], axis=0))
        is_pair = (ranks >= 0) & (spans == tf.concat([spans[1:], [-1]], axis=0))
        ranks = tf.where(is_pair, ranks, no_rank)
        best = tf.gather(tf.math.unsorted_segment_min(ranks, spans, spans[-1] + 1), spans)
        merges = is_pair & (ranks == best)
        # In a run such as "aaaa", only every other pair can merge.
        runs = tf.cumsum(tf.cast(~merges, tf.int32), exclusive=True)
        run_starts = tf.gather(tf.math.unsorted_segment_min(places, runs, tf.size(ids)), runs)
        merges &= (places - run_starts) % 2 == 0
        ids = tf.where(merges, tf.gather(self._merged, ranks), ids)
        kept = positions((best < no_rank) & ~tf.concat([[False], merges[:-1]], axis=0))
        done = positions(best == no_rank)
        return (
            tf.gather(spans, kept),
            tf.gather(ids, kept),
            tf.concat([done_spans, tf.gather(spans, done)], axis=0),
            tf.concat([done_ids, tf.gather(ids, done)], axis=0),
        )


def _byte_letters() -> list[str]:
    """Returns how the vocabulary writes each byte. One that has no glyph takes a later letter."""
    spare = map(chr, itertools.count(256))
    letters = map(chr, range(256))
    return [letter if letter.isprintable() and letter != " " else next(spare) for letter in letters]
