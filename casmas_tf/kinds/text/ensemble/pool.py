"""Finds the parts of several models that can be one and the same."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

_Part = TypeVar("_Part")


class Pool:
    """Remembers the first part with each name, shapes and `content`."""

    def __init__(self, content: Callable[[tf.Variable], Hashable]) -> None:
        self._content, self._parts = content, dict[Hashable, Any]()

    def first(self, name: str, part: _Part, variables: Sequence[tf.Variable]) -> _Part:
        key = (name, *((tuple(variable.shape), self._content(variable)) for variable in variables))
        return self._parts.setdefault(key, part)

    def variable(self, name: str, variable: tf.Variable) -> tf.Variable:
        return self.first(name, variable, [variable])
