"""Users' text in Markdown, for TensorBoard and for zoo pages."""

import re
from collections.abc import Sequence

# An underscore inside a word is no markup, and neither are brackets that no address follows.
_MARKUP = re.compile(r"[\\`*<>&|#~$]|(?<![^\W_])_|_(?![^\W_])|\](?= ?[(\[:])|^[-+=]")


def as_text(text: str) -> str:
    """Character references read the same in every dialect, and are never markup.

    >>> as_text("![a](b) <i>| _x_y [B]")
    '![a&#93;(b) &#60;i&#62;&#124; &#95;x_y [B]'
    """
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading."""
    heading, *body = ([as_text(text) for text in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *body])
