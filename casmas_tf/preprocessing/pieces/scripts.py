"""Chooses a vocabulary's pieces by script, so that the choice tells nothing of the words seen."""

import collections
import functools
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import regex
from regex import _regex_core

_SHARED = ("Common", "Inherited")  # Digits, punctuation, emoji and most accents.


def scripts_of(texts: Iterable[str]) -> list[str]:
    """Returns Latin and the Unicode scripts that occur in at least two of the texts, sorted.

    >>> scripts_of(["你好", "好", "да"])
    ['Han', 'Latin']
    """
    counts = collections.Counter(
        script for text in texts if not text.isascii() for script in set(map(_script, set(text)))
    )
    return sorted({"Latin", *(script for script, n in counts.items() if n > 1)} - set(_SHARED))


def pieces_in(pieces: Sequence[str], scripts: Collection[str]) -> np.ndarray:
    """Returns the ids of the pieces whose characters are all in these scripts, or shared by many.

    >>> pieces_in(["##ing", "да", "?", "好"], ["Han", "Latin"]).tolist()
    [0, 2, 3]
    """
    allowed = {*scripts, *_SHARED}
    letters = {letter for letter in set("".join(pieces)) if _script(letter) in allowed}
    return np.flatnonzero(list(map(letters.issuperset, pieces)))


@functools.cache
def _script(character: str) -> str:
    return _any_script().match(character).lastgroup


@functools.cache
def _any_script() -> regex.Pattern:
    """Returns a pattern with a group for each script. `regex` has no public list of them."""
    names: dict[int, str] = {}
    for name, number in _regex_core.PROPERTIES["SCRIPT"][1].items():
        names.setdefault(number, name.title())  # The full name comes before its abbreviations.
    return regex.compile("|".join(rf"(?P<{name}>\p{{Script={name}}})" for name in names.values()))
