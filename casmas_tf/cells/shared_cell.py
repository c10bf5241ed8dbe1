"""The shared-weight cell: every possible edge at once, with the architecture as an argument."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from casmas_tf.cells.architecture import edge_count, edge_indices, to_spec
from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.dag_cell import DagCell, GatedCell
from casmas_tf.cells.fast_unroll import fast_unroll
from casmas_tf.cells.packing import Layout
from casmas_tf.cells.products import multiply
from casmas_tf.cells.wiring import Wiring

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

    def __init__(self, units: int, nodes: int, *, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(units, seed=seed, **kwargs)
        self.nodes = nodes

    def build(self, input_shape: Sequence[Any]) -> None:
        super().build(input_shape)
        shape = (edge_count(self.nodes), self.units, 2, self.units)
        self.edge_kernels = self.add_kernel("edge_kernels", shape)

    def call(
        self, inputs: tf.Tensor, states: Sequence[tf.Tensor], architecture: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """One step: `inputs` [batch, features] and [state] to the output and [next state]."""
        kernels = tf.unstack(self.node_kernels(architecture))
        output, state, _ = Wiring(architecture).step(self.project(inputs), states[0], kernels)
        return output, [state]

    def bind(
        self, inputs: tf.Tensor, places: tf.Tensor | None, layout: Layout, **options: Any
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        """All steps, as a function from the architecture to the outputs, [tokens, units].

        Args:
            places: Each token's row of `inputs`, unless each has its own.
            **options: As in `fast_unroll`.
        """
        kernel = tf.reshape(self.input_kernel.value, [-1, 2 * self.units])
        projected = tf.nn.bias_add(multiply(inputs, kernel), tf.reshape(self.bias.value, [-1]))
        return lambda architecture: fast_unroll(
            projected, places, self.node_kernels(architecture), architecture, layout, **options
        )

    def extract(self, architecture: tf.Tensor) -> DagCell:
        """A `DagCell` with a copy of this architecture's weights, and no others."""
        cell = DagCell(self.units, to_spec(architecture), name=self.name)
        cell.build((None, self.input_kernel.shape[0]))
        edges = self.edge_kernels.numpy()[edge_indices(architecture).numpy()]
        first = [self.input_kernel.numpy(), self.state_kernel.numpy(), self.bias.numpy()]
        cell.set_weights([*first, *edges])
        return cell

    def node_kernels(self, architecture: tf.Tensor) -> tf.Tensor:
        """Returns the state's kernel and the kernel of each edge, [nodes, units, 2 * units]."""
        edges = tf.gather(self.edge_kernels.value, edge_indices(architecture))
        kernels = tf.concat([tf.expand_dims(self.state_kernel, 0), edges], axis=0)
        return tf.reshape(kernels, [self.nodes, self.units, 2 * self.units])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "nodes": self.nodes}
