"""Compares the ways to learn task after task under --space=cell.

    python benchmarks/continual.py --tasks=DATA/sick,DATA/snli,DATA/glue/QNLI --study_dir=runs/study

The same command resumes. Each seed searches once, under plain fine-tuning. Every other way trains
those cells, and ways with the same first step share it. Coefficients are tuned on the first seed's
validation splits.
"""

import dataclasses
import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import app, flags
from tables import paired, print_table, spread

from casmas_tf.cells.spec import CellSpec
from casmas_tf.commands.continual import run_continual
from casmas_tf.settings import ContinualSettings

FLAGS = flags.FLAGS
flags.DEFINE_list("tasks", None, "The tasks, in order.", required=True)
flags.DEFINE_string("study_dir", None, "Where the runs are kept.", required=True)
flags.DEFINE_integer("seeds", 3, "How many seeds.", lower_bound=2)
flags.DEFINE_integer("units", 32, "The starting width.")
flags.DEFINE_integer("retrain_epochs", 8, "Epochs for each task.")
flags.DEFINE_integer("nodes", 4, "Nodes in a cell.")

Options = Mapping[str, Any]
Result = dict[str, Any]
SEARCH = {"search_rounds": 6, "controller_steps": 20, "derive_samples": 12, "shortlist": 1}


def penalty(first: float, change: float, orthogonality: float) -> Options:
    return {
        "method": "penalty",
        "sparsity_weight": first,
        "change_sparsity_weight": change,
        "orthogonality_weight": orthogonality,
    }


NONE, EXACT, PAPER = {"method": "none"}, {"method": "exact"}, penalty(0.001, 0.001, 0.001)
FIXED = {
    "`penalty`, the paper's coefficients": PAPER,
    "condition 1 alone": penalty(0.001, 0, 0),
    "condition 2.1 alone": penalty(0, 0.001, 0),
    "condition 2.2 alone": penalty(0, 0, 0.001),
}
GRIDS: dict[str, list[Options]] = {
    "`penalty`, tuned": [
        *FIXED.values(),
        penalty(0, 0.0001, 0.0001),
        penalty(0, 0.01, 0.01),
        penalty(0, 0, 0.1),
    ],
    "`l2`, tuned": [{"method": "l2", "l2_weight": weight} for weight in (0.001, 0.01, 0.1)],
}


@dataclasses.dataclass(frozen=True)
class Study:
    tasks: Sequence[str]
    folder: Path
    sizes: Options

    def search(self, seed: int) -> Result:
        return self._run(seed, "search", tasks=self.tasks, **NONE, **SEARCH)

    def sequence(self, seed: int, options: Options) -> Result:
        first = first_options(options)
        name = f"first-{label(first)}"
        self._train(seed, name, tasks=self.tasks[:1], **first)
        start = self._path(seed, name)
        return self._train(seed, label(options), tasks=self.tasks[1:], from_run=start, **options)

    def alone(self, seed: int, task: str, units: int) -> Result:
        name = f"alone-{self.tasks.index(task)}-{units}"
        return self._train(seed, name, tasks=task, units=units, **NONE)

    def _train(self, seed: int, name: str, **options: Any) -> Result:
        return self._run(seed, name, cells=self._path(seed, "search"), **options)

    def _run(self, seed: int, name: str, **options: Any) -> Result:
        logging.info("Seed %d: %s", seed, name)
        options = {**self.sizes, **options, "run_dir": self._path(seed, name)}
        return run_continual(ContinualSettings(seed=seed, **options), export=False)

    def _path(self, seed: int, name: str) -> str:
        return str(self.folder / f"seed-{seed}" / name)


def first_options(options: Options) -> Options:
    if options.get("sparsity_weight"):
        return penalty(options["sparsity_weight"], 0, 0)
    return options if options["method"] == "exact" else NONE


def label(options: Options) -> str:
    return "_".join(map(str, options.values()))


def final_validation(result: Result) -> float:
    return statistics.fmean(task["validation"][task["metric"]] for task in result["tasks"].values())


def stored_weights(result: Result) -> int:
    return sum(task["stored_weights"] for task in result["tasks"].values())


def matching_units(exact: Result, plain: Result, units: int) -> int:
    """The width at which separate models have as many weights together as `exact` stores."""
    cells = [CellSpec.parse(task["cell"]) for task in plain["tasks"].values()]
    # The input, the state and each edge have four square matrices: gate and candidate, both ways.
    shared_squares = 4 * (2 + len({edge for cell in cells for edge in cell.edges}))
    separate_squares = sum(4 * (2 + len(cell.edges)) for cell in cells)
    # All else grows in step with the width: word vectors, heads and biases.
    per_unit = (stored_weights(plain) - shared_squares * units**2) / units

    def excess(width: int) -> float:
        return abs(per_unit * width + separate_squares * width**2 - stored_weights(exact))

    return min(range(1, 4 * units), key=excess)


def joined(runs: Sequence[Result]) -> Result:
    """Separate models as one sequence, in which nothing is forgotten."""
    tasks = {name: task for run in runs for name, task in run["tasks"].items()}
    scores = {name: task["test"][task["metric"]] for name, task in tasks.items()}
    return {
        "tasks": tasks,
        "steps": [scores] * len(runs),
        "final_score": statistics.fmean(scores.values()),
        "backward_transfer": 0.0,
    }


def when_learned(result: Result) -> list[float]:
    return [step[name] for step, name in zip(result["steps"], result["tasks"], strict=True)]


def print_results(ways: Mapping[str, Sequence[Result]]) -> None:
    exact = ways["`exact`"]
    names = list(exact[0]["tasks"])

    def learned(runs: Sequence[Result]) -> list[float]:
        return [statistics.fmean(when_learned(run)) for run in runs]

    def finals(runs: Sequence[Result]) -> list[float]:
        return [run["final_score"] for run in runs]

    heading = [f"{name} {when}" for name in names for when in ("learned", "at the end")][:-1]
    rows = []
    for way, runs in ways.items():
        scores = [
            spread(run["steps"][step][name] for run in runs)
            for index, name in enumerate(names)
            for step in (index, -1)
        ]
        transfer = spread(run["backward_transfer"] for run in runs)
        weights = f"{statistics.fmean(map(stored_weights, runs)) / 1000:,.0f}k"
        rows.append([way, *scores[:-1], spread(finals(runs)), transfer, weights])
    print_table(["Way", *heading, "Final score", "Backward transfer", "Weights"], rows)
    print_table(
        ["`exact` minus", "Final score", "Mean score when learned"],
        [
            [way, paired(finals(exact), finals(runs)), paired(learned(exact), learned(runs))]
            for way, runs in ways.items()
            if runs is not exact
        ],
    )
    print_table(
        ["New units, by seed", *names],
        [
            [way, *(", ".join(str(run["tasks"][n]["new_units"]) for run in runs) for n in names)]
            for way, runs in ways.items()
            if "exact" in way
        ],
    )


def main(_: Sequence[str]) -> None:
    sizes = {name: FLAGS[name].value for name in ("units", "nodes", "retrain_epochs")}
    study, seeds = Study(FLAGS.tasks, Path(FLAGS.study_dir), sizes), range(FLAGS.seeds)
    ways = {"`none`": [study.search(seed) for seed in seeds]}
    chosen, trials = dict(FIXED), []
    for way, grid in GRIDS.items():
        scores = [final_validation(study.sequence(0, options)) for options in grid]
        best = grid[scores.index(max(scores))]
        chosen[f"{way}: {', '.join(map(str, list(best.values())[1:]))}"] = best
        trials += [[label(one), f"{score:.1f}"] for one, score in zip(grid, scores, strict=True)]
    chosen |= {"`exact`": EXACT, "`exact`, `--unit_cost=0.01`": {**EXACT, "unit_cost": 0.01}}
    for way, options in chosen.items():
        ways[way] = [study.sequence(seed, options) for seed in seeds]
    widths = [
        matching_units(exact, plain, FLAGS.units)
        for exact, plain in zip(ways["`exact`"], ways["`none`"], strict=True)
    ]
    ways["separate models"] = [
        joined([study.alone(seed, task, widths[seed]) for task in study.tasks]) for seed in seeds
    ]
    print_table(["Tuning", "Final validation score"], trials)
    print_results(ways)
    print(f"The separate models have {', '.join(map(str, widths))} units.")


if __name__ == "__main__":
    app.run(main)
