"""Traces a part that many graphs have in common only once."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import tensorflow as tf

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def traced_once(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Lets all graphs that call `function` with the same shapes share one trace of it.

    Python takes about half a millisecond to add an op to a graph, and every trial of a search
    builds its own graphs. TensorFlow inlines the call, so the graph runs as fast as before.

    The trace is kept for good, so `function` must get all tensors and variables as arguments.
    Eager calls are not traced, because their shapes change from call to call.
    """
    traced = tf.function(function, autograph=False)
    traced._omit_frequent_tracing_warning = True  # A trace for each shape is what is wanted.

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        own = traced if tf.inside_function() else function
        return cast(_Result, own(*arguments, **options))

    return call
