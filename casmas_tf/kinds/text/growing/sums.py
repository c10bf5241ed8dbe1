"""What a task remembers of its rows: sums over their features, from which a ridge head is solved.

A sum does not depend on the order of its terms, so neither does the head. On random features of a
frozen encoder it is close to KLDA (Momeni et al. 2025).
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

# A rare new class would be drowned out by the others. This much of the gap in size is made up.
_LIFT = 0.75
_PROBES, _MOST_LEVERAGE = 64, 0.9


class Solution(NamedTuple):
    """Two ridge regressions, each a kernel of [features, outputs].

    Attributes:
        kernel, errors: Those of all rows' targets, and of the searched members' errors.
        sharpness: For each output, the factor that turns a regression's probability into a logit.
        trust: How much the searched members count. It falls with their share of the rows.
    """

    kernel: np.ndarray
    errors: np.ndarray
    sharpness: np.ndarray
    trust: float


@dataclasses.dataclass(frozen=True)
class Sums:
    """Sums over weighted rows. A row has the features x, whose last is 1, and the targets y.

    Attributes:
        gram: The sum of x xᵀ.
        targets: The sum of x yᵀ. For classes, that is each class's mean times its size.
        errors: Over the added rows, the sum of x (y - p)ᵀ, where p is the searched members' answer.
        added: For each output, the added rows that it is judged on.
        searched: The rows that the searched members have learned.
        rows: The number of all rows, without their weights.
        scales: What the features' inputs are multiplied by. The first rows decide them.
    """

    gram: np.ndarray
    targets: np.ndarray
    errors: np.ndarray
    added: np.ndarray
    searched: float
    rows: int
    scales: np.ndarray

    @classmethod
    def empty(cls, features: int, outputs: int, searched: float, scales: np.ndarray) -> Self:
        gram, zeros = np.zeros([features, features], np.float32), np.zeros([features, outputs])
        return cls(gram, zeros, zeros, np.zeros(outputs), searched, 0, scales)

    @property
    def sizes(self) -> np.ndarray:
        """The weight of each class's rows."""
        return self.targets[-1]

    def plus(self, features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Self:
        rooted = features * np.sqrt(weights, dtype=np.float32)[:, None]
        return dataclasses.replace(
            self,
            gram=self.gram + rooted.T @ rooted,
            targets=self.targets + features.T @ (weights[:, None] * targets).astype(np.float32),
            rows=self.rows + len(features),
        )

    def plus_errors(self, features: np.ndarray, errors: np.ndarray, judged: np.ndarray) -> Self:
        """`errors` and `judged` are [rows, outputs], and have the rows' weights in them."""
        more = features.T @ errors.astype(np.float32)
        return dataclasses.replace(
            self, errors=self.errors + more, added=self.added + judged.sum(axis=0)
        )

    def regrouped(self, membership: np.ndarray, *, are_exclusive: bool) -> Self:
        """Turns the outputs into those of a matrix of 0 and 1, [old outputs, new outputs].

        A dropped class takes its mean along. The spread of its rows around that mean stays.
        """
        gram, is_kept = self.gram, membership.any(axis=1)
        if are_exclusive and not is_kept.all():
            gram = self._gram_with(self.sizes * is_kept)
        added = self.added @ membership
        return dataclasses.replace(
            self,
            gram=gram,
            targets=self.targets @ membership,
            errors=self.errors @ membership,
            added=added if are_exclusive else added / np.maximum(membership.sum(axis=0), 1),
        )

    # The constants below were fitted to intents, questions, topics and sentiment, with 2 to 77
    # classes of 8 to 600 rows. A temperature would need held-out rows, and depend on their order.

    def of_classes(self, is_searched: np.ndarray, class_weights: Sequence[float]) -> Solution:
        """Solves for one class a row."""
        count, sizes = len(self.sizes), self.sizes
        wanted = sizes * (class_weights or np.where(is_searched, 1, _lifts(sizes)))
        gram, targets = self._gram_with(wanted), self.targets * wanted / sizes
        kernel, errors, leverage = self._solved(gram, targets, 1.5 / count**0.6)
        # The mean output for a row's own class, and the outputs' variance, had it been left out.
        own = np.sum(kernel * targets) / wanted.sum()
        squares = np.sum(kernel * (gram @ kernel)) / wanted.sum()
        squares = (squares - 2 * leverage * own + leverage**2) / (1 - leverage) ** 2
        own, rows_a_class = (own - leverage) / (1 - leverage), self.rows / count
        others = (1 - own) / (count - 1)
        variance = max(squares - own**2 - (1 - own) * others, 0) + 0.01 + 0.5 / rows_a_class
        # Few rows shrink the outputs. And if the classes lie far apart, the noise is Gaussian.
        usual = _sharpness(count) * (1 + 2 / math.sqrt(rows_a_class))
        sharpness = np.full(count, max(usual, (own - others) / variance))
        return Solution(kernel, errors, sharpness, self._trust(self.added @ is_searched))

    def of_label_sets(self, is_searched: np.ndarray) -> Solution:
        """Solves for the log-odds of each label."""
        sizes = np.maximum(self.sizes, 1e-9)
        kernel, errors, _ = self._solved(self.gram, self.targets, 1.5 / len(sizes) ** 0.6)
        # As if each label's rows had counted more, by the Sherman-Morrison formula.
        lifts = np.where(is_searched, 1, _lifts(sizes))
        kernel *= lifts / (1 + (lifts - 1) * np.sum(kernel * self.targets, axis=0) / sizes)
        kernel[-1] -= 0.5
        sharpness = 6 + 2 * np.log(np.maximum(self.gram[-1, -1] / np.maximum(sizes, 1), 1))
        return Solution(kernel, errors, sharpness, self._trust(self.added.max()))

    def of_one_output(self, alternatives: int) -> Solution:
        """Solves for a score, or else for the logit of each of a choice's `alternatives`."""
        kernel, errors, _ = self._solved(self.gram, self.targets, 1.0)
        sharpness = np.array([_sharpness(alternatives) if alternatives else 1])
        return Solution(kernel, errors, sharpness, self._trust(self.added[0]))

    def _trust(self, added: float) -> float:
        return math.sqrt(self.searched / (self.searched + added))

    def _solved(
        self, gram: np.ndarray, targets: np.ndarray, penalty: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Returns the regressions of the targets and the errors, and the rows' mean leverage.

        That is the trace of the hat matrix over the rows, by Hutchinson's estimate.
        """
        probes = np.random.RandomState(0).choice([-1, 1], [len(gram), _PROBES]).astype(np.float32)
        wanted, gram = np.c_[targets, self.errors, gram @ probes].astype(np.float32), gram.copy()
        gram[np.diag_indices(len(gram) - 1)] += penalty * self.gram[-1, -1] / self.rows
        factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
        solved = linalg.cho_solve(factor, wanted, check_finite=False)
        trace = float(np.sum(probes * solved[:, -_PROBES:])) / _PROBES
        kernel, errors = np.hsplit(solved[:, :-_PROBES], 2)
        return kernel, errors, min(trace / self.rows, _MOST_LEVERAGE)

    def _gram_with(self, sizes: np.ndarray) -> np.ndarray:
        """Returns `gram` as if each class's mean had the weight of so many rows."""
        means = (self.targets / np.maximum(self.sizes, 1e-9)).astype(np.float32)
        return self.gram + means * (sizes - self.sizes).astype(np.float32) @ means.T

    # Storing

    def as_arrays(self) -> dict[str, np.ndarray]:
        """The gram of few rows is stored as its Cholesky factor, and any other as its triangle."""
        arrays = {name: np.asarray(value) for name, value in vars(self).items()}
        if 2 * self.rows > len(self.gram):
            return {**arrays, "gram": self.gram[np.tri(len(self.gram), dtype=bool)]}
        least = 1e-3 * np.diag(self.gram)[:-1].mean()
        factor, order, rank, _ = linalg.lapack.spstrf(self.gram.T, tol=least)
        return {**arrays, "gram": np.triu(factor[:rank])[:, np.argsort(order)]}

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        stored, size = arrays["gram"], len(arrays["targets"])
        if stored.ndim == 2:
            gram = stored.T @ stored
        else:
            gram, is_lower = np.empty([size, size], np.float32), np.tri(size, dtype=bool)
            gram[is_lower] = gram.T[is_lower] = stored
        numbers = {name: arrays[name].item() for name in ("searched", "rows")}
        return cls(**{**arrays, **numbers, "gram": gram})


def _sharpness(classes: int) -> float:
    return 2.2 + 2.5 * math.log(classes)


def _lifts(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes.mean() / sizes, 1) ** _LIFT
