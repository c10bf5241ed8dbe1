"""Runs several bidirectional cells over the same texts in one loop, with standard ops.

For a single text, the time of an export goes into starting ops and not into arithmetic. So the
members of an ensemble share one loop, each turn of which takes several steps, and each node
computes both directions in one product. That product has a block-diagonal kernel, because a batched
product takes about 100 microseconds to start under oneDNN.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.spec import CLIP, CellSpec

_FUNCTIONS = {"tanh": tf.tanh, "relu": tf.nn.relu, "sigmoid": tf.sigmoid}

STEPS_A_TURN = 4


class BothWays(NamedTuple):
    """A cell's inputs and weights, for the forward and the backward direction.

    Attributes:
        projected: The inputs' part of node 0's products, [steps, texts, 4 * units]. The last axis
            holds the forward and the backward gates, and then both candidates. `steps` is a
            multiple of `STEPS_A_TURN`.
        kernels: For each direction, one for each node: [nodes, units, 2 * units].
    """

    spec: CellSpec
    projected: tf.Tensor
    kernels: Sequence[tf.Tensor]


def joint_unroll(cells: Sequence[BothWays]) -> list[tf.Tensor]:
    """Returns each cell's outputs, [steps, texts, 2 * units]. They equal those of `DagCell`."""
    widths = [2 * cell.kernels[0].shape[1] for cell in cells]
    kernels = [_block_diagonal(*cell.kernels) for cell in cells]
    projected = tf.concat([cell.projected for cell in cells], axis=2)
    steps, texts, _ = tf.unstack(tf.shape(projected))
    turns = steps // STEPS_A_TURN
    projected = tf.reshape(projected, [turns, STEPS_A_TURN, texts, 2 * sum(widths)])
    specs = [cell.spec for cell in cells]

    def turn(index: tf.Tensor, states: Sequence[tf.Tensor], outputs: tf.TensorArray) -> Any:
        found = []
        for row in tf.unstack(tf.gather(projected, index), STEPS_A_TURN):
            inputs = tf.split(row, [2 * width for width in widths], axis=1)
            results, states = zip(*map(_step, specs, kernels, inputs, states), strict=True)
            found.append(tf.concat(results, axis=1))
        return index + 1, list(states), outputs.write(index, tf.stack(found))

    first = [tf.zeros([texts, width]) for width in widths]
    outputs = tf.TensorArray(tf.float32, turns, element_shape=[STEPS_A_TURN, None, sum(widths)])
    outputs = tf.while_loop(lambda index, *_: index < turns, turn, (0, first, outputs))[2]
    return tf.split(tf.reshape(outputs.stack(), [steps, texts, sum(widths)]), widths, axis=2)


def _block_diagonal(forward: tf.Tensor, backward: tf.Tensor) -> list[tf.Tensor]:
    """Returns a kernel [2 * units, 4 * units] for each node."""
    nodes, units, _ = forward.shape
    forward, backward = (tf.reshape(one, [nodes, 2 * units, units]) for one in (forward, backward))
    zeros = tf.zeros(forward.shape)
    rows = [tf.concat([forward, zeros], axis=2), tf.concat([zeros, backward], axis=2)]
    return tf.unstack(tf.reshape(tf.concat(rows, axis=1), [nodes, 2 * units, 4 * units]))


def _step(
    spec: CellSpec, kernels: Sequence[tf.Tensor], inputs: tf.Tensor, state: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    nodes = list[tf.Tensor]()
    is_bounded = set(spec.activations) <= {"tanh", "sigmoid"}
    for node, (name, kernel) in enumerate(zip(spec.activations, kernels, strict=True)):
        source = nodes[spec.parents[node - 1]] if node else state
        gate, candidate = tf.split(source @ kernel if node else source @ kernel + inputs, 2, axis=1)
        candidate = _FUNCTIONS[name](candidate) if name in _FUNCTIONS else candidate
        value = source + tf.sigmoid(gate) * (candidate - source)
        nodes.append(value if is_bounded else tf.clip_by_value(value, -CLIP, CLIP))

    def mean(indices: Sequence[int]) -> tf.Tensor:
        chosen = [nodes[index] for index in indices]
        return chosen[0] if len(chosen) == 1 else tf.add_n(chosen) / len(chosen)

    output = mean(spec.output_nodes)
    next_state = output if spec.state_nodes == spec.output_nodes else mean(spec.state_nodes)
    return output, tf.ensure_shape(next_state, state.shape)
