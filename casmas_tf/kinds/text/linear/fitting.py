"""Fits the linear path, exactly or in a few stochastic passes, until its validation loss rises."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from casmas_tf.kinds.text.linear import solver
from casmas_tf.kinds.text.linear.model import LinearPath, Texts
from casmas_tf.kinds.text.linear.solver import Problem

_MOST_PASSES = 6
_FOLDS, _PASSES_A_FOLD = 4, 2
_FIGURE_SPREAD = 0.3  # A standardised overlap figure then counts about as much as a word does.
_BIAS_FEATURE = 3.0  # The bias is the weight of a constant feature. A large one is penalised less.

Loss = Callable[[np.ndarray], float]
"""Scores the validation outputs."""


class Examples(NamedTuple):
    """Batches of texts, with what the outputs should be and how much each example counts.

    Attributes:
        independent, offsets: As in `Problem`.
    """

    batches: Sequence[Texts]
    targets: np.ndarray
    weights: np.ndarray
    independent: bool = False
    offsets: np.ndarray | float = 0.0

    def by_batch(self) -> Iterator["Examples"]:
        """The batches must have the sizes that `np.array_split` gives."""
        columns = (self.targets, self.weights, np.broadcast_to(self.offsets, self.targets.shape))
        parts = (np.array_split(one, len(self.batches)) for one in columns)
        for texts, targets, weights, offsets in zip(self.batches, *parts, strict=True):
            yield Examples([texts], targets, weights, self.independent, offsets)

    def problem(self, features: np.ndarray | sparse.csr_matrix) -> Problem:
        return Problem(features, self.targets, self.weights, self.independent, self.offsets)


class Fit(NamedTuple):
    """The `validation_outputs` of a fit to the training examples with this solver `setting`."""

    setting: dict[str, float]
    validation_outputs: np.ndarray


def fit_exactly(
    model: LinearPath,
    train: Examples,
    validation: Examples,
    loss: Loss,
    *,
    refit: bool,
    folds: np.ndarray,
) -> list[Fit]:
    """Gives the model the weights of `choose_penalty`, for both splits end to end."""
    design = _Design(model)
    problem = design.problem(train).joined(design.problem(validation))
    fits, kernel = choose_penalty(problem, model.inverse_penalties, folds, loss, refit=refit)
    design.assign(kernel)
    return fits


def choose_penalty(
    problem: Problem,
    inverse_penalties: Sequence[float],
    folds: np.ndarray,
    loss: Loss,
    *,
    refit: bool,
) -> tuple[list[Fit], np.ndarray]:
    """Weakens the penalty step by step. Returns each fit that beat the one before, and a kernel.

    Args:
        folds: The fold in which each example is held out, or -1 if it never is.
        refit: Whether to end by fitting all examples, with the chosen penalty.
    """
    problem, widened = problem.narrowed()
    held_out = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    trainings = [problem.part(np.flatnonzero(folds != fold)) for fold in range(len(held_out))]
    tests, order = list(map(problem.part, held_out)), np.argsort(np.concatenate(held_out))

    def results() -> Iterator[tuple[Fit, np.ndarray]]:
        kernels: list[Any] = [None] * len(trainings)
        for c in inverse_penalties:
            kernels = [own.solve(c, start) for own, start in zip(trainings, kernels, strict=True)]
            outputs = [own.outputs(kernel) for own, kernel in zip(tests, kernels, strict=True)]
            yield Fit({"inverse_penalty": c}, np.concatenate(outputs)[order]), kernels[0]

    fits, kernel = _while_better(results(), loss)
    if refit:
        kernel = problem.solve(fits[-1].setting["inverse_penalty"], kernel)
    return fits, widened(kernel)


def fit_in_passes(
    model: LinearPath, train: Examples, validation: Examples, loss: Loss
) -> list[Fit]:
    """Passes over shuffled examples. Returns each pass that beat the one before it."""
    design = _Design(model)
    batches = solver.small_batches(map(design.problem, train.by_batch()))
    held_out = design.problem(validation)
    passes = itertools.islice(solver.passes(batches, held_out.kernel_shape), _MOST_PASSES)
    numbered = enumerate(passes, start=1)
    results = ((Fit({"passes": float(n)}, held_out.outputs(one)), one) for n, one in numbered)
    fits, kernel = _while_better(results, loss)
    design.assign(kernel)
    return fits


def problem_of(model: LinearPath, examples: Examples) -> Problem:
    return _Design(model).problem(examples)


def cross_validated(whole: Problem) -> np.ndarray:
    """Returns each example's outputs from a fit to the other folds. The examples are shuffled."""
    places = np.arange(len(whole.targets))
    outputs, size = np.zeros_like(whole.targets), int(np.clip(len(places) // 50, 1, 125))
    for fold in range(min(_FOLDS, len(places))):
        held_out = places % _FOLDS == fold
        batches = solver.small_batches([whole.part(places[~held_out])], size)
        *_, kernel = itertools.islice(solver.passes(batches, whole.kernel_shape), _PASSES_A_FOLD)
        outputs[held_out] = whole.part(places[held_out]).outputs(kernel)
    return outputs


def _while_better(
    results: Iterable[tuple[Fit, np.ndarray]], loss: Loss
) -> tuple[list[Fit], np.ndarray]:
    fits = list[Fit]()
    for fit, kernel in results:
        if fits and loss(fit.validation_outputs) >= loss(fits[-1].validation_outputs):
            break
        best = kernel
        fits.append(fit)
    return fits, best


class _Design:
    """Turns examples into a solver's problem, and the solver's kernel into the model's weights.

    The first examples that it is given decide how the dense figures are standardised.
    """

    def __init__(self, model: LinearPath) -> None:
        self._model = model
        self._scaling: tuple[np.ndarray, np.ndarray] | None = None

    def problem(self, examples: Examples) -> Problem:
        items, figures = features_of(self._model, examples)
        # A rare category must not be magnified, or it would escape the penalty.
        is_column = np.arange(figures.shape[1])[::-1] < self._model.columns
        if not self._scaling:
            spreads = np.maximum(figures.std(axis=0), np.where(is_column, _FIGURE_SPREAD, 1e-3))
            self._scaling = figures.mean(axis=0), _FIGURE_SPREAD / spreads
        means, factors = self._scaling
        dense = np.c_[(figures - means) * factors, np.full(len(figures), _BIAS_FEATURE)]
        return examples.problem(sparse.hstack([items, sparse.csr_matrix(dense)], "csr", np.float32))

    def assign(self, kernel: np.ndarray) -> None:
        assert self._scaling
        (means, factors), size, variables = self._scaling, self._model.size, self._model.variables
        figure_kernel = kernel[size:-1] * factors[:, None]
        variables["kernel"].assign(kernel[:size])
        variables["figure_kernel"].assign(figure_kernel)
        variables["bias"].assign(_BIAS_FEATURE * kernel[-1] - means @ figure_kernel)


def features_of(model: LinearPath, examples: Examples) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Returns a row for each example, or in a choice for each alternative of each example."""
    alternatives = examples.targets.shape[1] // model.outputs
    items, figures = [], []
    for texts in examples.batches:
        rows, columns, values, dense = (part.numpy() for part in model.features(texts))
        order = np.arange(len(dense)).reshape(alternatives, -1).T.ravel()
        items.append(sparse.csr_matrix((values, (rows, columns)), (len(dense), model.size))[order])
        items[-1].eliminate_zeros()
        figures.append(dense[order])
    return sparse.vstack(items, "csr"), np.vstack(figures)
