"""How far a score may be from the score that unlimited examples would give."""

from casmas_tf.metrics.metric import Interval


def wilson_interval(successes: int, trials: int) -> Interval:
    """Returns Wilson's 95% interval for a proportion, in percent. It suits small samples too.

    >>> [round(end, 1) for end in wilson_interval(8, 10)]
    [49.0, 94.3]
    """
    from scipy import stats  # It takes half a second to import, and most commands never need it.

    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return 100 * float(low), 100 * float(high)
