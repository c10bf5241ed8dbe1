"""Turns a user's arrays or `tf.data.Dataset` into batches that a search can resume."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.training.steps import batch_indices, steps_per_epoch

ONLY = "data"
"""The name of a lone data set."""


class Feed:
    """One split: a tuple (x, y) or (x, y, sample_weight) of arrays, or a batched data set.

    Attributes:
        whole: The batches of one pass.
        steps: The number of those batches.
        fingerprint: Tells whether a resumed search has the same data. A `tf.data.Dataset` may
            shuffle, so only its shapes and its length count.
    """

    def __init__(self, data: Any, title: str, batch_size: int) -> None:
        self._batch_size, self._arrays = batch_size, None
        if isinstance(data, tf.data.Dataset):
            self.steps = _length(data, title)
            self.whole = data.apply(tf.data.experimental.assert_cardinality(self.steps))
            self.fingerprint = f"{self.steps} batches of {data.element_spec}"
        else:
            arrays, self._size = _checked(data, title)
            with tf.device("CPU:0"):  # That is where tf.data gathers the batches.
                self._arrays = tf.nest.map_structure(tf.constant, arrays)
            self.whole = tf.data.Dataset.from_tensor_slices(self._arrays).batch(batch_size)
            self.steps, self.fingerprint = steps_per_epoch(self._size, batch_size), _digest(arrays)
        if not self.steps:
            raise UserError(f"{title} has no examples.")

    def endless(self, first: int, seed: int) -> tf.data.Dataset:
        """Returns the batches from number `first` on. Arrays are shuffled anew for each pass."""
        if self._arrays is None:
            return self.whole.repeat().skip(first % self.steps)

        def batch(number: tf.Tensor) -> Any:
            rows = batch_indices(self._size, self._batch_size, seed, number)
            return tf.nest.map_structure(lambda array: tf.gather(array, rows), self._arrays)

        return tf.data.Dataset.counter(first).map(batch)


def feeds_by_name(data: Any, title: str, batch_size: int) -> dict[str, Feed]:
    """Accepts one data set, or several in a dictionary or a list."""
    if isinstance(data, list) and all(isinstance(one, tuple | tf.data.Dataset) for one in data):
        data = {str(place): one for place, one in enumerate(data)}
    if not isinstance(data, Mapping):
        return {ONLY: Feed(data, title, batch_size)}
    if not data:
        raise UserError(f"{title} has no data set.")
    return {str(name): Feed(one, f"{title}[{name!r}]", batch_size) for name, one in data.items()}


def _checked(data: Any, title: str) -> tuple[tuple[Any, ...], int]:
    """Returns the arrays and their number of rows. A list of inputs becomes a tuple."""
    if not isinstance(data, tuple | list) or not 1 <= len(data) <= 3:
        raise UserError(
            f"{title} must be a tuple (x, y) of arrays or a batched tf.data.Dataset, but is a "
            f"{type(data).__name__}."
        )

    def as_arrays(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {name: as_arrays(one) for name, one in part.items()}
        if isinstance(part, tuple | list) and part and all(getattr(a, "shape", ()) for a in part):
            return tuple(map(as_arrays, part))
        array = np.asarray(part)
        return array.astype(np.float32) if array.dtype == np.float64 else array

    arrays = tuple(map(as_arrays, data))
    sizes = [len(array) for array in tf.nest.flatten(arrays)]
    if len(set(sizes)) > 1:
        raise UserError(f"The arrays of {title} must have equally many rows, but have {sizes}.")
    return arrays, sizes[0]


def _length(data: tf.data.Dataset, title: str) -> int:
    known = int(data.cardinality())
    if known == tf.data.INFINITE_CARDINALITY:
        raise UserError(f"{title} never ends. Leave out repeat(), or cut it with take().")
    return known if known >= 0 else int(data.reduce(0, lambda count, _: count + 1))


def _digest(arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in tf.nest.flatten(arrays):
        digest.update(f"{array.shape}".encode())
        digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return digest.hexdigest()
