"""Which cell an encoder or a decoder runs, so that the models around them need not know."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.spec import CellSpec


class ActiveCell:
    """Either one fixed cell, or during a search any cell with a given number of nodes.

    A search chooses the cell for a stretch of code, in a graph or outside one:

        with active.running(architecture):
            loss = task.loss(batch, seed)

    The choice holds for the calling thread alone, so several devices can each try a cell.
    """

    def __init__(self, cell: CellSpec | int) -> None:
        self.nodes = cell if isinstance(cell, int) else cell.nodes
        self.equations = "" if isinstance(cell, int) else cell.equations
        self._fixed = None if isinstance(cell, int) else to_architecture(cell)
        self._chosen = threading.local()

    @property
    def architecture(self) -> tf.Tensor:
        chosen, may_be_traced = getattr(self._chosen, "cell", (self._fixed, True))
        if chosen is None:
            raise RuntimeError("These weights serve any cell. Choose one with `running`.")
        if tf.inside_function() and not may_be_traced:
            raise RuntimeError("This graph would keep one cell for good. Make it with `traced`.")
        return chosen

    @contextlib.contextmanager
    def running(self, architecture: tf.Tensor) -> Iterator[None]:
        before = getattr(self._chosen, "cell", (self._fixed, True))
        self._chosen.cell = architecture, tf.inside_function()
        try:
            yield
        finally:
            self._chosen.cell = before

    def traced(
        self, function: Callable[..., Any], signature: Sequence[tf.TensorSpec]
    ) -> Callable[..., Any]:
        """Like `tf.function`, but one trace serves every cell that is running at a later call."""

        def with_cell(architecture: tf.Tensor, *arguments: tf.Tensor) -> Any:
            with self.running(architecture):
                return function(*arguments)

        specs = [tf.TensorSpec([self.nodes, 4], tf.int32), *signature]
        graph = tf.function(with_cell, input_signature=specs, autograph=False)
        return lambda *arguments: graph(self.architecture, *arguments)
