"""Models as their stored per-example results, and how they compare."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.errors import UserError
from casmas_tf.files import read_json
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.scoring import SIGNED, example_parts
from casmas_tf.metrics import bootstrap
from casmas_tf.metrics.intervals import wilson_interval
from casmas_tf.runs.folder import RunFolder

OWN = "cell"
"""The label of a run's own cell among its baselines."""
_BOUNDS = {"cider": (0.0, 1000.0), "rating": (1.0, 5.0), **dict.fromkeys(SIGNED, (-100.0, 100.0))}


@dataclasses.dataclass(frozen=True)
class Contender:
    """
    Attributes:
        files: The per-example results of each seed, on one task.
        sequences: The continual runs that the files are steps of, if they are.
        run, task: Where the model's export is. Of pooled runs, the first.
        baseline: Whether it was only trained beside that run's cell, and not exported.
    """

    name: str
    metric: str
    cells: tuple[str, ...]
    files: tuple[Path, ...]
    sequences: tuple[Path, ...] = ()
    run: Path = Path()
    task: str = ""
    baseline: bool = False

    @classmethod
    def of_trainings(
        cls, name: str, folder: RunFolder, trainings: Sequence[Mapping[str, Any]], metric: str
    ) -> "Contender":
        files = tuple(folder.path / training["examples"] for training in trainings)
        return cls(name, metric, tuple(training["cell"] for training in trainings), files)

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
            stored = read_json(path)
            try:
                fingerprints.add(stored["fingerprints"][split])
                scores.append(self._parts(stored, split))
            except UserError:
                raise
            except (KeyError, TypeError, ValueError) as error:
                raise UserError(f"{path} is damaged: {error!r}.") from None
        if len(fingerprints) > 1:
            raise UserError(f"The runs of {self.name} do not have the same {split} examples.")
        return np.array(scores), fingerprints.pop()

    def _parts(self, stored: Mapping[str, Any], split: str) -> np.ndarray:
        """BLEU and METEOR are not offered, since they are not means over the clips."""
        target = Target.of(stored) if "classes" in stored else None
        offered = target.metrics if target else ("cider", "rouge_l")
        if self.metric not in offered:
            raise UserError(
                f"{self.name} cannot be compared by {self.metric}: --metric must be "
                f"{' or '.join(offered)} here."
            )
        if target:
            return example_parts(target, self.metric, stored[split])
        return np.array(stored[split][self.metric], float)


def compare_contenders(
    contenders: Sequence[Contender], *, split: str = "test", samples: int = 100_000, seed: int = 0
) -> list[dict[str, Any]]:
    """A row for each. The later ones have the `lead` that the first has over them."""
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
) -> list[dict[str, Any]]:
    """From each contender's scores [seeds, examples]."""
    first = contenders[0]
    leads = [
        bootstrap.paired_difference(
            scores[0],
            own,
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


def _row(contender: Contender, scores: np.ndarray, samples: int, seed: int) -> dict[str, Any]:
    by_seed = scores.mean(axis=1).tolist()
    if len(by_seed) == 1 and contender.metric == "accuracy":
        low, high = wilson_interval(int(np.count_nonzero(scores)), scores.size)
    else:
        low, high = bootstrap.mean_score(scores, samples=samples, seed=seed).interval
    least, most = _BOUNDS.get(contender.metric, (0.0, 100.0))
    cell = resolve_cell(contender.cells[0]) if len(set(contender.cells)) == 1 else None
    return {
        "name": contender.name,
        "cell": cell and str(cell),
        "nonlinear_nodes": None if cell is None or isinstance(cell, str) else cell.nonlinear_nodes,
        "metric": contender.metric,
        "examples": scores.shape[1],
        "score": statistics.fmean(by_seed),
        "interval": (max(low, least), min(high, most)),
        "by_seed": by_seed,
        "spread": statistics.stdev(by_seed) if len(by_seed) > 1 else None,
    }
