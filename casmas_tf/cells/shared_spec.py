"""Stands for every cell of a size, in a user's own model."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from casmas_tf.cells.architecture import to_architecture, to_spec
from casmas_tf.cells.shared_cell import SharedCell
from casmas_tf.cells.spec import CellSpec
from casmas_tf.errors import UserError

# `Bidirectional` copies a layer through its config, in which a spec has to be plain data.
_BY_KEY: "weakref.WeakValueDictionary[int, SharedSpec]" = weakref.WeakValueDictionary()
_KEYS = itertools.count()


class SharedSpec:
    """Takes the place of a `CellSpec` in `DagRNN`, which then has weights for every possible edge.

    All layers that were given it run the cell that `use` has chosen last. Changing the cell does
    not trace or compile anything again.

    >>> shared = SharedSpec(nodes=2)
    >>> shared.use("relu,0:sigmoid")
    >>> str(shared.spec)
    'relu,0:sigmoid'

    Attributes:
        cells: The recurrent cells that have been built on it since `begin_model`.
    """

    def __init__(self, nodes: int) -> None:
        if nodes < 1:
            raise UserError(f"nodes must be a positive integer, such as 6, but is {nodes!r}.")
        self.nodes, self.key, self.cells = nodes, next(_KEYS), list[SharedCell]()
        chain = to_architecture(CellSpec(("tanh",) * nodes, tuple(range(nodes - 1))))
        # TensorFlow cannot keep an int32 variable on a GPU.
        self._architecture = tf.Variable(tf.cast(chain, tf.int64), trainable=False)
        self._weights: dict[tuple[Any, ...], keras.Variable] = {}
        _BY_KEY[self.key] = self

    @staticmethod
    def with_key(key: int) -> "SharedSpec":
        if key not in _BY_KEY:
            raise UserError(
                "This model was saved during a search, and has no single cell. Save the model that "
                "search_cell returns instead."
            )
        return _BY_KEY[key]

    @property
    def architecture(self) -> tf.Tensor:
        return tf.cast(self._architecture, tf.int32)

    @property
    def spec(self) -> CellSpec:
        """The cell in use."""
        return to_spec(self.architecture)

    def use(self, cell: CellSpec | str | tf.Tensor) -> None:
        """Chooses a cell by its spec, its text or, also inside a graph, its architecture."""
        cell = CellSpec.parse(cell) if isinstance(cell, str) else cell
        architecture = to_architecture(cell) if isinstance(cell, CellSpec) else cell
        nodes = architecture.shape[0]  # AutoGraph, which a user's model may need, rejects `:=`.
        if nodes != self.nodes:
            raise UserError(f"These weights are for cells of {self.nodes} nodes, and not {nodes}.")
        self._architecture.assign(tf.cast(architecture, tf.int64))

    def begin_model(self) -> None:
        """From now on, new layers share their weights with the earlier models' layers, in order."""
        self.cells = []

    def weight(self, key: tuple[Any, ...], make: Callable[[], keras.Variable]) -> keras.Variable:
        """Returns the weight with this name and shape of the cell that is being built."""
        key = (len(self.cells), *key)
        if key not in self._weights:
            self._weights[key] = make()
        return self._weights[key]


class SearchedCell(SharedCell):
    """The weights of one `DagRNN` that was given a `SharedSpec`."""

    def __init__(self, units: int, spec: SharedSpec, **kwargs: Any) -> None:
        super().__init__(units, spec.nodes, **kwargs)
        self.spec = spec

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.spec.cells.append(self)

    def add_weight(self, *, name: str, shape: tuple[int, ...], **kwargs: Any) -> keras.Variable:
        add = super().add_weight
        return self.spec.weight((name, shape), lambda: add(name=name, shape=shape, **kwargs))
