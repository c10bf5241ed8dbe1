"""Classification metrics that follow from three counts per class, on a scale of 1.

The same formulas serve NumPy arrays and, as rewards, tensors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

_TINY = 1e-30  # Makes 0 / 0 equal 0.


class Counts(NamedTuple):
    """The counts of right answers, of labels and of predictions, for each class.

    Attributes:
        hits: For each class, the examples that have it and were given it.
        positive: The place of the class that F1 is about.
        total: Sums over the classes.
    """

    hits: Any
    actual: Any
    guessed: Any
    positive: int
    total: Callable[[Any], Any]

    def accuracy(self) -> Any:
        return self.total(self.hits) / (self.total(self.actual) + _TINY)

    def balanced_accuracy(self) -> Any:
        return self._mean_ratio(self.hits, self.actual)

    def micro_f1(self) -> Any:
        return 2 * self.total(self.hits) / (self.total(self.actual + self.guessed) + _TINY)

    def macro_f1(self) -> Any:
        return self._mean_ratio(2 * self.hits, self.actual + self.guessed)

    def f1(self) -> Any:
        return (2 * self.hits / (self.actual + self.guessed + _TINY))[self.positive]

    def matthews(self) -> Any:
        """Gorodkin's form, which holds for any number of classes."""
        size, total = self.total(self.actual), self.total
        agreement = size * total(self.hits) - total(self.actual * self.guessed)
        spreads = (size**2 - total(self.actual**2)) * (size**2 - total(self.guessed**2))
        return agreement / (spreads**0.5 + _TINY)

    def _mean_ratio(self, parts: Any, wholes: Any) -> Any:
        """Averages a ratio over the classes that occur."""
        occurring = self.total(wholes / (wholes + _TINY))
        return self.total(parts / (wholes + _TINY)) / (occurring + _TINY)
