"""Compares models by their stored per-example results, without their data or TensorFlow."""

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from casmas_tf.cells.choice import UNTRAINED, resolve_cell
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
        weights = trainings[0].get("weights")
        return cls(name, scores["kind"], scores["metric"], cells, files, weights=weights)

    def joined(self, other: "Contender") -> "Contender":
        return dataclasses.replace(
            self,
            cells=self.cells + other.cells,
            files=self.files + other.files,
            sequences=self.sequences + other.sequences,
        )

    def by_metric(self, metric: str) -> "Contender":
        return dataclasses.replace(self, metric=metric)

    def scores(
        self, split: str, results: Sequence[ExampleResults], keys: Sequence[str] | None
    ) -> np.ndarray:
        """Returns [seeds, examples], for the examples with these `keys` or else for all."""
        scores = []
        for path, stored in zip(self.files, results, strict=True):
            try:
                scores.append(
                    self._example_scores(_only(stored, split, keys) if keys else stored, split)
                )
            except UserError:
                raise
            except (LookupError, TypeError, ValueError) as error:
                raise UserError(f"{path} is damaged: {error!r}.") from None
        return np.array(scores)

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
    """Compares the first contender with each of the others, by the paired bootstrap.

    If their splits differ, it uses the examples that all of them have with the same label.
    """
    results = [[read_record(path, ExampleResults) for path in one.files] for one in contenders]
    keys = _shared_keys(contenders, [one for own in results for one in own], split)
    scores = [one.scores(split, own, keys) for one, own in zip(contenders, results, strict=True)]
    rows = comparison_rows(contenders, scores, samples=samples, seed=seed)
    for row, own in zip(rows, results, strict=True) if keys else ():
        row["own_examples"] = len(own[0]["keys"][split])
    return rows


def _shared_keys(
    contenders: Sequence[Contender], results: Sequence[ExampleResults], split: str
) -> list[str] | None:
    """Returns the keys of the examples that all results have, or None if their splits are equal."""
    if len({one["fingerprints"].get(split) for one in results}) == 1:
        return None
    names = " and ".join(one.name for one in contenders)
    differing = f"{names} were not scored on the same {split} examples"
    remedy = (
        "Use the same files, --split_seed and --holdout_share, or score each model on one file "
        "with 'casmas evaluate'."
    )
    if not all("keys" in one for one in results):
        raise UserError(
            f"{differing}, and not every run has stored which examples it had. {remedy}"
        )
    shared = set.intersection(*(set(one["keys"][split]) for one in results))
    if len(shared) < 2:
        raise UserError(f"{differing}, and share {'only one' if shared else 'none'}. {remedy}")
    return [key for key in results[0]["keys"][split] if key in shared]


def _only(results: ExampleResults, split: str, keys: Sequence[str]) -> ExampleResults:
    places = {key: place for place, key in enumerate(results["keys"][split])}
    columns = results["test" if split == "test" else "validation"]
    kept = {name: [column[places[key]] for key in keys] for name, column in columns.items()}
    return {**results, "test": kept} if split == "test" else {**results, "validation": kept}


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
    if len(by_seed) == 1 and metric.is_proportion and np.isin(scores, (0, metric.scale)).all():
        interval = wilson_interval(int(np.count_nonzero(scores)), scores.size)
    else:
        interval = bootstrap.mean_score(scores, samples=samples, seed=seed).interval
    first = contender.cells[0]
    resolved = first if first in UNTRAINED else resolve_cell(first)
    cell = resolved if len(set(contender.cells)) == 1 else None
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
