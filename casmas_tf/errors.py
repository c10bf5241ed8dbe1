"""The error that a user can put right."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """A mistake in a flag, a file or a folder. The message names the cause and the remedy."""


class Damaged(UserError):
    """A file of ours can no longer be read."""


class NotInstalled(UserError):
    """An optional package is missing."""


class NothingNew(UserError):
    """A task has already learned every row that it is given to add."""


class WorkerLost(RuntimeError):
    """Another process of the cluster has gone. Nobody has made a mistake."""


class Diverged(UserError):
    """Training has stopped making finite steps."""


def abridged(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """Lists the first items for a message.

    >>> abridged([1, 2, 3], 2)
    '1, 2, ...'
    """
    return separator.join([*map(str, items[:most]), *(["..."] if items[most:] else [])])


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the closest known word, or nothing if none is close."""
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{matches[0]}?" if matches else ""
