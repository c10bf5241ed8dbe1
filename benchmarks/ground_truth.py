"""Trains random cells alone, and prints how much they differ and how well shared weights rank them.

    python benchmarks/ground_truth.py --snli=DATA/snli

See docs/evidence.md. What --records holds is not measured again.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from absl import app
from alone import Alone
from records import Record
from scipy import stats
from snli_study import CELLS, SEEDS, best_cell, open_study
from tables import print_table

from casmas_tf.cells.architecture import to_architecture
from casmas_tf.experiments import kinds
from casmas_tf.experiments.searching import for_search
from casmas_tf.search.enas import Search


def shared_weight_scores(alone: Alone, strategy: str, seed: int) -> list[float]:
    def measure() -> Record:
        settings = dataclasses.replace(alone.settings, strategy=strategy, seed=seed)
        task = kinds.new_task(alone.data, settings.nodes, for_search(settings))
        Search([task], settings).loop.run()
        results = (task.evaluate("validation", to_architecture(cell)) for cell in CELLS)
        return {"validation": [result.scores[task.metric] for result in results]}

    return alone.records.get(f"shared {strategy} seed {seed}", measure)["validation"]


def print_spreads(scores: np.ndarray) -> None:
    """A two-way analysis of variance of [cells, seeds]."""
    by_cell, by_seed = scores.mean(axis=1), scores.mean(axis=0)
    rest = scores - by_cell[:, None] - by_seed + scores.mean()
    luck = np.sum(rest**2) / ((len(CELLS) - 1) * (len(SEEDS) - 1))
    cells = max(by_cell.var(ddof=1) - luck / len(SEEDS), 0)
    print_table(
        ["Validation accuracy", "Points"],
        [
            ["Mean of all cells, by seed", ", ".join(f"{mean:.1f}" for mean in by_seed)],
            ["Worst and best cell", f"{by_cell.min():.1f}, {by_cell.max():.1f}"],
            ["Standard deviation due to the cell", f"{math.sqrt(cells):.2f}"],
            ["Standard deviation due to the seed, cell by cell", f"{math.sqrt(luck):.2f}"],
        ],
    )


def tau(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> str:
    """The mean over the pairs, with a 95% interval from resampling the cells."""

    def mean(cells: np.ndarray) -> float:
        return float(np.mean([stats.kendalltau(a[cells], b[cells])[0] for a, b in pairs]))

    samples = np.random.default_rng(0).integers(len(CELLS), size=(1000, len(CELLS)))
    low, high = np.quantile(list(map(mean, samples)), [0.025, 0.975])
    return f"{mean(np.arange(len(CELLS))):.2f} ({low:.2f} to {high:.2f})"


def main(_: Sequence[str]) -> None:
    alone = open_study()

    def after(epochs: int | None = None) -> np.ndarray:
        return np.array([[alone.validation(c, seed, epochs) for seed in SEEDS] for c in CELLS])

    final = after()
    print_spreads(final)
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


if __name__ == "__main__":
    app.run(main)
