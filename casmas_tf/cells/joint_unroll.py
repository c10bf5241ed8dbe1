"""Runs several bidirectional cells over the same texts in one loop, with standard ops.

For a single text, the time of an export goes into starting ops and not into arithmetic. So the
members of an ensemble share one loop, and each node computes both directions in one op.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.spec import CLIP, CellSpec

_FUNCTIONS = {"tanh": tf.tanh, "relu": tf.nn.relu, "sigmoid": tf.sigmoid}


class BothWays(NamedTuple):
    """A cell's inputs and weights, each stacked for the forward and the backward direction.

    Attributes:
        projected: The inputs' part of node 0's products, [steps, 2, texts, 2 * units].
        kernels: One for each node, [2, units, 2 * units].
    """

    spec: CellSpec
    projected: tf.Tensor
    kernels: Sequence[tf.Tensor]


def joint_unroll(cells: Sequence[BothWays]) -> list[tf.Tensor]:
    """Returns each cell's outputs, [steps, 2, texts, units]. They equal those of `DagCell`."""
    widths = [cell.kernels[0].shape[1] for cell in cells]
    projected = tf.concat([cell.projected for cell in cells], axis=3)
    steps, _, texts, _ = tf.unstack(tf.shape(projected))

    def step(index: tf.Tensor, states: list[tf.Tensor], outputs: tf.TensorArray) -> Any:
        inputs = tf.split(tf.gather(projected, index), [2 * width for width in widths], axis=2)
        results, next_states = zip(*map(_step, cells, inputs, states), strict=True)
        return index + 1, list(next_states), outputs.write(index, tf.concat(results, axis=2))

    first = [tf.zeros([2, texts, width]) for width in widths]
    outputs = tf.TensorArray(tf.float32, steps, element_shape=[2, None, sum(widths)])
    outputs = tf.while_loop(lambda index, *_: index < steps, step, (0, first, outputs))[2]
    return tf.split(outputs.stack(), widths, axis=3)


def _step(cell: BothWays, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    spec, nodes = cell.spec, list[tf.Tensor]()
    is_bounded = set(spec.activations) <= {"tanh", "sigmoid"}
    for node, (name, kernel) in enumerate(zip(spec.activations, cell.kernels, strict=True)):
        source = nodes[spec.parents[node - 1]] if node else state
        gate, candidate = tf.split(source @ kernel if node else source @ kernel + inputs, 2, axis=2)
        candidate = _FUNCTIONS[name](candidate) if name in _FUNCTIONS else candidate
        value = source + tf.sigmoid(gate) * (candidate - source)
        nodes.append(value if is_bounded else tf.clip_by_value(value, -CLIP, CLIP))

    def mean(indices: Sequence[int]) -> tf.Tensor:
        chosen = [nodes[index] for index in indices]
        return chosen[0] if len(chosen) == 1 else tf.add_n(chosen) / len(chosen)

    output = mean(spec.output_nodes)
    next_state = output if spec.state_nodes == spec.output_nodes else mean(spec.state_nodes)
    return output, tf.ensure_shape(next_state, state.shape)
