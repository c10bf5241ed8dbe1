"""A cell as an integer tensor, so that one traced program serves every cell of a size.

An architecture has shape [nodes, 4]. Row l holds node l's parent (0 for node 0), the code of its
activation, whether it counts towards the output, and whether it counts towards the next state.
Equations are not part of it. A node that has them gets the first activation's code.
"""

import numpy as np
import tensorflow as tf

from casmas_tf.cells.spec import ACTIVATIONS, CellSpec
from casmas_tf.spaces.search_space import SearchSpace

PARENT, ACTIVATION, IN_OUTPUT, IN_STATE = range(4)


def build_architectures(
    parents: tf.Tensor, activations: tf.Tensor, *, output: str = "leaves", state: str = "output"
) -> tf.Tensor:
    """Joins `parents` and `activations`, both [cells, nodes], into [cells, nodes, 4]."""
    nodes = parents.shape[1]
    position = tf.broadcast_to(tf.range(nodes), tf.shape(parents))
    children = tf.reduce_sum(tf.one_hot(parents[:, 1:], nodes, dtype=tf.int32), axis=1)
    in_output = tf.equal(children, 0) if output == "leaves" else position > 0
    in_state = in_output if state == "output" else tf.equal(position, nodes - 1)
    flags = [tf.cast(flag, tf.int32) for flag in (in_output, in_state)]
    return tf.stack([parents, activations, *flags], axis=-1)


def architectures_of(space: SearchSpace, picks: tf.Tensor) -> tf.Tensor:
    """Turns picks [cells, choices] from a space that includes `cell_space` into architectures.

    In a space without a cell, the picks themselves are the architectures.
    """
    if not space.indices_of("activation"):
        return picks
    parents, activations = (
        tf.gather(picks, tf.constant(space.indices_of(name), tf.int32), axis=1)
        for name in ("parent", "activation")
    )
    parents = tf.concat([tf.zeros_like(activations[:, :1]), parents], axis=1)
    output, state = str(space.fixed["output"]), str(space.fixed["state"])
    return build_architectures(parents, activations, output=output, state=state)


def picks_of(space: SearchSpace, architectures: tf.Tensor) -> tf.Tensor:
    """The inverse of `architectures_of`."""
    if not space.indices_of("activation"):
        return architectures
    picks = tf.concat([architectures[:, 1:, PARENT], architectures[..., ACTIVATION]], axis=1)
    order = np.argsort([*space.indices_of("parent"), *space.indices_of("activation")])
    return tf.gather(picks, order, axis=1)


def to_architecture(spec: CellSpec) -> tf.Tensor:
    parents = tf.constant([[0, *spec.parents]])
    codes = [ACTIVATIONS.index(name) if name in ACTIVATIONS else 0 for name in spec.activations]
    activations = tf.constant([codes])
    return build_architectures(parents, activations, output=spec.output, state=spec.state)[0]


def to_spec(architecture: tf.Tensor, equations: str = "") -> CellSpec:
    """The inverse of `to_architecture`, up to options that change nothing about the cell."""
    parents, activations, in_output, in_state = np.asarray(architecture).T.tolist()
    inner = any(in_output[parent] for parent in parents[1:])
    first, *later = (ACTIVATIONS[code] for code in activations)
    return CellSpec(
        (equations or first, *later),
        tuple(parents[1:]),
        output="all" if inner else "leaves",
        state="output" if in_state == in_output else "last",
    )


def edge_count(nodes: int) -> int:
    return nodes * (nodes - 1) // 2


def edge_indices(architecture: tf.Tensor) -> tf.Tensor:
    """Returns the index of each of the cell's edges among all possible edges, [nodes - 1].

    All possible edges are ordered as (node, parent): (1,0), (2,0), (2,1), (3,0) and so on.
    """
    firsts = [edge_count(node) for node in range(1, architecture.shape[0])]
    return tf.constant(firsts, tf.int32) + architecture[1:, PARENT]
