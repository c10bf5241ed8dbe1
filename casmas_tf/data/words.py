"""The rules that split text into words. `preprocessing.words` applies them in TensorFlow."""

import collections
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import regex

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u309f\u3400-\u9fff"
"""The ranges of Thai, Lao, Burmese, Khmer, Hiragana and Han, which are written without spaces."""

OPENING, CLOSING = "[[", "]]"
"""The brackets that mark the words an example asks about, as in "the river [[bank]]"."""

FULL_WIDTH, TO_ORDINARY_WIDTH = (0xFF01, 0xFF5E), 0x21 - 0xFF01
"""The code points of full-width ASCII, which tokenizer 2 shifts to ordinary ASCII."""

# Both tables are by the tokenizer's version. A stored model keeps the version that it learned with.
SPACES = {1: r"[\p{Z}\p{Cc}]", 2: "[\\p{Z}\\p{Cc}\u200b]"}
SPACES[3] = SPACES[2]
_HAN, _MARK = r"[\p{Han}\p{Hiragana}]", r"[^\p{L}\p{N}\p{M} ]"
_CLUSTER = r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\p{M}*"
OWN_TOKENS = {
    1: rf"n't\b|{_HAN}|{_MARK}",
    2: rf"n't\b|{_HAN}|{_CLUSTER}|{_MARK}",
    3: rf"n't\b|{_HAN}|{_CLUSTER}|{_MARK}",
}
"""Separate tokens: "n't", a letter of an unspaced script with its vowel signs, and punctuation."""


COMPOSING = 3
"""From this version on, a tokenizer reads canonically equal texts alike, as their NFC."""


def own_tokens_pattern(version: int) -> str:
    """Returns `OWN_TOKENS` for other engines. In TensorFlow, a word's end knows only ASCII."""
    return OWN_TOKENS[version].replace(r"\b", "(?![0-9A-Za-z_])")


_NARROW = {code: code + TO_ORDINARY_WIDTH for code in range(FULL_WIDTH[0], FULL_WIDTH[1] + 1)}
_OWN_TOKENS = {version: regex.compile(own_tokens_pattern(version)) for version in OWN_TOKENS}
_SPACES = {version: regex.compile(pattern) for version, pattern in SPACES.items()}


def composes(description: Mapping[str, Any]) -> bool:
    """Returns whether the described model brings its texts into NFC."""
    return bool(description.get("tokenizer", 1) >= COMPOSING)


def words_of(text: str, version: int = 3, *, lower: bool = True) -> list[str]:
    """Splits a text as a model does, but without TensorFlow.

    >>> words_of("A dog isn't \uff28ere.")
    ['a', 'dog', 'is', "n't", 'here', '.']
    """
    text = unicodedata.normalize("NFC", text) if version >= COMPOSING else text
    text = (text.translate(_NARROW) if version > 1 else text).replace("\u2019", "'")
    text = text.lower() if lower else text
    return _OWN_TOKENS[version].sub(r" \g<0> ", _SPACES[version].sub(" ", text)).split()


def shared_words(rows: Iterable[Iterable[str]]) -> set[str]:
    """Returns the words that occur in more than one row. An export may hold no others.

    >>> shared_words([["to", "ann", "ann"], ["to", "bob"]])
    {'to'}
    """
    counts = collections.Counter(word for row in rows for word in set(row))
    return {word for word, count in counts.items() if count > 1}
