"""The devices that share a step, in this process and in those of its cluster.

Variables are ordinary ones, made outside the strategy's scope: a process keeps one copy, on its
first device, and updates it once from the summed gradients. So all else is as on one device.
"""

import concurrent.futures
import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from casmas_tf import cluster

_Item = TypeVar("_Item")
_spread = contextvars.ContextVar[tf.distribute.Strategy | None]("strategy", default=None)


@contextlib.contextmanager
def spread_over(strategy: tf.distribute.Strategy) -> Iterator[None]:
    """Runs the steps that this thread traces inside this context on the replicas of `strategy`."""
    token = _spread.set(strategy)
    try:
        yield
    finally:
        _spread.reset(token)


def within_process() -> contextlib.AbstractContextManager[None]:
    """Leaves a strategy that needs other workers for one device, and keeps a mirrored one."""
    return spread_over(_strategy() if mirrored_devices() else tf.distribute.get_strategy())


def mirrored_devices() -> Sequence[str]:
    """Returns the devices of `--distribute=mirrored`, and otherwise none."""
    is_mirrored = isinstance(_strategy(), tf.distribute.MirroredStrategy)
    return _strategy().extended.worker_devices if is_mirrored else ()


def count() -> int:
    return _strategy().num_replicas_in_sync


def summed(work: Callable[[tf.Tensor | int], Any]) -> Any:
    """Runs `work(replica)` on every replica inside the graph, and sums the results."""
    if count() == 1:
        return work(0)
    strategy = _strategy()
    parts = strategy.run(lambda: work(tf.distribute.get_replica_context().replica_id_in_sync_group))
    return tf.nest.map_structure(lambda part: strategy.reduce("SUM", part, None), parts)


def share(size: tf.Tensor | int, replica: tf.Tensor | int) -> tuple[Any, Any]:
    """Returns the start and the end of a replica's share of `size` items."""
    return size * replica // count(), size * (replica + 1) // count()


def each(work: Callable[[_Item], Any], items: Sequence[_Item]) -> list[Any]:
    """Runs `work` on one item per replica. The results must be JSON values."""
    if count() == 1:
        return list(map(work, items))
    devices = _strategy().extended.worker_devices

    def on_device(device: str, item: _Item) -> Any:
        with tf.device(device):
            return work(item)

    first = sum(cluster.gather(len(devices))[: cluster.current().rank])
    with concurrent.futures.ThreadPoolExecutor(len(devices)) as pool:
        own = list(pool.map(on_device, devices, items[first:]))
    return [result for results in cluster.gather(own) for result in results]


def _strategy() -> tf.distribute.Strategy:
    return _spread.get() or tf.distribute.get_strategy()
