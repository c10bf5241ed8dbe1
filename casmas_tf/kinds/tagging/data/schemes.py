"""Tags that mark spans, in the schemes IOB1, BIO and BIOES."""

import re
from collections.abc import Sequence
from typing import NamedTuple

OUTSIDE = "O"
_MARK = re.compile(r"([BIESLUM])(?:[-_](.+))?")
_USUAL = {"L": "E", "U": "S", "M": "I"}  # BILOU and BMES are other spellings of BIOES.


class Span(NamedTuple):
    """The tokens from `start` up to, but not including, `end`."""

    label: str
    start: int
    end: int


def fits_a_scheme(tag: str) -> bool:
    return tag == OUTSIDE or bool(_MARK.fullmatch(tag))


def spans_of(tags: Sequence[str]) -> list[Span]:
    """Reads any of the schemes as conlleval does: a stray I or E tag begins a span.

    >>> [tuple(span) for span in spans_of(["I-PER", "I-PER", "B-PER", "O", "S-LOC"])]
    [('PER', 0, 2), ('PER', 2, 3), ('LOC', 4, 5)]
    """
    spans, is_open = list[Span](), False
    for place, tag in enumerate(tags):
        if not (found := _MARK.fullmatch(tag)):
            is_open = False
            continue
        mark, label = _USUAL.get(found[1], found[1]), found[2] or "span"
        if is_open and mark in "IE" and spans[-1].label == label:
            spans[-1] = spans[-1]._replace(end=place + 1)
        else:
            spans.append(Span(label, place, place + 1))
        is_open = mark in "BI"
    return spans


def as_bio(tags: Sequence[str]) -> tuple[str, ...]:
    """Rewrites the tags so that every span begins with B.

    >>> as_bio(["I-PER", "E-PER", "O"])
    ('B-PER', 'I-PER', 'O')
    """
    written = [OUTSIDE] * len(tags)
    for label, start, end in spans_of(tags):
        written[start:end] = [f"B-{label}", *[f"I-{label}"] * (end - start - 1)]
    return tuple(written)


def may_follow(tag: str, earlier: str) -> bool:
    """Returns whether two BIO tags can be neighbours."""
    return not tag.startswith("I-") or tag[2:] == earlier[2:]
