"""The processes of a run. All run the same program, and only the first, the chief, touches files.

Every process must make the same calls to this module, in the same order. A new thread is on its
own, so it can train while the main thread talks to the other processes.
"""

import contextlib
import contextvars
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from casmas_tf.errors import UserError

_Value = TypeVar("_Value")


class Cluster:
    """A cluster of a single process. `training.workers` subclasses it for several."""

    rank, size = 0, 1

    def gather(self, message: bytes) -> list[bytes]:
        """Each process's message, in the order of their ranks."""
        return [message]

    def wait_before_exit(self) -> None:
        """Waits until every process has received the last message.

        A process that exits sooner can cut that message off, and the others then report a lost
        worker. Call this only where all processes stop together: it counts as a message itself.
        """


_ALONE = Cluster()
_joined = contextvars.ContextVar("cluster", default=_ALONE)


def current() -> Cluster:
    return _joined.get()


@contextlib.contextmanager
def joined(cluster: Cluster) -> Iterator[None]:
    token = _joined.set(cluster)
    try:
        yield
    finally:
        _joined.reset(token)


def is_chief() -> bool:
    return current().rank == 0


def gather(value: _Value) -> list[_Value]:
    """Returns the value of each process, in rank order. Values are sent as JSON."""
    return [json.loads(message) for message in current().gather(json.dumps(value).encode())]


def on_chief(work: Callable[..., _Value], *arguments: Any) -> _Value:
    """Calls `work` only on the chief. Every process gets its result, or raises its `UserError`."""
    if current().size == 1:
        return work(*arguments)
    outcome: dict[str, Any] = {}
    if is_chief():
        try:
            with joined(Cluster()):
                outcome["result"] = work(*arguments)
        except UserError as error:
            outcome["error"] = str(error)
    outcome = gather(outcome)[0]
    if "error" in outcome:
        current().wait_before_exit()
        raise UserError(outcome["error"])
    return outcome["result"]
