"""Tells from some texts in which units they should be read and written."""

import collections
import re
import statistics
from collections.abc import Sequence

from casmas_tf.data.words import UNSPACED

CHARACTERS, SYMBOLS, SUBWORDS = "characters", "symbols", "subwords"

_SENTENCE_WORDS, _UNSPACED_SENTENCE, _WORD_LENGTH = 4, 10, 2.5
_MOST_SYMBOLS, _MOST_NEW_SYMBOLS = 1000, 0.005


def unit_of(texts: Sequence[str]) -> str:
    """Fields that are very short, or come from a closed set, are symbols.

    >>> [unit_of([text]) for text in ("chat", "ʃ a", "The cat sat on the mat.")]
    ['characters', 'symbols', 'subwords']
    """
    fields = collections.Counter(field for text in texts for field in text.split())
    if fields.total() < 1.5 * len(texts):
        return CHARACTERS
    new_share = list(fields.values()).count(1) / fields.total()
    is_closed = len(fields) <= _MOST_SYMBOLS and new_share < _MOST_NEW_SYMBOLS
    if is_closed or statistics.fmean(map(len, fields.elements())) < _WORD_LENGTH - 0.5:
        return SYMBOLS
    return SUBWORDS if fields.total() >= _SENTENCE_WORDS * len(texts) else CHARACTERS


def are_sentences(texts: Sequence[str]) -> bool:
    fields = [field for text in texts for field in text.split()]
    has_words = statistics.fmean(map(len, fields or [""])) >= _WORD_LENGTH
    return (has_words and len(fields) >= _SENTENCE_WORDS * len(texts)) or are_unspaced(texts)


def are_unspaced(texts: Sequence[str]) -> bool:
    return len(re.findall(f"[{UNSPACED}]", "".join(texts))) >= _UNSPACED_SENTENCE * len(texts)


def units_in(text: str, unit: str) -> float:
    """Estimates a text's length."""
    fields = text.count(" ") + 1
    return {CHARACTERS: len(text), SYMBOLS: fields, SUBWORDS: 0.7 * fields + 0.13 * len(text)}[unit]
