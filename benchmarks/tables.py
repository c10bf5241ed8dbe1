"""Means and intervals as Markdown."""

import math
import statistics
from collections.abc import Iterable, Sequence

from scipy import stats


def spread(values: Iterable[float]) -> str:
    values = list(values)
    return f"{statistics.fmean(values):.1f} ± {statistics.stdev(values):.1f}"


def paired(ours: Iterable[float], theirs: Iterable[float]) -> str:
    """The mean difference, with its 95% interval from Student's t."""
    differences = [one - other for one, other in zip(ours, theirs, strict=True)]
    mean, count = statistics.fmean(differences), len(differences)
    radius = stats.t.ppf(0.975, count - 1) * statistics.stdev(differences) / math.sqrt(count)
    return f"{mean:+.1f} ({mean - radius:+.1f} to {mean + radius:+.1f})"


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(row)} |")
    print()
