"""Repeats each way to find a cell, and trains what it finds on fresh seeds.

    python benchmarks/strategies.py --snli=DATA/snli

What --records holds is not measured again. Each found cell is trained with two fresh seeds, and
differences are paired by repeat. The methods with random cells replay the training curves of
`ground_truth.py`, for at least as long as the default search took.
"""

import dataclasses
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf
from absl import app, flags
from alone import Alone
from cell_study import SEEDS, best_cell, ground_truth_cells, open_study
from records import Record
from tables import paired, print_table

from casmas_tf.cells.spec import CellSpec
from casmas_tf.running.cell_search import find_cell
from casmas_tf.running.stages import Stages
from casmas_tf.search.shortlist import Shortlist

FLAGS = flags.FLAGS
flags.DEFINE_integer("repeats", 3, "Searches with each strategy.", lower_bound=2)
flags.DEFINE_integer(
    "default_repeats", 8, "Default searches to set against random cells.", lower_bound=2
)

STRATEGIES = ("reinforce", "random", "evolution")
DEFAULT, BEST = "`reinforce` and shortlist", "best random cell of the ground truth"


@dataclasses.dataclass(frozen=True)
class Repeat:
    """Given a `budget`, a repeat has only the default search and the random cells.

    It then depends on no timing, and so needs no quiet machine.
    """

    alone: Alone
    number: int
    budget: float = 0.0

    @property
    def fresh_seeds(self) -> range:
        """No choice of a cell has seen them, and neither has another repeat."""
        return range(len(SEEDS) + 2 * self.number, len(SEEDS) + 2 * self.number + 2)

    def cells(self) -> dict[str, CellSpec]:
        """What each way finds."""
        if self.budget:
            return {DEFAULT: self._winner("reinforce"), **self._without_shared_weights(self.budget)}
        trainings, found = self.trainings(), {}
        for strategy in STRATEGIES:
            found[f"`{strategy}`"] = CellSpec.parse(self.search(strategy)["by_shared_weights"])
            found[f"`{strategy}` and shortlist"] = self._winner(strategy)
        return {**found, **self._without_shared_weights(trainings), BEST: best_cell(self.alone)}

    def trainings(self) -> float:
        """How many take as long as the default search. The two take turns, to meet equal noise."""
        seconds = [
            self.alone.training(self._winner(strategy), seed)["seconds"]
            for strategy in STRATEGIES
            for seed in self.fresh_seeds
        ]
        return self.search("reinforce")["seconds"] / statistics.median(seconds)

    def _winner(self, strategy: str) -> CellSpec:
        return CellSpec.parse(self.search(strategy)["by_shortlist"])

    def search(self, strategy: str) -> Record:
        def measure() -> Record:
            settings = dataclasses.replace(self.alone.settings, strategy=strategy, seed=self.number)
            data, began = self.alone.data, time.perf_counter()
            with tempfile.TemporaryDirectory() as folder:
                search = find_cell([data], settings, Stages(Path(folder), Path(folder)))
            return {
                "seconds": time.perf_counter() - began,
                "by_shared_weights": search["ranking"][0]["cell"],
                "by_shortlist": search["cell"],
            }

        return self.alone.records.get(f"search {strategy} seed {self.number}", measure)

    def _without_shared_weights(self, trainings: float) -> dict[str, CellSpec]:
        """Replays the ground truth's curves, for at least as long as so many `trainings` take."""
        cells, settings = ground_truth_cells(), self.alone.settings
        cells = random.Random(self.number).sample(cells, len(cells))
        seed = SEEDS[self.number % len(SEEDS)]

        def shortlist(count: int, first_epochs: int) -> Shortlist:
            return Shortlist(
                cells[:count],
                lambda cell, epochs: [self.alone.validation(cell, seed, epochs)],
                lambda scores: tf.reduce_mean(scores, axis=0),
                metrics=[self.alone.metric],
                first_epochs=first_epochs,
                most_epochs=settings.retrain_epochs,
            )

        found, budget = {}, math.ceil(trainings * settings.retrain_epochs)
        for way, first_epochs in (
            ("random cells, trained in full", settings.retrain_epochs),
            ("random cells, halved", settings.shortlist_epochs),
        ):
            lists = (shortlist(count, first_epochs) for count in range(2, len(cells)))
            chosen = next(one for one in lists if one.loop.epoch_steps >= budget)
            chosen.loop.run()
            found[way] = chosen.winner
        return found

    def scores(self, score: Callable[[CellSpec, int], float]) -> dict[str, float]:
        return {
            way: statistics.fmean(score(cell, seed) for seed in self.fresh_seeds)
            for way, cell in self.cells().items()
        }


def print_scores(alone: Alone, repeats: Sequence[Repeat]) -> None:
    """A row for each way that all of the repeats have."""
    ways = [way for way in repeats[0].cells() if all(way in one.cells() for one in repeats)]
    columns = {"Way": ways}
    for split, score in (("Validation", alone.validation), ("Test", alone.test)):
        by_repeat = [repeat.scores(score) for repeat in repeats]
        scores = {way: [one[way] for one in by_repeat] for way in ways}
        columns[f"{split} {alone.metric.name}"] = [
            f"{statistics.fmean(scores[way]):.1f}" for way in ways
        ]
        if BEST in ways and split == "Validation":
            columns["Minus the best"] = [
                paired(scores[way], scores[BEST]) if way != BEST else "" for way in ways
            ]
        columns[f"The default's lead, {split.lower()}"] = [
            paired(scores[DEFAULT], scores[way]) if way != DEFAULT else "" for way in ways
        ]
    print_table(list(columns), zip(*columns.values(), strict=True))


def main(_: Sequence[str]) -> None:
    alone = open_study()
    repeats = [Repeat(alone, number) for number in range(FLAGS.repeats)]
    print_scores(alone, repeats)
    budgets = [repeat.trainings() for repeat in repeats]
    print(
        f"The default search took as long as {min(budgets):.1f} to {max(budgets):.1f} trainings.\n"
    )
    further = range(FLAGS.repeats, FLAGS.default_repeats)
    print_scores(alone, [*repeats, *(Repeat(alone, number, max(budgets)) for number in further)])
    print_table(
        ["Strategy", "Median seconds, with the shortlist"],
        [
            [name, f"{statistics.median(one.search(name)['seconds'] for one in repeats):.0f}"]
            for name in STRATEGIES
        ],
    )


if __name__ == "__main__":
    app.run(main)
