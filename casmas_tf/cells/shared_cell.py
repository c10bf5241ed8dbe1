"""The shared-weight cell: every possible edge at once, with the architecture as an argument."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from casmas_tf.cells.architecture import edge_count, edge_indices, to_spec
from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.dag_cell import DagCell, GatedCell, as_matrix
from casmas_tf.cells.fast_unroll import fast_unroll
from casmas_tf.cells.packing import Layout
from casmas_tf.cells.products import multiply
from casmas_tf.cells.wiring import CellWeights, Wiring

AXES: dict[str, Axes] = {
    "input_kernel": (Role.FIXED, Role.FIXED, Role.WRITES),
    "state_kernel": (Role.READS, Role.FIXED, Role.WRITES),
    "bias": (Role.FIXED, Role.WRITES),
    "edge_kernels": (Role.EDGES, Role.READS, Role.FIXED, Role.WRITES),
}


class SharedCell(GatedCell):
    """Computes what `DagCell` does, for any cell of `nodes` nodes, without being traced again.

    The gradient of `edge_kernels` is a `tf.IndexedSlices` over the cell's own edges, which is
    how the optimizer knows to leave the others alone.
    """

    def __init__(self, units: int, nodes: int, equations: str = "", **kwargs: Any) -> None:
        super().__init__(units, equations, **kwargs)
        self.nodes = nodes

    def build(self, input_shape: Sequence[Any]) -> None:
        super().build(input_shape)
        shape = (edge_count(self.nodes), self.units, 2, self.units)
        self.edge_kernels = self.add_kernel("edge_kernels", shape)

    def call(
        self, inputs: tf.Tensor, states: Sequence[tf.Tensor], architecture: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """One step: `inputs` and [state with any memory] to the output and [the next one]."""
        output, state, _ = Wiring(self.weights_of(architecture)).step(
            self.project(inputs), states[0]
        )
        return output, [state]

    def bind(
        self, inputs: tf.Tensor, places: tf.Tensor | None, layout: Layout, **options: Any
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        """All steps, as a function from the architecture to the outputs, [tokens, units].

        Args:
            places: Each token's row of `inputs`, unless each has its own.
            **options: As in `fast_unroll`.
        """
        projected = self.project(inputs, multiply)
        return lambda architecture: fast_unroll(
            projected, places, self.weights_of(architecture), layout, **options
        )

    def weights_of(self, architecture: tf.Tensor) -> CellWeights:
        return CellWeights(self.node_kernels(architecture), architecture, self.shape)

    def extract(self, architecture: tf.Tensor) -> DagCell:
        """A `DagCell` with a copy of this architecture's weights, and no others."""
        cell = DagCell(self.units, to_spec(architecture, self.shape.equations), name=self.name)
        cell.build((None, self.input_size))
        edges = self.edge_kernels.numpy()[edge_indices(architecture).numpy()]
        first = [one.numpy() for one in self.trainable_weights if one is not self.edge_kernels]
        cell.set_weights([*first, *edges])
        return cell

    def node_kernels(self, architecture: tf.Tensor) -> list[tf.Tensor]:
        """Returns node 0's kernels and then each edge's, as matrices."""
        edges = tf.gather(self.edge_kernels.value, edge_indices(architecture))
        first = (kernel.value for kernel in self.first_kernels)
        return list(map(as_matrix, [*first, *tf.unstack(edges, self.nodes - 1)]))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "nodes": self.nodes, "equations": self.shape.equations}
