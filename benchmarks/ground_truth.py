"""Trains random cells alone, and prints how much they differ and how well shared weights rank them.

    python benchmarks/ground_truth.py --snli=DATA/snli
    python benchmarks/ground_truth.py --ptb=DATA/ptb

What --records holds is not measured again. On the SNLI sample, 48 cells of 6 nodes and 32 units are
trained for 8 epochs with two seeds each. On the first tenth of the Penn Treebank, with 1,000 words,
32 cells of 64 units are trained for 6 epochs. Spreads come from a two-way analysis of variance, and
a cheap ranking is judged by Kendall's tau with the full trainings.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
from absl import app
from alone import Alone
from cell_study import SEEDS, best_cell, ground_truth_cells, open_study
from records import Record
from scipy import stats
from tables import print_table

from casmas_tf.running import task_building
from casmas_tf.running.cell_search import with_search_seed
from casmas_tf.search.derive import score_of_cell
from casmas_tf.search.enas import Search


def shared_weight_scores(alone: Alone, strategy: str, seed: int) -> list[float]:
    def measure() -> Record:
        settings = dataclasses.replace(alone.settings, strategy=strategy, seed=seed)
        task = task_building.new_task(alone.data, settings.nodes, with_search_seed(settings))
        Search([task], settings).loop.run()
        return {"validation": [score_of_cell(task, cell) for cell in ground_truth_cells()]}

    return alone.records.get(f"shared {strategy} seed {seed}", measure)["validation"]


def spreads(scores: np.ndarray) -> list[str]:
    """The standard deviations due to cell and seed, by a two-way analysis of [cells, seeds]."""
    by_cell, by_seed = scores.mean(axis=1), scores.mean(axis=0)
    rest = scores - by_cell[:, None] - by_seed + scores.mean()
    luck = np.sum(rest**2) / ((len(by_cell) - 1) * (len(by_seed) - 1))
    cells = max(by_cell.var(ddof=1) - luck / len(SEEDS), 0)
    extent = f"{by_cell.min():.1f} to {by_cell.max():.1f}"
    return [f"{scores.mean():.1f}", extent, f"{math.sqrt(cells):.2f}", f"{math.sqrt(luck):.2f}"]


def tau(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> str:
    """The mean over the pairs."""

    def mean(cells: np.ndarray) -> float:
        return float(np.mean([stats.kendalltau(a[cells], b[cells])[0] for a, b in pairs]))

    return "{:.2f} ({:.2f} to {:.2f})".format(*with_interval(mean))


def gain_of_random_search(scores: np.ndarray, count: int) -> str:
    """The best of `count` cells by one seed, scored by the other, less the average cell.

    It is the mean over every way to draw them, with replacement.
    """
    places = np.arange(1, len(scores) + 1)
    chance_of_winning = np.diff(np.append(0, (places / len(scores)) ** count))

    def gain(cells: np.ndarray) -> float:
        orders = np.argsort(scores[cells], axis=0, kind="stable")
        ranked = np.take_along_axis(scores[cells, ::-1], orders, axis=0)
        return float(np.mean(chance_of_winning @ ranked) - scores[cells].mean())

    return "{:+.2f} ({:+.2f} to {:+.2f})".format(*with_interval(gain))


def with_interval(measure: Callable[[np.ndarray], float]) -> tuple[float, float, float]:
    """The measure of all cells, and its 95% interval from resampling them."""
    count = len(ground_truth_cells())
    samples = np.random.default_rng(0).integers(count, size=(1000, count))
    low, high = np.quantile(list(map(measure, samples)), [0.025, 0.975])
    return measure(np.arange(count)), low, high


def main(_: Sequence[str]) -> None:
    alone, cells = open_study(), ground_truth_cells()

    def after(epochs: int | None = None) -> np.ndarray:
        return np.array([[alone.validation(c, seed, epochs) for seed in SEEDS] for c in cells])

    final = after()
    others = np.delete(final, alone.metric.oriented(final).mean(axis=1).argmin(), axis=0)
    print_table(
        [
            f"Validation {alone.metric.name}",
            "Mean",
            "Range",
            "Spread due to the cell",
            "Due to the seed",
        ],
        [["All cells", *spreads(final)], ["Without the worst", *spreads(others)]],
    )
    print(f"The best is {best_cell(alone)}.\n")
    rows = [["Trained alone with the other seed", tau([tuple(final.T)])]]
    for epochs in (1, 2, 3, 4):
        pairs = list(zip(after(epochs).T, final.T[::-1], strict=True))
        rows.append([f"The same, stopped after epoch {epochs}", tau(pairs)])
    for strategy in ("reinforce", "random"):
        shared = [np.array(shared_weight_scores(alone, strategy, seed)) for seed in SEEDS]
        pairs = [(scores, own) for scores in shared for own in final.T]
        rows.append([f"Shared weights, after a `{strategy}` search", tau(pairs)])
    print_table(["Ranking", "Kendall's tau with a training alone"], rows)
    print_table(
        ["Random cells trained", "Gain of the chosen one over an average cell"],
        [
            [str(n), gain_of_random_search(alone.metric.oriented(final), n)]
            for n in (2, 4, 8, 16, 32)
        ],
    )


if __name__ == "__main__":
    app.run(main)
