"""Examples that differ in a few words and in their label, as Winograd schemas do."""

import collections
import itertools
from collections.abc import Iterator, Sequence

from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.rewording import split_words

_MOST_WORDS = 3
_MOST_SHARING = 50


def find_twins(pairs: Sequence[Example]) -> list[tuple[int, int]]:
    """Returns the index pairs of twins.

    Twins share one text, and differ in up to three words of the other.

    No example is in two of them.
    """
    sharing = collections.defaultdict(list)
    for place, pair in enumerate(pairs):
        sharing["first", pair.first].append(place)
        sharing["second", pair.second].append(place)
    twins, taken = [], set[int]()
    for place, pair in enumerate(pairs):
        for other in () if place in taken else _near(pair, pairs, sharing):
            if other not in taken and pairs[other].label != pair.label:
                twins.append((place, other))
                taken |= {place, other}
                break
    return twins


def _near(
    pair: Example, pairs: Sequence[Example], sharing: dict[tuple[str, str], list[int]]
) -> Iterator[int]:
    for same, changed in (("first", "second"), ("second", "first")):
        for other in sharing[same, getattr(pair, same)][:_MOST_SHARING]:
            if _are_close(getattr(pair, changed), getattr(pairs[other], changed)):
                yield other


def _are_close(one: str, other: str) -> bool:
    """
    >>> _are_close("The drain is wet.", "The hair is wet."), _are_close("A man eats", "Dogs bark")
    (True, False)
    """
    both = [split_words(text.casefold()) for text in (one, other)]
    before = _common_start(*both)
    after = _common_start(*(words[before:][::-1] for words in both))
    return 0 < max(map(len, both)) - before - after <= min(_MOST_WORDS, before + after)


def _common_start(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, one, other)))
