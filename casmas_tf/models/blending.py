"""Weighs trained models by their validation outputs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Maps outputs [examples, outputs] to their mean loss and its gradient. It must be convex."""

# How strongly a prior pulls, as the number of validation examples that it is worth.
_CONFIDENCE_PULL, _WEIGHT_PULL = 1.0, 10.0


class Blend(NamedTuple):
    """The weighted sum of some models' outputs."""

    weights: np.ndarray
    outputs: np.ndarray
    loss: float


class Candidates:
    """One task's loss, and each model's validation outputs. Model 0 is the linear one.

    Weights need not add up to 1, so they also set how confident a blend is.

    Attributes:
        examples: How many predictions the loss is the mean of.
    """

    def __init__(self, loss: Loss, outputs: Sequence[np.ndarray]) -> None:
        self._loss, self.outputs, self.examples = loss, outputs, len(outputs[0])
        self._alone: dict[int, Blend] = {}

    def blend(self, chosen: Sequence[int]) -> Blend:
        """Finds the weights, none below 0, whose sum of these models' outputs has the least loss.

        Each model is first calibrated alone. The prior then gives half of the weight to the linear
        model, and shares the rest equally. It matters only if there are few examples.
        """
        for place in set(chosen) - set(self._alone):
            self._alone[place] = _fit(self._loss, [self.outputs[place]], [1.0], _CONFIDENCE_PULL)
        alone = [self._alone[place] for place in chosen]
        if len(chosen) == 1:
            return alone[0]
        networks, halves = sum(place > 0 for place in chosen), 2 if 0 in chosen else 1
        prior = [1 / halves / (networks if place else 1) for place in chosen]
        found = _fit(self._loss, [one.outputs for one in alone], prior, _WEIGHT_PULL)
        return found._replace(weights=found.weights * [one.weights[0] for one in alone])


def _fit(loss: Loss, outputs: Sequence[np.ndarray], prior: Sequence[float], pull: float) -> Blend:
    stacked, start = np.stack(outputs), np.array(prior)
    pulls = pull / stacked.shape[1] / start

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(np.einsum("m,meo->eo", weights, stacked))
        change = weights - start
        slopes = np.einsum("eo,meo->m", gradient, stacked) + pulls * change
        return value + pulls @ change**2 / 2, slopes

    bounds = [(0, None)] * len(start)
    found = optimize.minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-7})
    blended = np.einsum("m,meo->eo", found.x, stacked)
    return Blend(found.x, blended, loss(blended)[0])
