"""Lays out text for a terminal."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

Rows = Sequence[Sequence[str]]

_WIDTH = 80


def table(rows: Rows, gap: int = 3) -> Iterator[str]:
    """Yields the rows as lines with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (text.ljust(width) for text, width in zip(row, widths, strict=True))
        yield (" " * gap).join(cells).rstrip()


def wrapped(rows: Rows) -> Rows:
    """Wraps the text of the last column onto further rows."""
    return [
        [*(first if number == 0 else [""] * len(first)), line]
        for *first, text in rows
        for number, line in enumerate(
            textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False) or [""]
        )
    ]


def printable(text: str) -> str:
    """Spells out control characters, so that a label cannot send commands to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def counted(count: float, unit: str) -> str:
    return f"{count:g} {unit}{'' if count == 1 else 's'}"


def in_words(names: Iterable[str]) -> str:
    """Joins names as a sentence does.

    >>> in_words("abc"), in_words("a")
    ('a, b and c', 'a')
    """
    listed = list(names)
    return " and ".join(filter(None, [", ".join(listed[:-1]), *listed[-1:]]))
