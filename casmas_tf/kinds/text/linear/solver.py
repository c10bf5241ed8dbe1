"""The solvers of a linear model: Newton's method, least squares, and Adagrad for large data."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse, special

_TOLERANCE = 3e-3  # The gradient's norm, as a share of its norm at zero weights.
_MOST_STEPS = 50
_FEW_ROWS, _MANY_WEIGHTS = 1200, 100_000
_BATCH_SIZE = 125
_CLASS_RATE, _SCORE_RATE = 0.3, 0.07
_FIRST_SQUARES = 0.1  # Without them, one example would move a rare feature by the whole rate.
_AVERAGED_KERNELS = 8


def losses(
    outputs: np.ndarray, targets: np.ndarray, *, independent: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each example's loss, and the gradient of that loss by the example's outputs.

    With several outputs the loss is the cross-entropy of their softmax. With one output it is half
    the squared error. `independent` outputs are each the log-odds of their own label.
    """
    if independent:
        by_label = np.logaddexp(0, outputs) - targets * outputs
        return by_label.sum(axis=1), special.expit(outputs) - targets
    if targets.shape[1] == 1:
        return (outputs - targets)[:, 0] ** 2 / 2, outputs - targets
    logs = special.log_softmax(outputs, axis=1)
    return -np.sum(targets * logs, axis=1), np.exp(logs) - targets


def probabilities(logits: np.ndarray, independent: bool) -> np.ndarray:
    return special.expit(logits) if independent else special.softmax(logits, axis=-1)


@dataclasses.dataclass(frozen=True)
class Problem:
    """Minimises the weighted sum of the examples' `losses`, plus `|kernel|² / (2 * c)`.

    Attributes:
        features: A matrix, sparse or dense. In a choice, an example has a row for each alternative.
        targets: [examples, outputs], with class probabilities or with a single number.
        weights: How much each example counts, [examples].
        independent: As in `losses`.
        offsets: What is added to the outputs, such as the outputs of frozen earlier weights.
    """

    features: Any
    targets: np.ndarray
    weights: np.ndarray
    independent: bool = False
    offsets: np.ndarray | float = 0.0

    @property
    def kernel_shape(self) -> tuple[int, int]:
        rows, width = self.features.shape
        return width, self.targets.size // rows

    def joined(self, other: "Problem") -> "Problem":
        return Problem(
            sparse.vstack([self.features, other.features], "csr"),
            np.vstack([self.targets, other.targets]),
            np.concatenate([self.weights, other.weights]),
            self.independent,
            np.vstack([self._each_offset, other._each_offset]),
        )

    def part(self, examples: np.ndarray) -> "Problem":
        """Returns the problem of the examples at these positions."""
        alternatives = self.features.shape[0] // len(self.targets)
        rows = (alternatives * examples[:, None] + np.arange(alternatives)).ravel()
        return type(self)(
            self.features[rows],
            self.targets[examples],
            self.weights[examples],
            self.independent,
            self._each_offset[examples],
        )

    def narrowed(self) -> tuple["Problem", Callable[[np.ndarray], np.ndarray]]:
        """Returns an equal problem that is quicker to solve, and the map back from its kernel.

        The best kernel is a combination of the rows. So with few rows and many weights, it is
        found in a basis of those rows.
        """
        rows = self.features.shape[0]
        if rows > _FEW_ROWS or math.prod(self.kernel_shape) < _MANY_WEIGHTS:
            return self, lambda kernel: kernel
        features = self.features.astype(float)
        gram = features @ features.T
        squares, basis = linalg.eigh(gram.toarray() if sparse.issparse(gram) else gram)
        spanned = squares > 1e-8 * squares[-1]
        sizes, basis = np.sqrt(squares[spanned]), basis[:, spanned]
        narrow = dataclasses.replace(self, features=(basis * sizes).astype(np.float32))
        return narrow, lambda kernel: (features.T @ (basis / sizes @ kernel)).astype(np.float32)

    @property
    def _each_offset(self) -> np.ndarray:
        return np.broadcast_to(self.offsets, self.targets.shape)

    def losses(self, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return losses(self.outputs(kernel), self.targets, independent=self.independent)

    def outputs(self, kernel: np.ndarray) -> np.ndarray:
        """Returns [examples, outputs]."""
        return self._product(kernel) + self.offsets

    def _product(self, kernel: np.ndarray) -> np.ndarray:
        columns = kernel.reshape(self.features.shape[1], -1).astype(np.float32)
        return (self.features @ columns).reshape(self.targets.shape).astype(float)

    def backward(self, errors: np.ndarray) -> np.ndarray:
        """Turns gradients by each example's outputs into the gradient by the kernel."""
        weighted = (self.weights[:, None] * errors).reshape(self.features.shape[0], -1)
        return self.features.T @ weighted.astype(np.float32)

    def solve(self, c: float, start: np.ndarray | None = None) -> np.ndarray:
        """Returns the kernel. A `start` from a nearby value of `c` saves steps."""
        latest: dict[str, Any] = {"kernel": None}

        def backward(kernel: np.ndarray, errors: np.ndarray) -> np.ndarray:
            return self.backward(errors).ravel() + kernel / c

        def loss(kernel: np.ndarray) -> tuple[float, np.ndarray]:
            values, errors = self.losses(kernel)
            return float(self.weights @ values + kernel @ kernel / 2 / c), backward(kernel, errors)

        def curvature(kernel: np.ndarray, direction: np.ndarray) -> np.ndarray:
            change = self._product(direction)
            if self.targets.shape[1] > 1:
                if not np.array_equal(latest["kernel"], kernel):
                    shares = probabilities(self.outputs(kernel), self.independent)
                    latest.update(kernel=kernel, shares=shares)
                shares = latest["shares"]
                moved = shares * change
                rivals = moved if self.independent else moved.sum(1, keepdims=True)
                change = shares * (change - rivals)
            return backward(direction, change)

        zeros = np.zeros(self.kernel_shape).ravel()
        options = {
            "gtol": _TOLERANCE * np.linalg.norm(loss(zeros)[1]) + 1e-9,
            "maxiter": _MOST_STEPS,
            "initial_trust_radius": 100.0,
        }
        first = zeros if start is None else start.ravel().astype(float)
        found = optimize.minimize(
            loss, first, method="trust-ncg", jac=True, hessp=curvature, options=options
        )
        return found.x.reshape(self.kernel_shape).astype(np.float32)


class Ridge(Problem):
    """Least squares on dense features, for any number of outputs. It is solved in closed form."""

    def solve(self, c: float, start: np.ndarray | None = None) -> np.ndarray:
        (rows, width), roots = self.features.shape, self._roots
        factor = linalg.cho_factor(self._gram + np.eye(len(self._gram)) / c, overwrite_a=True)
        targets = roots * (self.targets - self.offsets).reshape(rows, -1)
        if rows < width:
            return self.features.T @ (roots * linalg.cho_solve(factor, targets)).astype(np.float32)
        moments = self.features.T @ (roots * targets).astype(np.float32)
        return linalg.cho_solve(factor, moments).astype(np.float32)

    def narrowed(self) -> tuple[Problem, Callable[[np.ndarray], np.ndarray]]:
        return self, lambda kernel: kernel  # `solve` works among the rows already.

    @property
    def _roots(self) -> np.ndarray:
        return np.repeat(self.weights**0.5, self.features.shape[0] // len(self.weights))[:, None]

    @functools.cached_property
    def _gram(self) -> np.ndarray:
        """That of the examples or of the features, whichever are fewer."""
        rows = self._roots.astype(np.float32) * self.features
        return rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows


Batch = tuple[np.ndarray, Problem]
"""The columns that a few examples use, and those examples with these columns alone."""


def small_batches(problems: Iterable[Problem], size: int = _BATCH_SIZE) -> list[Batch]:
    batches = []
    for problem in problems:
        for start in range(0, len(problem.targets), size):
            own = problem.part(np.arange(start, min(start + size, len(problem.targets))))
            rows = own.features
            columns, places = np.unique(rows.indices, return_inverse=True)
            narrow = sparse.csr_matrix(
                (rows.data, places, rows.indptr), (rows.shape[0], len(columns))
            )
            batches.append((columns, dataclasses.replace(own, features=narrow)))
    return batches


def passes(batches: Sequence[Batch], shape: tuple[int, int]) -> Iterator[np.ndarray]:
    """Trains by Adagrad. After each pass, it yields the mean kernel of that pass's second half.

    There is no penalty, so the caller must stop early. Four passes do about as well as
    `Problem.solve`, which reads the data more than a hundred times.
    """
    kernel, squares = np.zeros(shape, np.float32), np.full(shape, _FIRST_SQUARES, np.float32)
    rate = _CLASS_RATE if batches[0][1].targets.shape[1] > 1 else _SCORE_RATE
    averaged = set(np.linspace(len(batches) // 2, len(batches) - 1, _AVERAGED_KERNELS, dtype=int))
    while True:
        total = np.zeros_like(kernel)
        for number, (columns, batch) in enumerate(batches):
            used = kernel[columns]
            gradient = batch.backward(batch.losses(used)[1])
            squares[columns] = own_squares = squares[columns] + gradient**2
            kernel[columns] = used - rate * gradient / np.sqrt(own_squares)
            if number in averaged:
                total += kernel
        yield total / len(averaged)
