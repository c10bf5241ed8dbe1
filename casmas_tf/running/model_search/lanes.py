"""The threads in which a process runs trials side by side, each on its own core or device."""

import concurrent.futures
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tensorflow as tf

from casmas_tf import cluster
from casmas_tf.running.run_setup import MOST_LANES
from casmas_tf.training import replicas

_Result = TypeVar("_Result")


class Lanes(concurrent.futures.ThreadPoolExecutor):
    """Under `--distribute=mirrored` there is one lane for each device.

    Attributes:
        total: How many lanes all workers have together.
    """

    def __init__(self, threads: int) -> None:
        devices = replicas.mirrored_devices() or [""] * min(threads, MOST_LANES)
        self._free, self._own = itertools.cycle(devices), threading.local()
        super().__init__(len(devices), initializer=self._take_device)
        self.total = sum(cluster.gather(len(devices)))

    def _take_device(self) -> None:
        self._own.device = next(self._free)

    def start(
        self, work: Callable[..., _Result], *arguments: Any
    ) -> concurrent.futures.Future[_Result]:
        """Calls `work` in the first lane that is free."""

        def on_device() -> _Result:
            with tf.device(self._own.device) if self._own.device else contextlib.nullcontext():
                return work(*arguments)

        return self.submit(on_device)


@contextlib.contextmanager
def on_its_own() -> Iterator[None]:
    """Inside this context, a process trains on its own devices and talks to no other worker."""
    with cluster.joined(cluster.Cluster()), replicas.within_process():
        yield
