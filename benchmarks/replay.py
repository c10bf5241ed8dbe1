"""Compares the strategies among cells with equations, by replaying the curves of `equations.py`.

    python benchmarks/replay.py

A strategy may ask for any cell, so the curves come from a surrogate: a ridge regression on the
cell's choices, plus the residuals of one recorded trial. Curves that were stopped are first
completed by a regression on their last two epochs. Such a surrogate knows no interactions between
choices. Every strategy starts from the published cells, stops trials as a search does, and
gets equally many epochs. A found cell counts with the surrogate's perplexity, without residuals.
"""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from corpora import PTB
from records import Records
from sklearn.linear_model import LinearRegression, RidgeCV
from tables import paired, print_table

from casmas_tf.cells.equations import PTB_CELL
from casmas_tf.cells.space import KNOWN_CELLS, cell_space, picks_near
from casmas_tf.kinds.language.validation import Passages
from casmas_tf.running.model_search.budget import AT_ONCE
from casmas_tf.search.proposals import PROPOSERS, Picks
from casmas_tf.search.racing import Curve, is_behind

_SPACE = cell_space(1, with_equations=True)
_KNOWN = [tuple(picks_near(_SPACE, cell, {})) for cell in KNOWN_CELLS if cell != PTB_CELL]
_DRAWS, _EPOCHS_TO_START = 64, 1


def completed(curves: Sequence[Curve]) -> np.ndarray:
    epochs = max(map(len, curves))
    table = np.array([[*curve, *[math.nan] * (epochs - len(curve))] for curve in curves])
    for epoch in range(2, epochs):
        before, is_missing = table[:, epoch - 2 : epoch], np.isnan(table[:, epoch])
        fitted = LinearRegression().fit(before[~is_missing], table[~is_missing, epoch])
        table[:, epoch] = np.where(is_missing, fitted.predict(before), table[:, epoch])
    return table


class Surrogate:
    def __init__(self, picks: Sequence[Picks], curves: Sequence[Curve]) -> None:
        features, table = [*map(self._features, picks)], completed(curves)
        self._model = RidgeCV(np.logspace(-2, 2, 9)).fit(features, table)
        self.residuals = table - self._model.predict(features)

    @staticmethod
    def _features(picks: Picks) -> np.ndarray:
        return np.concatenate(
            [np.eye(n)[pick] for n, pick in zip(_SPACE.sizes, picks, strict=True)]
        )

    def curve(self, picks: Picks) -> np.ndarray:
        return self._model.predict([self._features(picks)])[0]


def replay(surrogate: Surrogate, strategy: str, seed: int, budgets: Sequence[int]) -> list[float]:
    """Returns the perplexity of the cell that has been found after each budget of epochs."""
    proposer, random = PROPOSERS[strategy](_SPACE, _KNOWN, seed), np.random.default_rng(seed)
    curves, found, spent = dict[Picks, Curve](), list[float](), 0
    while len(found) < len(budgets):
        ended = list(curves)[: max(len(curves) - AT_ONCE + 1, 0)]
        rivals = [curves[picks] for picks in ended]
        if ended:
            proposer.learn(ended, list(map(min, rivals)))
        offers = [*_KNOWN, *map(tuple, proposer.propose(len(curves), _DRAWS))]
        spent += _EPOCHS_TO_START
        if picks := next((one for one in offers if one not in curves), None):
            whole = list(surrogate.curve(picks) + random.choice(surrogate.residuals))
            race = Passages.kept_share, Passages.look_ahead
            ends = (n for n in range(1, len(whole)) if is_behind(whole[:n], rivals, *race))
            curves[picks] = whole[: next(ends, len(whole))]
            spent += len(curves[picks])
        if spent >= budgets[len(found)]:
            best = min(curves, key=lambda picks: min(curves[picks]))
            found.append(math.exp(surrogate.curve(best).min()))
    return found


def compare(surrogate: Surrogate, budgets: Sequence[int], repeats: int) -> None:
    found = {
        strategy: np.array([replay(surrogate, strategy, seed, budgets) for seed in range(repeats)])
        for strategy in ("random", "reinforce", "evolution")
    }
    rows = [
        [
            strategy,
            *(
                f"{own.mean():.1f}" if strategy == "random" else paired(own, theirs)
                for own, theirs in zip(scores.T, found["random"].T, strict=True)
            ),
        ]
        for strategy, scores in found.items()
    ]
    print_table(["Perplexity, and its change", *(f"{n} epochs" for n in budgets)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--records", type=Path, default=Path(__file__).parent / "records/equations.jsonl"
    )
    parser.add_argument("--corpus", default=PTB)
    parser.add_argument("--repeats", type=int, default=20)
    given = parser.parse_args()
    trials = Records(given.records).starting(f"Searched on {given.corpus}")[0]["trials"]
    trials = [one for one in trials if len(one["validation"]) > 1]
    picks = [picks_near(_SPACE, one["cell"], {}) for one in trials]
    surrogate = Surrogate(picks, [np.log(one["validation"]) for one in trials])
    whole = sum(_EPOCHS_TO_START + len(one["validation"]) for one in trials)
    compare(surrogate, [whole // 4, whole], given.repeats)


if __name__ == "__main__":
    main()
