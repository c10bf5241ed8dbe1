"""What an export costs: its weights, and its time in a session as TF Serving runs it."""

import contextlib
import math
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.export.saved_models import DEFAULT
from casmas_tf.export.sessions import Session
from casmas_tf.files import without_wildcards

_TIMINGS = 30


class Served(NamedTuple):
    """`seconds` gives the time that a request with these inputs takes."""

    inputs: Mapping[str, tf.TensorSpec]
    seconds: Callable[[Mapping[str, Any]], float]


@contextlib.contextmanager
def served(path: Path) -> Iterator[Served]:
    with contextlib.closing(Session(path)) as session:

        def seconds(request: Mapping[str, Any]) -> float:
            began = time.perf_counter()
            session.run(DEFAULT, request)
            return time.perf_counter() - began

        yield Served(session.input_specs(DEFAULT), seconds)


def latency_of(answer: Callable[[], object]) -> float:
    """Times a call repeatedly, and returns the lower quartile in milliseconds.

    The slower calls are left out, because another trial may be using the cores.
    """
    return 1000 * statistics.quantiles(timeit.repeat(answer, number=1, repeat=_TIMINGS))[0]


def weight_count(path: Path) -> int:
    """With those of a frozen encoder or backbone."""
    with without_wildcards(path) as readable:
        stored = tf.train.load_checkpoint(str(readable / "variables" / "variables"))
    types, shapes = stored.get_variable_to_dtype_map(), stored.get_variable_to_shape_map()
    return sum(math.prod(shape) for name, shape in shapes.items() if types[name].is_floating)
