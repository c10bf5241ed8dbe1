"""Runs several bidirectional cells over the same texts in one loop, with standard ops.

For a single text, the time of an export goes into starting ops and not into arithmetic. So the
members of an ensemble share one loop, each turn of which takes several steps, and each node
computes both directions in one batched product.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.equation_node import CellShape, EquationNode
from casmas_tf.cells.spec import CLIP, CellSpec
from casmas_tf.tracing import traced_once

_FUNCTIONS = {"tanh": tf.tanh, "relu": tf.nn.relu, "sigmoid": tf.sigmoid}

STEPS_A_TURN = 2


class BothWays(NamedTuple):
    """A cell's inputs and weights, for the forward and the backward direction.

    Attributes:
        spec: The text of the cell's spec.
        projected: What `projected_input` gives, [steps, directions, texts, width].
            `steps` is a multiple of `STEPS_A_TURN`.
        kernels: For each direction, node 0's and then each edge's.
    """

    spec: str
    shape: CellShape
    projected: tf.Tensor
    kernels: Sequence[Sequence[tf.Tensor]]


@traced_once
def joint_unroll(cells: Sequence[BothWays]) -> list[tf.Tensor]:
    """Returns each cell's outputs, [steps, directions, texts, units]. They equal `DagCell`'s."""
    shapes, parts = [cell.shape for cell in cells], [cell.projected.shape[3] for cell in cells]
    widths = [shape.units for shape in shapes]
    kernels = [
        [tf.reshape(both, [2, both[0].shape[0], -1]) for both in zip(*cell.kernels, strict=True)]
        for cell in cells
    ]
    projected = tf.concat([cell.projected for cell in cells], axis=3)
    steps, _, texts, _ = tf.unstack(tf.shape(projected))
    turns = steps // STEPS_A_TURN
    projected = tf.reshape(projected, [turns, STEPS_A_TURN, 2, texts, sum(parts)])
    specs = [CellSpec.parse(cell.spec) for cell in cells]

    def turn(index: tf.Tensor, states: Sequence[Any], outputs: tf.TensorArray) -> Any:
        found = []
        for row in tf.unstack(tf.gather(projected, index), STEPS_A_TURN):
            inputs = tf.split(row, parts, axis=2)
            results, states = zip(*map(_step, specs, shapes, kernels, inputs, states), strict=True)
            found.append(tf.concat(results, axis=2))
        return index + 1, list(states), outputs.write(index, tf.stack(found))

    first = [[tf.zeros([2, texts, one.units])] * (one.state_size // one.units) for one in shapes]
    outputs = tf.TensorArray(tf.float32, turns, element_shape=[STEPS_A_TURN, 2, None, sum(widths)])
    outputs = tf.while_loop(lambda index, *_: index < turns, turn, (0, first, outputs))[2]
    return tf.split(tf.reshape(outputs.stack(), [steps, 2, texts, sum(widths)]), widths, axis=3)


def batched_product(left: tf.Tensor, right: tf.Tensor, *, adjoint_b: bool = False) -> tf.Tensor:
    """Like `tf.matmul`, whose op oneDNN takes over and then needs 0.1 to 0.2 ms to start."""
    return tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=tf.float32, adj_y=adjoint_b)


def _step(
    spec: CellSpec,
    shape: CellShape,
    kernels: Sequence[tf.Tensor],
    inputs: tf.Tensor,
    states: Sequence[tf.Tensor],
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    nodes, (state, *memory) = list[tf.Tensor](), states
    if spec.equations:
        (value, *memory), _ = EquationNode(shape).step(
            inputs, states, lambda source, place: batched_product(source, kernels[place])
        )
        nodes.append(value)
    for node in range(len(nodes), spec.nodes):
        name, source = spec.activations[node], nodes[spec.parents[node - 1]] if node else state
        products = batched_product(source, kernels[node - spec.nodes])
        gate, candidate = tf.split(products if node else products + inputs, 2, axis=2)
        candidate = _FUNCTIONS[name](candidate) if name in _FUNCTIONS else candidate
        value = source + tf.sigmoid(gate) * (candidate - source)
        # A value lies between its source, which is within the clip, and its candidate.
        value = tf.minimum(value, CLIP) if name in ("relu", "identity") else value
        nodes.append(tf.maximum(value, -CLIP) if name == "identity" else value)

    def mean(indices: Sequence[int]) -> tf.Tensor:
        chosen = [nodes[index] for index in indices]
        return chosen[0] if len(chosen) == 1 else tf.add_n(chosen) / len(chosen)

    output = mean(spec.output_nodes)
    next_state = output if spec.state_nodes == spec.output_nodes else mean(spec.state_nodes)
    return output, [tf.ensure_shape(one, state.shape) for one in (next_state, *memory)]
