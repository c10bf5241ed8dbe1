"""Weighs trained models by their validation outputs, and chooses which of them to combine."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Maps outputs [examples, outputs] to their mean loss and its gradient. It must be convex."""

MOST_NETWORKS = 3
"""More networks gain little, and each adds to the latency."""

LEAST_EVIDENCE = 5.0
"""What networks must gain on the validation split, as a log-likelihood ratio, to be exported.

That is a tenth of the linear model's loss on 100 examples, or a hundredth on 1,000. The networks
and their epochs were chosen on the same examples, so a smaller gain is often luck.
"""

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
    """

    def __init__(self, loss: Loss, outputs: Sequence[np.ndarray]) -> None:
        self._loss, self.outputs = loss, outputs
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


def evidence(log_ratio: float, examples: int) -> float:
    """Turns the log of the ratio of two models' mean losses into a log-likelihood ratio."""
    return examples / 2 * log_ratio


def ensembles(
    tasks: Sequence[Candidates],
    shares: Sequence[float],
    allowed: Callable[[list[int]], bool],
    least_evidence: float = LEAST_EVIDENCE,
) -> Iterator[list[int]]:
    """Yields the ensemble to export, and then ever smaller ones in case it is too slow.

    It has the linear model, and the networks that do best beside that. Choosing each network for
    what it adds to the others gains nothing, and overfits a small validation split.

    Args:
        shares: How much each task counts.
        allowed: Whether a list of models may be combined.
    """

    def loss(chosen: list[int]) -> float:
        return float(np.dot(shares, [np.log(task.blend(chosen).loss + 1e-9) for task in tasks]))

    examples = sum(len(task.outputs[0]) for task in tasks)

    chosen = [0]
    for place in sorted(range(1, len(tasks[0].outputs)), key=lambda place: loss([0, place])):
        if len(chosen) <= MOST_NETWORKS and allowed([*chosen, place]):
            chosen.append(place)
    weights = np.sum([task.blend(chosen).weights for task in tasks], axis=0)
    chosen = [
        place for place, weight in zip(chosen, weights, strict=True) if weight > 0 or not place
    ]
    for count in range(len(chosen), 1, -1):
        if evidence((loss([0]) - loss(chosen[:count])) / sum(shares), examples) > least_evidence:
            yield chosen[:count]
    yield [0]
