"""Chooses which trained models to combine."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from casmas_tf.models.blending import Candidates

MOST_NETWORKS = 3
"""More networks gain little, and each adds to the latency."""

LEAST_EVIDENCE = 5.0
"""What networks must gain on the validation split, as a log-likelihood ratio, to be exported.

That is a tenth of the linear model's loss on 100 examples, or a hundredth on 1,000. The networks
and their epochs were chosen on the same examples, so a smaller gain is often luck.
"""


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

    examples = sum(task.examples for task in tasks)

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
