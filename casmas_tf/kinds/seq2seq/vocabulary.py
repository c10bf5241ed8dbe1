"""Texts to ids and back, in TensorFlow's core ops: training and exports run the same code."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.data.dataset import common_fields
from casmas_tf.data.words import shared_words
from casmas_tf.kinds.seq2seq import scoring
from casmas_tf.kinds.seq2seq.data import MAX_CHARACTERS, SPACES, Pair, PairData
from casmas_tf.kinds.seq2seq.description import PairDescription
from casmas_tf.kinds.seq2seq.lessons import MASK, training_pairs
from casmas_tf.kinds.seq2seq.units import SUBWORDS, SYMBOLS
from casmas_tf.models.preprocessor import Examples, Preprocessor
from casmas_tf.preprocessing.composing import composed, spelled_hangul
from casmas_tf.preprocessing.pieces.parts import CUT, table_of
from casmas_tf.preprocessing.subwords import learn_subwords
from casmas_tf.settings import ModelSettings
from casmas_tf.writing import copying
from casmas_tf.writing.marks import COPIES, END, MARKS, UNKNOWN

FIXED = (*MARKS, *COPIES)
EXTRA_UNITS = 8
_ENDING = b"\xfe"  # UTF-8 never has this byte.
_WORDS_A_SUBWORD, _MOST_SUBWORDS, _MOST_WORDS = 120, 8000, 1_000_000
_HANGUL = re.compile("[\uac00-\ud7a3]")


class Sources(NamedTuple):
    """Padded rows, each of which ends in `END`. Among the `distinct` ids, none is a copy's."""

    ids: tf.Tensor
    real: tf.Tensor
    symbols: tf.Tensor
    distinct: tf.Tensor

    @property
    def lengths(self) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(self.real, tf.int32), axis=1)


class Vocabulary(Preprocessor):
    """A member's inputs are raw texts, since a pretrained one has a vocabulary of its own.

    Attributes:
        words: What each id stands for. A model writes only the first `written`.
        tracked: What an export must hold.
    """

    description: PairDescription

    def __init__(self, description: PairDescription) -> None:
        super().__init__(description)
        symbols, self.growth = description["symbols"], description["growth"]
        self.words, self.written = (*FIXED, *symbols), len(FIXED) + description["written"]
        self.gap = " " if description["units_read"][1] == SYMBOLS else ""
        ids = [END, END, UNKNOWN, *range(len(FIXED), len(self.words))]
        self._table = table_of([b"", _ENDING, MASK, *symbols], ids)
        self._spellings = tf.Variable([""] * len(FIXED) + symbols, trainable=False)
        self.tracked = [self._table, self._spellings]

    def prepare(self, data: PairData) -> dict[str, Examples]:
        splits = {**data.splits, "train": training_pairs(data)}
        return {split: self.examples_of(pairs) for split, pairs in splits.items()}

    def examples_of(self, pairs: Sequence[Pair]) -> Examples:
        with tf.device("CPU:0"):
            texts = tf.constant([pair.source for pair in pairs])
        return Examples(
            len(pairs), lambda rows: tf.gather(texts, rows), self.description["adjacent"]
        )

    def read(self, texts: tf.Tensor) -> Sources:
        description = self.description
        texts = _as_read(texts, description["spells_hangul"])
        symbols = split(texts, description["units_read"][0], description["symbols"])
        ids = self._ids(symbols)
        return Sources(copying.numbered(ids, len(self.words)), symbols != "", symbols, ids)

    def target_ids(self, texts: tf.Tensor, sources: Sources) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns padded rows that end in `END`, and their lengths."""
        description = self.description
        written = description["symbols"][: description["written"]]
        symbols = split(texts, description["units_read"][1], written)
        ids = copying.as_copies(self._ids(symbols), sources.distinct, len(self.words))
        lengths = tf.reduce_sum(tf.cast(symbols != "", tf.int32), axis=1)
        return tf.where(ids < self.written, ids, UNKNOWN), lengths

    def spelled(self, ids: tf.Tensor, sources: Sources) -> tf.Tensor:
        return copying.spelled(ids, self._spellings, sources.ids, sources.symbols)

    def _ids(self, symbols: tf.Tensor) -> tf.Tensor:
        known = self._table.lookup(symbols)
        hashes = tf.cast(tf.strings.to_hash_bucket_fast(symbols, 2**30), tf.int32)
        return tf.where(known < 0, len(self.words) + hashes, known)


def tidied(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.strip(tf.strings.regex_replace(texts, SPACES, " "))


def checked_sources(texts: tf.Tensor) -> tf.Tensor:
    """Does for an export's caller what `data.checked` does for a file."""
    texts = tidied(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"))
    fits = tf.reduce_all(tf.strings.length(texts, "UTF8_CHAR") <= MAX_CHARACTERS)
    message = f"a source has over {MAX_CHARACTERS:,} characters, which is the limit"
    with tf.control_dependencies([tf.raw_ops.Assert(condition=fits, data=[message])]):
        return tf.identity(texts)


def split(texts: tf.Tensor, unit: str, subwords: Sequence[str]) -> tf.Tensor:
    """Returns each text's units and then an ending, padded with "".

    It takes the longest subword again and again, or else one character.

    >>> rows = split(tf.constant(["unhappy?"]), "subwords", [" un", "hap", "happy"])
    >>> rows.numpy()[0, :-1].tolist()
    [b' un', b'happy', b'?']
    """
    if unit == SYMBOLS:
        marked = tf.strings.regex_replace(texts, " ", CUT)
    else:
        options = sorted(subwords if unit == SUBWORDS else (), key=lambda one: (one[0], -len(one)))
        pattern = "|".join([*map(re.escape, options), "(?s:.)"])
        spaced = " " + texts if unit == SUBWORDS else texts
        marked = tf.strings.regex_replace(spaced, pattern, rb"\0" + CUT)
    parts = tf.raw_ops.StringSplit(input=marked + (CUT + _ENDING), delimiter=CUT, skip_empty=True)
    return tf.ensure_shape(tf.sparse.to_dense(tf.SparseTensor(*parts), "", False), [None, None])


def describe_pairs(data: PairData, settings: ModelSettings) -> PairDescription:
    """A symbol that only one row has is copied, like one that was never seen."""
    sources, targets = ([str(pair[side]) for pair in data.splits["train"]] for side in (0, 1))
    spells_hangul = any(map(_HANGUL.search, sources)) and not any(map(_HANGUL.search, targets))
    sides = [[t.decode() for t in _as_read(tf.constant(sources), spells_hangul).numpy()], targets]
    worded = [
        text
        for own, unit in zip(sides, data.units, strict=True)
        for text in own
        if unit == SUBWORDS
    ]
    words = " ".join(worded[:: len(worded) * 12 // _MOST_WORDS + 1]).split()
    subwords = learn_subwords(words, min(len(words) // _WORDS_A_SUBWORD, _MOST_SUBWORDS))
    symbols, lengths = list[list[str]](), []
    for texts, unit in zip(sides, data.units, strict=True):
        rows = list(_rows(texts, unit, subwords))
        lengths.append(np.array(list(map(len, rows))) + 1)
        if unit == SUBWORDS:  # A rare subword falls apart into characters.
            rows = [[*row, *text, " "] for row, text in zip(rows, texts, strict=True)]
        counts = collections.Counter(one for row in rows for one in row)
        known = counts if settings.keep_rare_words else shared_words(rows)
        frequent = (one for one, _ in counts.most_common() if one in known and one != MASK)
        symbols.append(list(frequent)[: settings.vocabulary_size])
    joint = list(dict.fromkeys([*symbols[1], *symbols[0]]))
    return {
        **common_fields(data, settings),  # type: ignore[typeddict-item]
        "metric": scoring.main_metric(data).name,
        "sides": list(data.columns),
        "units_read": list(data.units),
        "symbols": joint,
        "written": len(joint if data.unlabelled else symbols[1]),
        "spells_hangul": spells_hangul,
        "growth": max(1.5, round(float(np.max((lengths[1] - EXTRA_UNITS / 2) / lengths[0])), 2)),
        "mean_lengths": [round(float(own.mean()), 1) for own in lengths],
        "adjacent": 1,
    }


def _as_read(texts: tf.Tensor, spells_hangul: bool) -> tf.Tensor:
    return spelled_hangul(composed(texts)) if spells_hangul else composed(texts)


def _rows(texts: Sequence[str], unit: str, subwords: Sequence[str]) -> Iterator[list[str]]:
    for start in range(0, len(texts), 10_000):
        for row in split(tf.constant(texts[start : start + 10_000]), unit, subwords).numpy():
            yield [symbol.decode() for symbol in row if symbol not in (b"", _ENDING)]
