"""Lets the command go on in a fresh process, because TensorFlow never frees what XLA has compiled.

That is about 80 MB for each width of a cell. A resumed run gives the same result.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_MOST_GROWTH = 300_000_000
_STATM = Path("/proc/self/statm")

_sizes: list[int] | None = None


class _Restart(Exception):
    """It closes the run's folder on its way up."""


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """It has no effect unless the process was started with the arguments that it is running."""
    global _sizes
    is_own = sys.orig_argv[1 - len(sys.argv) :] == sys.argv[1:]
    _sizes = [] if is_own and _STATM.exists() else None
    try:
        yield
    except _Restart:
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    finally:
        _sizes = None


def restart_if_grown() -> None:
    """Call it when all work is saved. It compares the memory in use with that at its first call."""
    if _sizes is not None:
        _sizes.append(int(_STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
        if _sizes[-1] - _sizes[0] > _MOST_GROWTH:
            raise _Restart
