"""A sentence with a tag for each token."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from casmas_tf.data.holdout import content_key
from casmas_tf.errors import UserError


class Sentence(NamedTuple):
    """Tokens and their tags.

    Attributes:
        place: Names the file and the line, for an error message.
        multiwords: Each written word that stands for several of the tokens, with those tokens.
        weight: How much it counts in a loss.
        suggested_as: Why `casmas suggest` picked the sentence, if it did.
    """

    tokens: tuple[str, ...]
    tags: tuple[str, ...]
    place: str
    multiwords: tuple[tuple[str, tuple[str, ...]], ...] = ()
    weight: float = 1.0
    suggested_as: str = ""

    @property
    def content(self) -> str:
        return content_key("".join(self.tokens))


def checked(
    tokens: Sequence[str], tags: Sequence[str], place: str, weight: float = 1.0
) -> Sentence:
    if len(tokens) != len(tags):
        raise UserError(
            f"{place}: there are {len(tokens)} tokens but {len(tags)} tags. Each token needs one "
            f"tag. The sentence is {' '.join(tokens)[:80]!r}."
        )
    if not all(stripped := tuple(tag.strip() for tag in tags)):
        raise UserError(f"{place}: the token {tokens[stripped.index('')]!r} has an empty tag.")
    return Sentence(tuple(tokens), stripped, place, weight=weight)


def split_line(line: str) -> list[str]:
    """Splits at ASCII spaces alone, since a token may be another kind of space."""
    return re.findall(r"[^ \t]+", line)


def with_tabs(tokens: Sequence[str]) -> str:
    """Joins tokens into a text that splits into them again at its tabs."""
    return "\t".join(token.replace("\t", " ") or " " for token in tokens)
