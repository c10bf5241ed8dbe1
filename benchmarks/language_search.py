"""Sets the cell search against random search at equal time, on two small texts.

    python benchmarks/language_search.py
    python benchmarks/language_search.py --ptb=DATA/ptb --reviews=DATA/reviews --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, which takes
about an hour on one core.

Each found cell is trained with the two seeds of `ground_truth.py`. Random search replays that
ground truth for at least as long as the search took: one seed chooses, and the other scores. It
trains each cell in full, or drops the worse half after 1, 2 and 4 epochs. The default schedule was
chosen on the Penn Treebank, so the reviews, which are read by character, check it.
"""

import dataclasses
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from alone import Alone
from cell_study import SEEDS, open_ptb, random_cells
from records import Record
from tables import print_table

from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.language.kind import LanguageKind
from casmas_tf.running.cell_search import find_cell
from casmas_tf.running.stages import Stages
from casmas_tf.search.shortlist import plan_rounds

FLAGS = flags.FLAGS
flags.DEFINE_string("reviews", "", "The folder of the review domains.")

OWN = dict(LanguageKind.search_defaults["cell"])
SCHEDULES: dict[str, dict[str, Any]] = {
    "language": OWN,
    "language, random": {**OWN, "strategy": "random"},
    "usual": {},
}
_REPEATS = {"language": 6, "language, random": 4, "usual": 3}
_REVIEWS = 200


def search(alone: Alone, schedule: str, seed: int) -> Record:
    def measure() -> Record:
        settings = dataclasses.replace(alone.settings, **SCHEDULES[schedule], seed=seed)
        data, began = alone.data, time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            found = find_cell([data], settings, Stages(Path(folder), Path(folder), False))
        return {"seconds": time.perf_counter() - began, "cell": found["cell"]}

    return alone.records.get(f"{alone.label} search {schedule} seed {seed}", measure)


def random_search(
    curves: np.ndarray, epochs: float, first: int, draws: np.random.Generator
) -> float:
    """Replays successive halving from `first` epochs on, with at least so many `epochs` in all.

    One seed's curves choose the cell, and the other seed's best perplexity is returned.

    Args:
        curves: The best validation perplexity so far, [cells, 2 seeds, epochs].
    """
    for count in itertools.count(2):
        rounds = plan_rounds(count, first, curves.shape[2])
        starts = [0, *(one.epochs for one in rounds)]
        if (
            sum(one.cells * (one.epochs - at) for one, at in zip(rounds, starts, strict=False))
            >= epochs
        ):
            break
    cells, seed = draws.integers(len(curves), size=(100, count)), draws.integers(2, size=(100, 1))
    for one in rounds:
        cells = cells[:, : one.cells]
        cells = np.take_along_axis(cells, np.argsort(curves[cells, seed, one.epochs - 1]), axis=1)
    return float(curves[cells[:, :1], 1 - seed, -1].mean())


def row_of(alone: Alone, pool: Sequence[CellSpec], schedule: str, repeats: int) -> list[str]:
    """The interval resamples both the searches and the pool of random cells."""
    curves = np.array([[alone.training(c, s)["validation"] for s in SEEDS] for c in pool])
    curves, scores, seconds = np.minimum.accumulate(curves, axis=2), [], []
    for seed in range(repeats):
        found = search(alone, schedule, seed)
        cell = CellSpec.parse(found["cell"])
        scores.append(statistics.fmean(alone.validation(cell, own) for own in SEEDS))
        seconds.append(found["seconds"])
    a_training = statistics.median(alone.training(c, s)["seconds"] for c in pool for s in SEEDS)
    trainings, draws = statistics.median(seconds) / a_training, np.random.default_rng(0)
    row = [schedule, f"{trainings:.1f}", f"{curves[..., -1].mean():.2f}", f"{np.mean(scores):.2f}"]
    epochs = trainings * curves.shape[2]
    for first in (curves.shape[2], 1):
        theirs = statistics.fmean(random_search(curves, epochs, first, draws) for _ in range(200))
        leads = [
            random_search(draws.choice(curves, len(curves)), epochs, first, draws)
            - draws.choice(scores, repeats).mean()
            for _ in range(2000)
        ]
        low, high = np.quantile(leads, [0.025, 0.975])
        row.append(f"{theirs - np.mean(scores):+.2f} ({low:+.2f} to {high:+.2f})")
    return row


def reviews_by_character(ptb: Alone) -> Alone:
    text = Path(tempfile.mkdtemp(), "reviews.txt")
    if FLAGS.reviews:
        rows = Path(FLAGS.reviews, "baby/train.jsonl").read_text().splitlines()[:_REVIEWS]
        text.write_text("".join(f"{json.loads(row)['text']}\n" for row in rows))
    settings = dataclasses.replace(ptb.settings, tasks=[str(text)], token_unit="characters")
    return Alone(settings, ptb.records, ptb.metric, label="reviews")


def main(_: Sequence[str]) -> None:
    ptb, pool = open_ptb(), random_cells(32, 6)
    rows = [["PTB", *row_of(ptb, pool, name, repeats)] for name, repeats in _REPEATS.items()]
    rows.append(["Reviews", *row_of(reviews_by_character(ptb), pool[:12], "language", 3)])
    heading = ["Text", "Schedule", "Time in trainings", "Average cell", "Found cell"]
    print_table([*heading, "Lead over random cells trained in full", "Over halved ones"], rows)


if __name__ == "__main__":
    app.run(main)
