"""Progress bars on stderr."""

import contextlib
from collections.abc import Iterator
from typing import Any

import tqdm

_hiders: list[object] = []


class Bar(tqdm.tqdm):  # type: ignore[type-arg]
    """A bar that leaves no thread behind, and that `hidden` can switch off.

    It is drawn seldom, because a log file keeps every drawing.
    """

    monitor_interval = 0

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        if _hiders:  # Otherwise tqdm's own default holds, which TQDM_DISABLE sets.
            keywords.setdefault("disable", True)
        super().__init__(*arguments, **{"mininterval": 2, **keywords})


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Hides the bars that any thread opens meanwhile, unless they are given `disable=False`."""
    _hiders.append(hider := object())
    try:
        yield
    finally:
        _hiders.remove(hider)
