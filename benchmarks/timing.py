"""Times traced steps, and the machine's rate of matrix products."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

Work = Callable[[tf.Tensor], Any]
"""It takes the number of a batch."""
Times = tuple[float, ...]


def timer(works: Sequence[Work], repeats: int) -> Callable[[], Times]:
    """Compiles the works. Each call of the result gives their medians on the next batches."""
    numbers = itertools.count()

    def seconds(work: Work) -> float:
        number = tf.constant(next(numbers), tf.int64)
        start = time.perf_counter()
        tf.nest.map_structure(lambda result: result.numpy(), work(number))
        return time.perf_counter() - start

    for work in works:
        seconds(work)
    return lambda: tuple(statistics.median(seconds(work) for _ in range(repeats)) for work in works)


def product_rate() -> Callable[[], float]:
    """Each call of the result measures the operations a second of one large XLA product."""
    square = tf.random.normal([2048, 2048])
    product = tf.function(lambda matrix: matrix @ matrix, jit_compile=True)
    time_product = timer([lambda _: product(square)] * 2, repeats=9)
    return lambda: 2 * 2048**3 / min(time_product())
