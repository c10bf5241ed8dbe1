"""How far a score may be from the one that unlimited examples would give."""

import math
import statistics


def wilson_interval(successes: int, trials: int, level: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for a proportion, on a scale of 100. It holds up for small samples.

    >>> [round(end, 1) for end in wilson_interval(8, 10)]
    [49.0, 94.3]
    """
    z = statistics.NormalDist().inv_cdf((1 + level) / 2)
    center = (successes + z**2 / 2) / (trials + z**2)
    radius = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return max(0.0, 100 * (center - radius)), min(100.0, 100 * (center + radius))
