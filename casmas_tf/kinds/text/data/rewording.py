"""Changes to a text whose effect on its meaning is known."""

import random
import re

from casmas_tf.data.words import UNSPACED

_WORD = re.compile(rf"\S*\[\[.*?\]\]\S*|[{UNSPACED}]|[^\s{UNSPACED}]+", re.DOTALL)
_AUXILIARY = r"is|are|was|were|am|will|would|can|could|should|must"
_NEGATED = re.compile(rf"\b({_AUXILIARY})(?: not\b| ?n['\u2019]t\b)", re.IGNORECASE)
_PLAIN = re.compile(rf"\b(?:{_AUXILIARY})\b", re.IGNORECASE)
_OTHER_NEGATION = re.compile(
    r"\b(?:no|not|never|nobody|none|nothing|nowhere|neither|cannot)\b|n['\u2019]t\b", re.IGNORECASE
)


def split_words(text: str) -> list[str]:
    """Splits at spaces, and around each character of an unspaced script. Marks stay attached.

    >>> split_words("The [[old dog]], asleep")
    ['The', '[[old dog]],', 'asleep']
    """
    return _WORD.findall(text)


def shuffled(text: str, generator: random.Random) -> str:
    return " ".join(sorted(split_words(text), key=lambda _: generator.random()))


def negated(text: str) -> str | None:
    """Puts "not" after an English auxiliary verb, or takes it away. None where that is unsafe.

    >>> negated("A man is cooking."), negated("It isn't red"), negated("Nobody is cooking")
    ('A man is not cooking.', 'It is red', None)
    """
    plain, removed = _NEGATED.subn(r"\1", text, count=1)
    if _OTHER_NEGATION.search(plain):
        return None
    if removed:
        return plain
    changed, added = _PLAIN.subn(r"\g<0> not", text, count=1)
    return changed if added else None
