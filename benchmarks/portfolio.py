"""Chooses the portfolio from the trainings that `trainings.py` recorded, and compares strategies.

    python benchmarks/portfolio.py --data=FOLDER --records=FOLDER
    python benchmarks/portfolio.py --data=FOLDER --records=FOLDER --output=model_zoo
    python benchmarks/portfolio.py --data=FOLDER --records=FOLDER --output=ZOO --without=sick

The first form replays searches and prints a table. In it, each task gets the portfolio that was
chosen without that task. The others write a portfolio, which `casmas search --zoo=ZOO` then uses.
"""

import argparse
import functools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import trainings

from casmas_tf.cells.space import picks_near
from casmas_tf.files import write_json
from casmas_tf.kinds.text.ensemble.space import PORTFOLIO, text_space
from casmas_tf.kinds.text.linear.solver import losses
from casmas_tf.models.blending import Blend, Candidates
from casmas_tf.runs.archives import read_archive
from casmas_tf.search.ensembles import ensembles
from casmas_tf.search.proposals import ControllerProposer
from casmas_tf.search.racing import curve_of, is_behind

SIZE, WAVE, SEEDS = 4, 4, 5
TIME_PRICE = 0.002  # Twice the time must lower the loss by about 0.14%.
BUDGET = 0.4  # As a share of the time that the whole pool took.


class Remembering(Candidates):
    """Replays ask for the same blends many times."""

    def blend(self, chosen: Sequence[int]) -> Blend:
        return self._blend(tuple(chosen))

    @functools.cache  # noqa: B019
    def _blend(self, chosen: tuple[int, ...]) -> Blend:
        return super().blend(chosen)


class Recorded:
    """One task's recorded trainings. Number 0 is the linear path."""

    def __init__(self, name: str, data: Path, records: Path) -> None:
        self.name, (self._data, settings) = name, trainings.load(name, data)
        self.space = text_space([self._data], settings)
        paths = [trainings.path_of(records, name, n) for n in range(trainings.POOL + 1)]
        self._arrays, self.headers = zip(*(read_archive(path, "") for path in paths), strict=True)
        self.curves = [curve_of(header["history"]) for header in self.headers]
        self._validation, self._check = map(self._targets, ("validation", "test"))
        self.checking_rows = len(self._check)
        outputs = [arrays["validation"].astype(float) for arrays in self._arrays]
        self._candidates = Remembering(self._loss, outputs)

    @functools.cache  # noqa: B019
    def ensemble(self, tried: frozenset[int]) -> tuple[float, float]:
        """Chooses an ensemble as a search does. Returns its score and loss on the checking rows."""
        # Any gain counts, since strategies that all fell back on the linear model would look alike.
        found = ensembles([self._candidates], [1], lambda n: n[-1] in tried, least_evidence=0)
        chosen = next(found)
        checks = [self._arrays[number]["check"] for number in chosen]
        return self.checked(np.tensordot(self._candidates.blend(chosen).weights, checks, 1))

    def alone(self, number: int) -> tuple[float, float]:
        return self.checked(self._arrays[number]["check"])

    def checked(self, outputs: np.ndarray) -> tuple[float, float]:
        if self._data.classes:
            score = np.mean(outputs.argmax(axis=1) == self._check.argmax(axis=1))
        else:
            score = np.corrcoef(outputs[:, 0], self._check[:, 0])[0, 1]
        return 100 * float(score), float(losses(outputs, self._check)[0].mean())

    def _loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = losses(outputs, self._validation)
        return float(values.mean()), gradients / len(values)

    def _targets(self, split: str) -> np.ndarray:
        labels, train = ([one.label for one in self._data.splits[s]] for s in (split, "train"))
        if self._data.classes:
            return (np.array(labels)[:, None] == np.array(self._data.classes)).astype(float)
        scores = np.array(train, float)
        return (np.array(labels, float)[:, None] - scores.mean()) / scores.std()


def choose_portfolio(tasks: Sequence[Recorded]) -> list[int]:
    """Adds, each time, the network with which the tasks' ensembles have the least loss.

    A task counts by its checking rows, because a small one is noisy. A slow network pays a price.
    """

    def cost(chosen: list[int]) -> float:
        ends = [task.ensemble(frozenset(chosen))[1] for task in tasks]
        seconds = [task.headers[chosen[-1]]["seconds"] for task in tasks]
        costs = np.log(ends) + TIME_PRICE * np.log(seconds)
        return float(np.average(costs, weights=[task.checking_rows for task in tasks]))

    chosen: list[int] = []
    while len(chosen) < SIZE:
        rest = [number for number in range(1, trainings.POOL + 1) if number not in chosen]
        chosen.append(min(rest, key=lambda number: cost([*chosen, number])))
    return chosen


def replay(
    task: Recorded, portfolio: Sequence[int], seed: int, *, learns: bool, races: bool
) -> Any:
    """Runs a search that may propose only networks of the pool, for the same time as the others."""
    generator, members = np.random.default_rng(seed), [one["member"] for one in task.headers]
    picks = {
        n: picks_near(task.space, one["cell"], one["choices"]) for n, one in enumerate(members) if n
    }
    proposer = (
        ControllerProposer(task.space, [picks[n] for n in portfolio], seed) if learns else None
    )
    left = BUDGET * sum(header["seconds"] for header in task.headers[1:])
    curves: dict[int, Any] = {}
    while left > 0 and (rest := [number for number in picks if number not in curves]):
        merits = generator.gumbel(size=len(rest))
        if proposer and len(curves) + WAVE > len(portfolio):
            proposer.learn([picks[n] for n in curves], [min(curve) for curve in curves.values()])
            given = tf.constant([picks[number] for number in rest])
            merits += proposer.controller(
                tf.constant([0, 0]), count=len(rest), picks=given
            ).log_probability.numpy()
        order = [
            *(n for n in portfolio if n in rest),
            *np.array(rest)[np.argsort(-merits)].tolist(),
        ]
        rivals = list(curves.values()) if races else []
        for number in list(dict.fromkeys(order))[:WAVE]:
            if left > 0:
                whole = task.curves[number]
                ends = (n for n in range(1, len(whole)) if is_behind(whole[:n], rivals))
                curves[number] = whole[: next(ends, len(whole))]
                left -= (
                    task.headers[number]["seconds"] * (1 + len(curves[number])) / (1 + len(whole))
                )
    return task.ensemble(frozenset(n for n, curve in curves.items() if curve == task.curves[n]))


def compare(task: Recorded, others: Sequence[Recorded]) -> dict[str, Any]:
    """Returns the score and the loss of each strategy."""
    portfolio = choose_portfolio(others)
    fixed = max(range(1, trainings.POOL + 1), key=lambda n: sum(one.alone(n)[0] for one in others))

    def mean(portfolio: Sequence[int], **options: bool) -> Any:
        return np.mean([replay(task, portfolio, seed, **options) for seed in range(SEEDS)], axis=0)

    return {
        "linear": task.ensemble(frozenset()),
        "best fixed spec": task.alone(fixed),
        "it + linear": task.ensemble(frozenset([fixed])),
        "random": mean([], learns=False, races=False),
        "+ racing": mean([], learns=False, races=True),
        "+ portfolio": mean(portfolio, learns=False, races=True),
        "+ controller": mean(portfolio, learns=True, races=True),
        "whole pool": task.ensemble(frozenset(range(1, trainings.POOL + 1))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--records", type=Path, required=True)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--without", nargs="*", default=[])
    given = parser.parse_args()
    forms = {
        form: [
            Recorded(name, given.data, given.records) for name in names if name not in given.without
        ]
        for form, names in trainings.TASKS.items()
    }
    if given.output:
        specs: dict[str, list[Any]] = {form: [] for form in forms}
        for form, tasks in forms.items():
            for member in (tasks[0].headers[n]["member"] for n in choose_portfolio(tasks)):
                searched = {choice.name for choice in tasks[0].space.choices}
                choices = {name: one for name, one in member["choices"].items() if name in searched}
                specs[form].append({"cell": member["cell"], "choices": choices})
        write_json(given.output / PORTFOLIO, specs)
        return
    rows = {
        task.name: compare(task, [other for other in tasks if other is not task])
        for tasks in forms.values()
        for task in tasks
    }
    columns = list(next(iter(rows.values())))
    table = [[name, *(f"{row[c][0]:.1f}" for c in columns)] for name, row in rows.items()]
    means = [statistics.fmean(row[c][0] for row in rows.values()) for c in columns]
    ratios = [
        statistics.geometric_mean(r[c][1] / r["linear"][1] for r in rows.values()) for c in columns
    ]
    table += [
        ["Mean", *(f"{mean:.2f}" for mean in means)],
        ["Loss / linear's", *(f"{r:.3f}" for r in ratios)],
    ]
    for line in [["", *columns], ["---"] * (len(columns) + 1), *table]:
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
