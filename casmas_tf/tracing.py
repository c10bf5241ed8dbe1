"""Shortens the time that goes into preparing graphs. Every trial of a search has its own."""

import contextlib
import contextvars
import functools
import gc
import itertools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar, cast

import tensorflow as tf
from tensorflow.python.eager import context

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_runs = itertools.count()
_lasting = list[Any]()
_shared = contextvars.ContextVar[dict[Any, Any] | None]("shared", default=None)


def forgettable(function: Any) -> Any:
    """Registers a module's `tf.function`, which keeps a trace for every shape that it has seen."""
    _lasting.append(function)
    return function


def forget_traces() -> None:
    """Frees those traces. That pays when a model has grown out of its shapes."""
    for function in _lasting:
        with function._lock:  # Another thread may be tracing it.
            function._function_cache.clear()


def traced_once(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Lets all graphs that call `function` with the same shapes share one trace of it.

    Python takes about half a millisecond to add an op to a graph. TensorFlow inlines the call, so
    the graph runs as fast as before.

    The trace outlives its caller, so `function` must get all tensors and variables as arguments.
    Eager calls are not traced, because their shapes change from call to call.
    """

    @functools.wraps(function)
    def without_variables(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        result = function(*arguments, **options)
        # TensorFlow takes an argument that was loaded from a SavedModel for the trace's own
        # variable, and would refuse every later call once that variable is freed.
        tf.compat.v1.get_default_graph()._watched_variables.clear()
        return result

    traced = forgettable(tf.function(without_variables, autograph=False))
    traced._omit_frequent_tracing_warning = True  # A trace for each shape is what is wanted.

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        own = traced if tf.inside_function() else function
        return cast(_Result, own(*arguments, **options))

    return call


@contextlib.contextmanager
def functions_shared() -> Iterator[None]:
    """Inside this context, graphs call one copy of each function that is `shared_in_exports`."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def shared_in_exports(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keeps a large function out of each task's graph in the export of many tasks.

    That export would otherwise take seconds a task to write, and as long again to load.
    """

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if (shared := _shared.get()) is None:
            return function(*arguments, **options)
        if function not in shared:
            shared[function] = tf.function(
                function,
                autograph=False,
                reduce_retracing=True,
                experimental_attributes={"_noinline": True},
            )
            shared[function]._omit_frequent_tracing_warning = True
        return cast(_Result, shared[function](*arguments, **options))

    return call


@contextlib.contextmanager
def lightly_optimized() -> Iterator[None]:
    """For the graphs that this thread calls, skips the passes that do not speed up a training step.

    TensorFlow optimizes a graph in its first call, which then takes a third less time.
    """
    options, config = context.context().function_call_options, tf.compat.v1.ConfigProto()
    config.ParseFromString(usual := options.config_proto_serialized)
    passes = config.graph_options.rewrite_options
    passes.meta_optimizer_iterations, passes.memory_optimization = passes.ONE, passes.NO_MEM_OPT
    passes.shape_optimization = passes.loop_optimization = passes.OFF
    options.config_proto_serialized = config
    try:
        yield
    finally:
        options.config_proto_serialized = tf.compat.v1.ConfigProto.FromString(usual)


@contextlib.contextmanager
def old_objects_frozen() -> Iterator[None]:
    """Hides the objects that exist so far, such as TensorFlow's modules, from the collector.

    Tracing makes so many objects that Python would look through all of them every few seconds.
    Only the first run of a process does this. A later one would hide the earlier runs' garbage.
    """
    if next(_runs):
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
