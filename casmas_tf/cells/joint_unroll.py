"""Runs several bidirectional cells over the same texts in one loop, with standard ops.

For a single text, the time of an export goes into starting ops and not into arithmetic. So the
members of an ensemble share one loop, each turn of which takes several steps, and each node
computes both directions in one batched product.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.spec import CLIP, CellSpec
from casmas_tf.tracing import traced_once

_FUNCTIONS = {"tanh": tf.tanh, "relu": tf.nn.relu, "sigmoid": tf.sigmoid}

STEPS_A_TURN = 2


class BothWays(NamedTuple):
    """A cell's inputs and weights, for the forward and the backward direction.

    Attributes:
        spec: The text of the cell's spec.
        projected: The inputs' part of node 0's products, [steps, directions, texts, 2 * units].
            `steps` is a multiple of `STEPS_A_TURN`.
        kernels: For each direction, one for each node: [units, 2, units].
    """

    spec: str
    projected: tf.Tensor
    kernels: Sequence[Sequence[tf.Tensor]]


@traced_once
def joint_unroll(cells: Sequence[BothWays]) -> list[tf.Tensor]:
    """Returns each cell's outputs, [steps, directions, texts, units]. They equal `DagCell`'s."""
    widths = [cell.kernels[0][0].shape[0] for cell in cells]
    kernels = [
        [
            tf.reshape(tf.stack(both), [2, units, 2 * units])
            for both in zip(*cell.kernels, strict=True)
        ]
        for cell, units in zip(cells, widths, strict=True)
    ]
    projected = tf.concat([cell.projected for cell in cells], axis=3)
    steps, _, texts, _ = tf.unstack(tf.shape(projected))
    turns = steps // STEPS_A_TURN
    projected = tf.reshape(projected, [turns, STEPS_A_TURN, 2, texts, 2 * sum(widths)])
    specs = [CellSpec.parse(cell.spec) for cell in cells]

    def turn(index: tf.Tensor, states: Sequence[tf.Tensor], outputs: tf.TensorArray) -> Any:
        found = []
        for row in tf.unstack(tf.gather(projected, index), STEPS_A_TURN):
            inputs = tf.split(row, [2 * width for width in widths], axis=2)
            results, states = zip(*map(_step, specs, kernels, inputs, states), strict=True)
            found.append(tf.concat(results, axis=2))
        return index + 1, list(states), outputs.write(index, tf.stack(found))

    first = [tf.zeros([2, texts, width]) for width in widths]
    outputs = tf.TensorArray(tf.float32, turns, element_shape=[STEPS_A_TURN, 2, None, sum(widths)])
    outputs = tf.while_loop(lambda index, *_: index < turns, turn, (0, first, outputs))[2]
    return tf.split(tf.reshape(outputs.stack(), [steps, 2, texts, sum(widths)]), widths, axis=3)


def batched_product(left: tf.Tensor, right: tf.Tensor, *, adjoint_b: bool = False) -> tf.Tensor:
    """Like `tf.matmul`, whose op oneDNN takes over and then needs 0.1 to 0.2 ms to start."""
    return tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=tf.float32, adj_y=adjoint_b)


def _step(
    spec: CellSpec, kernels: Sequence[tf.Tensor], inputs: tf.Tensor, state: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    nodes = list[tf.Tensor]()
    for node, (name, kernel) in enumerate(zip(spec.activations, kernels, strict=True)):
        source = nodes[spec.parents[node - 1]] if node else state
        products = batched_product(source, kernel)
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
    return output, tf.ensure_shape(next_state, state.shape)
