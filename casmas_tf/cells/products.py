"""Mixed precision: matrix products may take bfloat16 inputs, but all results stay float32."""

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

_precision = contextvars.ContextVar("precision", default="float32")


@contextlib.contextmanager
def in_precision(name: str) -> Iterator[None]:
    """Sets the precision of products that are traced in this context, and of their gradients."""
    token = _precision.set(name)
    try:
        yield
    finally:
        _precision.reset(token)


def narrowed(kernel: tf.Tensor) -> tf.Tensor:
    """Casts a kernel to the current precision.

    A compiled function reads the precision from the dtype of its kernel.
    """
    return tf.cast(kernel, _precision.get())


def times(values: tf.Tensor, kernel: tf.Tensor, *, kernel_first: bool = False) -> tf.Tensor:
    """The product in the kernel's type, as float32."""
    values = tf.cast(values, kernel.dtype)
    return tf.cast(kernel @ values if kernel_first else values @ kernel, tf.float32)


def multiply(values: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """The product in the present precision, as float32."""
    return times(values, narrowed(kernel))
