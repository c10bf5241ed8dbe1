"""Decides when glibc hands freed memory back to the system."""

import contextlib
import ctypes
import gc
import platform
from collections.abc import Iterator

_WIDE_UNITS = 256
# The options of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8
_KEEPING = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0, _ARENA_MAX: 1}
_RETURNING = {_MMAP_THRESHOLD: 2**21, _TRIM_THRESHOLD: 2**25, _ARENA_MAX: 1}
# Once an option is set, glibc no longer raises the thresholds itself. It would end at these.
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 65536}


@contextlib.contextmanager
def memory_for(units: int, *, grows: bool = False) -> Iterator[None]:
    """Stops glibc from handing each freed array back to the system, if the cell is wide.

    Otherwise Linux clears every page of those arrays again in every step. At 1024 units that takes
    a fifth of the step. Only threads that start inside this context gain, so enter it before
    TensorFlow runs its first op. With another C library, nothing changes.

    Args:
        grows: Whether the cell gets wider from task to task. Its arrays then never fit where
            earlier ones were, so large ones are handed back at once.
    """
    if not (grows or units >= _WIDE_UNITS) or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option, value in (_KEEPING if units >= _WIDE_UNITS else _RETURNING).items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in _USUAL.items():
            libc.mallopt(option, value)
        release_freed()


def collect_garbage() -> None:
    """Frees the graphs and models of a stage that has ended, which refer to each other."""
    gc.collect()
    release_freed()


def release_freed() -> None:
    """Each thread keeps what it has freed for itself, so the peaks of a run's stages add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
