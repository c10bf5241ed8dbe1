"""Fits the linear path. The validation loss chooses the strength of the penalty."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from casmas_tf.kinds.text.linear.model import LinearPath, Texts
from casmas_tf.kinds.text.linear.solver import Problem

_INVERSE_PENALTIES = (0.25, 1.0, 4.0, 16.0)
_FIGURE_SPREAD = 0.3  # A standardised overlap figure then counts about as much as a word does.
_BIAS_FEATURE = 3.0  # The bias is the weight of a constant feature. A large one is penalised less.


class Examples(NamedTuple):
    """Batches of texts, with what the outputs should be and how much each example counts."""

    batches: Sequence[Texts]
    targets: np.ndarray
    weights: np.ndarray


class Fit(NamedTuple):
    """The `validation_outputs` of the fit to the training examples with this `inverse_penalty`."""

    inverse_penalty: float
    validation_outputs: np.ndarray


def fit(
    model: LinearPath,
    train: Examples,
    validation: Examples,
    loss: Callable[[np.ndarray], float],
    *,
    refit: bool,
) -> list[Fit]:
    """Weakens the penalty until the `loss` of the validation outputs stops falling.

    Args:
        refit: Whether to end by fitting the validation examples too, with the chosen penalty.

    Returns:
        Each fit that was better than the one before it.
    """
    (items, figures), (held_items, held_figures) = (
        _features(model, one) for one in (train, validation)
    )
    means = figures.mean(axis=0)
    factors = _FIGURE_SPREAD / np.maximum(figures.std(axis=0), 1e-3)

    def problem(items: sparse.csr_matrix, figures: np.ndarray, examples: Examples) -> Problem:
        dense = np.c_[(figures - means) * factors, np.full(len(figures), _BIAS_FEATURE)]
        features = sparse.hstack([items, sparse.csr_matrix(dense)], "csr", np.float32)
        return Problem(features, examples.targets, examples.weights)

    training, held_out = (
        problem(items, figures, train),
        problem(held_items, held_figures, validation),
    )
    kernel, fits = None, list[Fit]()
    for inverse_penalty in _INVERSE_PENALTIES:
        candidate = training.solve(inverse_penalty, kernel)
        outputs = held_out.outputs(candidate)
        if fits and loss(outputs) >= loss(fits[-1].validation_outputs):
            break
        kernel = candidate
        fits.append(Fit(inverse_penalty, outputs))
    if refit:
        kernel = training.joined(held_out).solve(fits[-1].inverse_penalty, kernel)

    assert kernel is not None
    figure_kernel = kernel[model.size : -1] * factors[:, None]
    model.variables["kernel"].assign(kernel[: model.size])
    model.variables["figure_kernel"].assign(figure_kernel)
    model.variables["bias"].assign(_BIAS_FEATURE * kernel[-1] - means @ figure_kernel)
    return fits


def _features(model: LinearPath, examples: Examples) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Returns a row for each example, or in a choice for each alternative of each example."""
    alternatives = examples.targets.shape[1] // model.variables["bias"].shape[0]
    items, figures = [], []
    for texts in examples.batches:
        rows, columns, values, dense = (part.numpy() for part in model.features(texts))
        order = np.arange(len(dense)).reshape(alternatives, -1).T.ravel()
        items.append(sparse.csr_matrix((values, (rows, columns)), (len(dense), model.size))[order])
        items[-1].eliminate_zeros()
        figures.append(dense[order])
    return sparse.vstack(items, "csr"), np.vstack(figures)
