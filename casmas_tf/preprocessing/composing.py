"""Unicode's canonical composition, NFC, in TensorFlow's core ops, so that exports can do it."""

import functools
import itertools
import unicodedata
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.tracing import traced_once

_CODES = 0x30000  # No later code point takes part in NFC.
_SYLLABLES = range(0xAC00, 0xD7A4)
_LEADS, _VOWELS, _TAILS = range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A8, 0x11C3)


class _Table(NamedTuple):
    keys: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, entries: dict[int, int] | dict[int, list[int]], key_type: type) -> "_Table":
        keys = sorted(entries)
        return cls(np.array(keys, key_type), np.array([entries[key] for key in keys], np.int32))

    def __call__(self, keys: tf.Tensor) -> tf.Tensor:
        """Returns each key's value, or zeros."""
        known = tf.constant(self.keys)
        places = tf.minimum(tf.searchsorted(known, keys), len(self.keys) - 1)
        is_known = tf.reshape(tf.gather(known, places) == keys, [-1] + [1] * (self.values.ndim - 1))
        return tf.where(is_known, tf.gather(self.values, places), 0)


class _Tables(NamedTuple):
    """Unicode's data.

    Attributes:
        parts: A character's full decomposition, padded with 0. Hangul syllables need none.
        classes: A mark's combining class, which orders the marks on one letter.
        pairs: What two characters compose to, under `first * _CODES + second`.
        unsettled: Matches every text that NFC may change.
    """

    parts: _Table
    classes: _Table
    pairs: _Table
    unsettled: str


def composed(texts: tf.Tensor) -> tf.Tensor:
    """Returns the NFC of each text. A batch without a doubtful character costs only one match.

    >>> composed(tf.constant(["cafe\u0301", "plain"])).numpy()[0].decode() == "caf\u00e9"
    True
    """
    flat = tf.reshape(texts, [-1])
    return tf.ensure_shape(tf.reshape(_composed(flat), tf.shape(texts)), texts.shape)


@traced_once
def _composed(texts: tf.Tensor) -> tf.Tensor:
    rows = tf.where(tf.strings.regex_full_match(texts, _tables().unsettled))
    return tf.cond(
        tf.size(rows) > 0,
        lambda: tf.tensor_scatter_nd_update(texts, rows, _nfc(tf.gather_nd(texts, rows))),
        lambda: texts,
    )


def _nfc(texts: tf.Tensor) -> tf.Tensor:
    """Follows Unicode's Annex 15. All texts are in one row, and each begins with a mark of -1."""
    tables = _tables()
    codes = tf.strings.unicode_decode(tf.strings.join([" ", texts]), "UTF-8")
    starts = codes.row_starts()[:, None]
    codes = tf.tensor_scatter_nd_update(codes.values, starts, tf.fill([tf.size(texts)], -1))
    parts = tables.parts(codes)
    firsts = tf.where(parts[:, 0] > 0, parts[:, 0], codes)
    codes = tf.concat([firsts[:, None], parts[:, 1:]], axis=1)
    codes = tf.boolean_mask(codes, (codes != 0) | (tf.range(parts.shape[1]) == 0))
    classes = tables.classes(codes)
    letters = tf.cumsum(tf.cast(classes == 0, tf.int64))
    order = tf.argsort(256 * letters + tf.cast(classes, tf.int64), stable=True)
    codes, _ = tf.while_loop(
        lambda codes, has_changed: has_changed,
        lambda codes, _: _compose_once(codes),
        (tf.gather(codes, order), True),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([])),
    )
    splits = tf.concat([tf.where(codes < 0)[:, 0], [tf.size(codes, tf.int64)]], axis=0)
    return tf.raw_ops.UnicodeEncode(
        input_values=tf.boolean_mask(codes, codes >= 0),
        input_splits=splits - tf.range(tf.size(splits, tf.int64)),
        output_encoding="UTF-8",
    )


def _compose_once(codes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Joins each letter with the first character after it that fits and is not blocked."""
    tables, places = _tables(), tf.range(tf.size(codes))
    classes = tables.classes(codes)
    letters = tf.boolean_mask(places, classes == 0)
    owners = tf.gather(letters, tf.maximum(tf.searchsorted(letters, places) - 1, 0))
    firsts, before = tf.gather(codes, owners), tf.roll(classes, 1, axis=0)
    joined = tables.pairs(tf.cast(firsts, tf.int64) * _CODES + tf.cast(codes, tf.int64))
    is_open = (firsts >= _SYLLABLES.start) & (firsts < _SYLLABLES.stop)
    is_open &= (firsts - _SYLLABLES.start) % (len(_TAILS) + 1) == 0
    is_tail = (codes >= _TAILS.start) & (codes < _TAILS.stop)
    joined = tf.where(is_open & is_tail, firsts + codes - _TAILS.start + 1, joined)
    fits = (joined > 0) & (codes < _CODES) & ((before == 0) | (before < classes))
    fits &= ~tf.gather(fits, owners)
    earliest = tf.math.unsorted_segment_min(
        tf.where(fits, places, tf.size(codes)), owners, tf.size(codes)
    )
    is_taken = tf.gather(earliest, owners) == places
    owners, joined = (tf.boolean_mask(one, is_taken) for one in (owners, joined))
    codes = tf.tensor_scatter_nd_update(codes, owners[:, None], joined)
    return tf.boolean_mask(codes, ~is_taken), tf.reduce_any(is_taken)


@functools.cache
def _tables() -> _Tables:
    parts, classes, pairs, unsettled = {}, {}, {}, {*_VOWELS, *_TAILS}
    for code in range(_CODES):
        if rank := unicodedata.combining(letter := chr(code)):
            classes[code] = rank
        if code in _SYLLABLES or unicodedata.is_normalized("NFD", letter):
            continue
        parts[code] = [*map(ord, unicodedata.normalize("NFD", letter)), 0, 0, 0][:4]
        if unicodedata.is_normalized("NFC", letter):
            first, second = (int(one, 16) for one in unicodedata.decomposition(letter).split())
            pairs[first * _CODES + second] = code
            unsettled.add(second)
        else:
            unsettled.add(code)
    for lead, vowel in itertools.product(_LEADS, _VOWELS):
        pairs[lead * _CODES + vowel] = ord(unicodedata.normalize("NFC", chr(lead) + chr(vowel)))
    runs = itertools.groupby(enumerate(sorted({*unsettled, *classes})), lambda one: one[1] - one[0])
    ranges = ([chr(code) for _, code in run] for _, run in runs)
    return _Tables(
        _Table.of(parts, np.int32),
        _Table.of(classes, np.int32),
        _Table.of(pairs, np.int64),
        f"(?s).*[{''.join(f'{run[0]}-{run[-1]}' for run in ranges)}].*",
    )


def spelled_hangul(texts: tf.Tensor) -> tf.Tensor:
    """Replaces each Korean syllable with its two or three letters.

    >>> spelled_hangul(tf.constant(["\ud55c-1"])).numpy()[0].decode() == "\u1112\u1161\u11ab-1"
    True
    """
    codes = tf.strings.unicode_decode(texts, "UTF-8")
    number, tails = codes.values - _SYLLABLES.start, len(_TAILS) + 1
    start, tail = number // tails, number % tails
    lead, vowel = start // len(_VOWELS), start % len(_VOWELS)
    letters = tf.stack([_LEADS.start + lead, _VOWELS.start + vowel, _TAILS.start - 1 + tail], 1)
    is_syllable = (number >= 0) & (number < len(_SYLLABLES))
    counts = tf.where(is_syllable, 2 + tf.sign(tail), 1)
    letters = tf.where(is_syllable[:, None], letters, codes.values[:, None])
    parts = tf.strings.unicode_encode(tf.RaggedTensor.from_tensor(letters, counts), "UTF-8")
    return tf.strings.unsorted_segment_join(parts, codes.value_rowids(), codes.nrows())
