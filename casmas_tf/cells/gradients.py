"""`tf.custom_gradient` without its memory leak."""

import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.ops import gradient_registry


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Works like `tf.custom_gradient`, but lets a graph that has traced the function be freed.

    TensorFlow enters each traced call in a global registry, and never removes it. The entry would
    keep the graph alive, and with it the model's weights and the optimizer's moments. So the
    operation takes over the gradient function, and the registry keeps only a weak reference.
    """
    decorated = tf.custom_gradient(function)

    def call(*arguments: Any) -> Any:
        outputs = decorated(*arguments)
        if not tf.executing_eagerly():
            operation = tf.nest.flatten(outputs)[0].op
            entry = gradient_registry._registry[operation.get_attr("_gradient_op_type").decode()]
            operation.gradient_function = entry["type"]
            entry["type"] = weakref.proxy(operation.gradient_function)
        return outputs

    return call
