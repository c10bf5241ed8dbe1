"""The cell's equations in plain NumPy and float64, and strategies that draw cells."""

import numpy as np
from hypothesis import strategies

from casmas_tf.cells.spec import ACTIVATIONS, CellSpec


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))


FUNCTIONS = {
    "tanh": np.tanh,
    "relu": lambda z: z * (z > 0),
    "sigmoid": sigmoid,
    "identity": np.copy,
}


def step(spec, weights, x, s):
    wx, ws, b, *edges = (np.float64(weight) for weight in weights)
    c = sigmoid(x @ wx[:, 0] + s @ ws[:, 0] + b[0])
    f = FUNCTIONS[spec.activations[0]](x @ wx[:, 1] + s @ ws[:, 1] + b[1])
    h = [np.clip(c * f + (1 - c) * s, -10, 10)]
    for parent, activation, w in zip(spec.parents, spec.activations[1:], edges, strict=True):
        c = sigmoid(h[parent] @ w[:, 0])
        f = FUNCTIONS[activation](h[parent] @ w[:, 1])
        h.append(np.clip(c * f + (1 - c) * h[parent], -10, 10))
    leaves = [value for node, value in enumerate(h) if node not in spec.parents]
    output = np.mean(h[1:] if spec.output == "all" else leaves, axis=0)
    return output, h[-1] if spec.state == "last" else output


def unroll(spec, weights, sequence):
    """[steps, features] to [steps, units]."""
    state, outputs = np.zeros(weights[2].shape[-1]), []
    for x in np.float64(sequence):
        output, state = step(spec, weights, x, state)
        outputs.append(output)
    return np.reshape(outputs, (len(sequence), len(state)))


@strategies.composite
def specs(draw, nodes=None):
    nodes = nodes or draw(strategies.integers(1, 8))
    return CellSpec(
        tuple(draw(strategies.sampled_from(ACTIVATIONS)) for _ in range(nodes)),
        tuple(draw(strategies.integers(0, node - 1)) for node in range(1, nodes)),
        output=draw(strategies.sampled_from(["leaves", "all"][: min(nodes, 2)])),
        state=draw(strategies.sampled_from(["output", "last"])),
    )
