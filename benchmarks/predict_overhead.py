"""Times an estimator's `predict` on one row, beside the call of the SavedModel that it holds.

    python -m benchmarks.predict_overhead MODEL [MODEL ...]

A model is anything that `casmas_tf.load` opens as an estimator of texts without further columns,
such as `sick-classifier`, or as a tagger. The two calls take turns, so that a busy machine slows
both. The SavedModel is given ready tensors, and its outputs are not read. A model takes about ten
seconds, and its ratio should be below 1.5.
"""

import statistics
import sys
import time
from collections.abc import Callable

import tensorflow as tf

import casmas_tf
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.settings import ModelChoice

_TEXT = "A man is playing a guitar on the street"
_WARM_UP, _REPEATS = 50, 1000


def median_ms(*calls: Callable[[], object]) -> list[float]:
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(_WARM_UP + _REPEATS):
        for call, times in zip(calls, seconds, strict=True):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return [1000 * statistics.median(times[_WARM_UP:]) for times in seconds]


def measure(name: str) -> str:
    estimator, saved_model = casmas_tf.load(name), find_model(ModelChoice(model=name)).loaded
    serve = saved_model.signatures["serving_default"]
    inputs = {key: tf.constant([_TEXT]) for key in serve.structured_input_signature[1]}
    rows = [_TEXT if len(inputs) == 1 else (_TEXT, _TEXT)]
    bare, whole = median_ms(lambda: serve(**inputs), lambda: estimator.predict(rows))
    return f"{name}: SavedModel {bare:.3f} ms, predict {whole:.3f} ms, ratio {whole / bare:.2f}"


if __name__ == "__main__":
    for model in sys.argv[1:]:
        print(measure(model))
