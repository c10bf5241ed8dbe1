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

from casmas_tf.errors import UserError
from casmas_tf.files import without_wildcards

_TIMINGS = 30


class Served(NamedTuple):
    """`seconds` gives the time that a request with these inputs takes."""

    inputs: Mapping[str, tf.TensorSpec]
    seconds: Callable[[Mapping[str, Any]], float]


@contextlib.contextmanager
def served(path: Path) -> Iterator[Served]:
    with contextlib.closing(tf.compat.v1.Session(graph=tf.Graph())) as session:
        try:
            with session.graph.as_default(), without_wildcards(path) as readable:
                loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(readable))
        except (OSError, ValueError, RuntimeError, tf.errors.OpError) as error:
            raise UserError(f"The model in {path} is damaged: {error}") from None
        signature = loaded.signature_def["serving_default"]
        fetches = [tensor.name for tensor in signature.outputs.values()]

        def seconds(request: Mapping[str, Any]) -> float:
            feed = {signature.inputs[name].name: values for name, values in request.items()}
            began = time.perf_counter()
            session.run(fetches, feed)
            return time.perf_counter() - began

        specs = {n: tf.TensorSpec(t.tensor_shape, t.dtype) for n, t in signature.inputs.items()}
        yield Served(specs, seconds)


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
