"""Progress bars on stderr."""

import contextlib
from collections.abc import Iterator
from typing import Any

import tqdm

_hiders: list[object] = []


class Bar(tqdm.tqdm):  # type: ignore[type-arg]
    """A bar that leaves no thread behind, and that `hidden` can switch off."""

    monitor_interval = 0

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **{"disable": bool(_hiders), **keywords})


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Hides the bars that any thread opens meanwhile, unless they are given `disable=False`."""
    _hiders.append(hider := object())
    try:
        yield
    finally:
        _hiders.remove(hider)
