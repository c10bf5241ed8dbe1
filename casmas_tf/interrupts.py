"""Delays SIGTERM and Ctrl-C until the run can be saved."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interrupted(KeyboardInterrupt):
    """A signal has ended the run. `number` is the signal's."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@dataclasses.dataclass
class _State:
    deferrals: int = 0
    pending: int = 0


_state = _State()


def pending() -> int:
    """The number of the signal that is waiting, or 0."""
    return _state.pending


@contextlib.contextmanager
def handled() -> Iterator[None]:
    """Turns both signals into `Interrupted`, unless the program has a handler of its own."""
    taken = {
        number: handler
        for number, handler in _DEFAULT_HANDLERS.items()
        if signal.getsignal(number) == handler
        and threading.current_thread() is threading.main_thread()
    }
    for number in taken:
        signal.signal(number, _receive)
    try:
        yield
    finally:
        for number, handler in taken.items():
            signal.signal(number, handler)
            _state.pending = 0


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Delays a first signal until the end of this context. A second signal is raised at once."""
    _state.deferrals += 1
    try:
        yield
    finally:
        _state.deferrals -= 1
    if _state.pending and not _state.deferrals:
        raise Interrupted(_state.pending)


def _receive(number: int, frame: FrameType | None) -> None:
    if _state.pending or not _state.deferrals:
        raise Interrupted(number)
    _state.pending = number
