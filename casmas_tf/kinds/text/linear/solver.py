"""Fits a linear model with an L2 penalty, by SciPy's Newton conjugate-gradient method."""

import dataclasses
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

_TOLERANCE = 3e-3  # The gradient's norm, as a share of its norm at zero weights.
_MOST_STEPS = 50


def losses(outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each example's loss, and the gradient of that loss by the example's outputs.

    With several outputs the loss is the cross-entropy of their softmax. With one output it is half
    the squared error.
    """
    if targets.shape[1] == 1:
        return (outputs - targets)[:, 0] ** 2 / 2, outputs - targets
    logs = special.log_softmax(outputs, axis=1)
    return -np.sum(targets * logs, axis=1), np.exp(logs) - targets


@dataclasses.dataclass(frozen=True)
class Problem:
    """Minimises the weighted sum of the examples' `losses`, plus `|kernel|² / (2 * c)`.

    Attributes:
        features: A sparse matrix. In a choice, an example has a row for each alternative.
        targets: [examples, outputs], with class probabilities or with a single number.
        weights: How much each example counts, [examples].
    """

    features: Any
    targets: np.ndarray
    weights: np.ndarray

    def joined(self, other: "Problem") -> "Problem":
        return Problem(
            sparse.vstack([self.features, other.features], "csr"),
            np.vstack([self.targets, other.targets]),
            np.concatenate([self.weights, other.weights]),
        )

    def outputs(self, kernel: np.ndarray) -> np.ndarray:
        """Returns [examples, outputs]."""
        columns = kernel.reshape(self.features.shape[1], -1).astype(np.float32)
        return (self.features @ columns).reshape(self.targets.shape).astype(float)

    def solve(self, c: float, start: np.ndarray | None = None) -> np.ndarray:
        """Returns the kernel. A `start` from a nearby value of `c` saves steps."""
        rows, width = self.features.shape
        latest: dict[str, Any] = {"kernel": None}

        def backward(kernel: np.ndarray, errors: np.ndarray) -> np.ndarray:
            weighted = (self.weights[:, None] * errors).reshape(rows, -1).astype(np.float32)
            return (self.features.T @ weighted).ravel() + kernel / c

        def loss(kernel: np.ndarray) -> tuple[float, np.ndarray]:
            values, errors = losses(self.outputs(kernel), self.targets)
            return float(self.weights @ values + kernel @ kernel / 2 / c), backward(kernel, errors)

        def curvature(kernel: np.ndarray, direction: np.ndarray) -> np.ndarray:
            change = self.outputs(direction)
            if self.targets.shape[1] > 1:
                if not np.array_equal(latest["kernel"], kernel):
                    latest.update(kernel=kernel, shares=special.softmax(self.outputs(kernel), 1))
                shares = latest["shares"]
                change = shares * (change - np.sum(shares * change, axis=1, keepdims=True))
            return backward(direction, change)

        zeros = np.zeros(width * self.targets.size // rows)
        options = {
            "gtol": _TOLERANCE * np.linalg.norm(loss(zeros)[1]) + 1e-9,
            "maxiter": _MOST_STEPS,
            "initial_trust_radius": 100.0,
        }
        first = zeros if start is None else start.ravel().astype(float)
        found = optimize.minimize(
            loss, first, method="trust-ncg", jac=True, hessp=curvature, options=options
        )
        return found.x.reshape(width, -1).astype(np.float32)
