"""Compares models by their stored per-example results, without their data or TensorFlow."""

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.errors import UserError
from casmas_tf.files import read_record
from casmas_tf.kinds.records import ExampleResults, TaskScores
from casmas_tf.kinds.registry import kind_named, metric_named
from casmas_tf.metrics import bootstrap
from casmas_tf.metrics.intervals import wilson_interval
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ComparisonRow, SeedRecord

OWN = "cell"
"""The label of a run's own cell among its baselines."""


@dataclasses.dataclass(frozen=True)
class Contender:
    """One side of a comparison: a cell's trainings on one task.

    Attributes:
        cells, files: The cell and the file of per-example results, for each seed.
        sequences: The continual runs that the files come from, if any.
        run, task: Where the model's export is. For pooled runs, this is the first run.
        baseline: Whether the model was only a baseline of that run, and so has no export.
        weights: The size of the first seed's model, if the run has stored it.
    """

    name: str
    kind: str
    metric: str
    cells: tuple[str, ...]
    files: tuple[Path, ...]
    sequences: tuple[Path, ...] = ()
    run: Path = Path()
    task: str = ""
    baseline: bool = False
    weights: int | None = None

    @classmethod
    def of_trainings(
        cls, name: str, folder: RunFolder, trainings: Sequence[SeedRecord], scores: TaskScores
    ) -> "Contender":
        files = tuple(folder.path / training["examples"] for training in trainings)
        cells = tuple(training["cell"] for training in trainings)
        return cls(
            name,
            scores["kind"],
            scores["metric"],
            cells,
            files,
            weights=trainings[0].get("weights"),
        )

    def joined(self, other: "Contender") -> "Contender":
        return dataclasses.replace(
            self,
            cells=self.cells + other.cells,
            files=self.files + other.files,
            sequences=self.sequences + other.sequences,
        )

    def by_metric(self, metric: str) -> "Contender":
        return dataclasses.replace(self, metric=metric)

    def read(self, split: str) -> tuple[np.ndarray, str]:
        """The scores [seeds, examples], and the fingerprint of those examples."""
        scores, fingerprints = [], set()
        for path in self.files:
            stored = read_record(path, ExampleResults)
            try:
                fingerprints.add(stored["fingerprints"][split])
                scores.append(self._example_scores(stored, split))
            except UserError:
                raise
            except (KeyError, TypeError, ValueError) as error:
                raise UserError(f"{path} is damaged: {error!r}.") from None
        if len(fingerprints) > 1:
            raise UserError(f"The runs of {self.name} do not have the same {split} examples.")
        return np.array(scores), fingerprints.pop()

    def _example_scores(self, stored: ExampleResults, split: str) -> np.ndarray:
        kind = kind_named(self.kind)
        if self.metric not in (offered := kind.comparable_metrics(stored)):
            raise UserError(
                f"{self.name} cannot be compared by {self.metric}: --metric must be "
                f"{' or '.join(offered)} here."
            )
        return kind.example_scores(stored, self.metric, split)


def compare_contenders(
    contenders: Sequence[Contender], *, split: str = "test", samples: int = 100_000, seed: int = 0
) -> list[ComparisonRow]:
    """Compares the first contender with each of the others, by the paired bootstrap."""
    scores, fingerprints = zip(*(contender.read(split) for contender in contenders), strict=True)
    first = contenders[0]
    for other, own, fingerprint in zip(contenders, scores, fingerprints, strict=True):
        if fingerprint != fingerprints[0]:
            raise UserError(
                f"{first.name} and {other.name} were not scored on the same {split} examples "
                f"({scores[0].shape[1]:,} and {own.shape[1]:,} of them), so their answers cannot "
                "be paired. They need the same files, --split_seed and --holdout_share."
            )
    return comparison_rows(contenders, scores, samples=samples, seed=seed)


def comparison_rows(
    contenders: Sequence[Contender], scores: Sequence[np.ndarray], *, samples: int, seed: int
) -> list[ComparisonRow]:
    """Does the same as `compare_contenders`, given each contender's scores [seeds, examples]."""
    first, metric = contenders[0], metric_named(contenders[0].metric)
    leads = [
        bootstrap.paired_difference(
            metric.oriented(scores[0]),
            metric.oriented(own),
            same_seeds=bool(first.sequences) and first.sequences == other.sequences,
            samples=samples,
            seed=seed,
        )
        for other, own in zip(contenders[1:], scores[1:], strict=True)
    ]
    rows = [_row(*entry, samples, seed) for entry in zip(contenders, scores, strict=True)]
    adjusted = bootstrap.holm([lead.p_value for lead in leads])
    for row, own, lead, p_value in zip(rows[1:], scores[1:], leads, adjusted, strict=True):
        row["lead"] = {
            "value": lead.value,
            "interval": lead.interval,
            "p_value": p_value,
            "unadjusted_p_value": lead.p_value,
            "significant": p_value < bootstrap.LEVEL,
            "identical": np.array_equal(own, scores[0]),
        }
    return rows


def _row(contender: Contender, scores: np.ndarray, samples: int, seed: int) -> ComparisonRow:
    by_seed, metric = scores.mean(axis=1).tolist(), metric_named(contender.metric)
    if len(by_seed) == 1 and metric.is_proportion:
        interval = wilson_interval(int(np.count_nonzero(scores)), scores.size)
    else:
        interval = bootstrap.mean_score(scores, samples=samples, seed=seed).interval
    cell = resolve_cell(contender.cells[0]) if len(set(contender.cells)) == 1 else None
    return {
        "name": contender.name,
        "cell": None if cell is None else str(cell),
        "nonlinear_nodes": None if cell is None or isinstance(cell, str) else cell.nonlinear_nodes,
        "metric": contender.metric,
        "examples": scores.shape[1],
        "score": statistics.fmean(by_seed),
        "interval": metric.clipped(interval),
        "by_seed": by_seed,
        "spread": statistics.stdev(by_seed) if len(by_seed) > 1 else None,
    }
