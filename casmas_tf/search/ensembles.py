"""Weighs trained models by their validation outputs, and chooses which of them to combine."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Maps outputs [examples, outputs] to their mean loss and its gradient. It must be convex."""

_PRIOR_EXAMPLES = 10.0


class Blend(NamedTuple):
    """The weighted sum of some models' outputs. The `loss` includes the pull towards the prior."""

    weights: np.ndarray
    outputs: np.ndarray
    loss: float


def blend(loss: Loss, outputs: Sequence[np.ndarray], prior: Sequence[float] = ()) -> Blend:
    """Finds the weights, none below 0, whose sum of the models' outputs has the least loss.

    The weights need not add up to 1, so they also set how confident the sum is. They are pulled
    towards `prior`, by default their mean. That pull matters only if there are few examples.
    """
    stacked = np.stack(outputs)
    start = np.array(prior or [1 / len(outputs)] * len(outputs))
    pull = _PRIOR_EXAMPLES / stacked.shape[1] / start

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(np.einsum("m,meo->eo", weights, stacked))
        change = weights - start
        return value + pull @ change**2 / 2, np.einsum(
            "eo,meo->m", gradient, stacked
        ) + pull * change

    found = optimize.minimize(
        objective, start, jac=True, bounds=[(0, None)] * len(start), options={"ftol": 1e-7}
    )
    return Blend(found.x, np.einsum("m,meo->eo", found.x, stacked), float(found.fun))


class Candidates(NamedTuple):
    """One task's loss, and each model's validation outputs. Model 0 is the linear one."""

    loss: Loss
    outputs: Sequence[np.ndarray]

    def blend(self, chosen: Sequence[int]) -> Blend:
        """Blends some models. Before the data speaks, the networks share half of the weight."""
        networks = sum(place > 0 for place in chosen)
        halves = 2 if 0 < networks < len(chosen) else 1
        prior = [1 / halves / (networks if place else 1) for place in chosen]
        return blend(self.loss, [self.outputs[place] for place in chosen], prior)


def grow(
    tasks: Sequence[Candidates], shares: Sequence[float], allowed: Callable[[list[int]], bool]
) -> list[list[int]]:
    """Adds models one at a time, each time the one that lowers the tasks' losses most.

    Args:
        shares: How much each task counts.
        allowed: Whether a list of models may be combined.

    Returns:
        Ensembles as lists of models, best first. They are each step's, and then each lone model.
    """

    def merit(chosen: list[int]) -> float:
        return float(np.dot(shares, [np.log(task.blend(chosen).loss + 1e-9) for task in tasks]))

    places = range(len(tasks[0].outputs))
    found: dict[tuple[int, ...], float] = {
        (place,): merit([place]) for place in places if allowed([place])
    }
    chosen: tuple[int, ...] = (0,) if (0,) in found else ()
    while larger := [[*chosen, p] for p in places if p not in chosen and allowed([*chosen, p])]:
        best, step = min((merit(one), tuple(one)) for one in larger)
        if best >= found.get(chosen, np.inf):
            break
        found[chosen := step] = best
    return [list(one) for one in sorted(found, key=found.__getitem__)]
