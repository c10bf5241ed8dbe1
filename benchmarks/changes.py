"""Measures `continual` on the shared encoder, to which each task adds a small change.

    python benchmarks/changes.py
    python benchmarks/changes.py --data=FOLDER --study_dir=runs/changes --parts reviews

The first form prints the kept records. The second measures what `--records` lacks, one run at a
time, and resumes. It needs a quiet machine, and each run of a sequence takes up to an hour or two.

- `reviews0`, `reviews1` and `reviews2`: the 16 domains in three orders.
- `separate`: a default search of each domain, with a sixteenth of the time of `reviews0`.
- `without`: the first half of `reviews1` without one of the two conditions.
- `mixed`: five tasks of different sorts in turn. `pretrained.py` and `tagging.py` search each.
- `hundred`: a hundred small tasks. The tenth and the last are equally large parts of SST-2.
"""

import argparse
import collections
import functools
import random
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pretrained import written
from records import Record, Records
from sequences import Study, latencies, listed
from tables import print_table
from trainings import COLUMNS

from casmas_tf.data.task_lists import single_source
from casmas_tf.export.cards import ALL_TASKS
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings

_ORDERS, _ABLATED = 3, 8
_PARTS = ["reviews0", "reviews1", "reviews2", "separate", "without", "mixed", "hundred"]
_MIXED = ("banking77", "sst2", "ag_news", "sick", "wnut17")
_SIZES = {"train": 140, "validation": 40, "test": 70}
_CLASSES_A_TASK = 4
_RARE = 0.05  # A class with a smaller share might have no training row in a part.
_WITHOUT = {
    "sparsity": "del member['choices']['sparsity'], member['choices']['room']",
    "orthogonality": "del member['choices']['orthogonal']",
}
_PATCH = """
from casmas_tf.running.continual import rooms
def change(*arguments, usual=rooms._change):
    member, size = usual(*arguments)
    {}
    return member, size
rooms._change = change
"""


def rows_of(data: Path, name: str) -> Any:
    settings = DataSettings(**COLUMNS.get(name, {}))
    return load_data(single_source([str(data / name)]), settings).splits


def small_tasks(data: Path, home: Path) -> list[Path]:
    """Cuts the rows of some tasks into parts. A part of Banking77 has four of its classes."""
    generator, size = random.Random(0), sum(_SIZES.values())

    def parts(name: str, rows: list[Any], count: int) -> Iterator[Path]:
        counts = collections.Counter(row.label for row in rows)
        rows = [row for row in rows if counts[row.label] > _RARE * len(rows)]
        rows = generator.sample(rows, len(rows))
        for part in range(count):
            own = iter(rows[part * size :])
            splits: Any = {split: [next(own) for _ in range(n)] for split, n in _SIZES.items()}
            yield written(home / f"{name}-{part}", splits)

    def pooled(name: str) -> list[Any]:
        return [row for rows in rows_of(data, name).values() for row in rows]

    tenth, last, *tasks = parts("sst2", pooled("sst2"), 25)
    for name, count in {"trec": 14, "ag_news": 12, "sick": 14}.items():
        tasks += parts(name, pooled(name), count)
    for domain in sorted((data / "reviews").iterdir()):
        tasks += parts(domain.name, pooled(f"reviews/{domain.name}"), 1)
    intents = pooled("banking77")
    classes = sorted({row.label for row in intents})
    for group in range(len(classes) // _CLASSES_A_TASK):
        own = classes[group :: len(classes) // _CLASSES_A_TASK][:_CLASSES_A_TASK]
        tasks += parts(f"intents{group}", [row for row in intents if row.label in own], 1)
    generator.shuffle(tasks)
    return [*tasks[:9], tenth, *tasks[9:], last]


def sequence(study: Study, name: str, tasks: list[Path], patch: str = "") -> Record:
    result, cost = study.run(name, "continual", listed("tasks", tasks), patch=patch)
    run, timed = study.home / name, [tasks[1].name, tasks[-1].name]
    record = {
        **cost,
        "final_score": result["final_score"],
        "scores": result["steps"][-1],
        "added_weights": [task["stored_weights"] for task in result["tasks"].values()],
        "joint_weights": result["joint_export"]["weights"],
        "joint_mb": sum(f.stat().st_size for f in (run / "export" / ALL_TASKS).rglob("*")) / 1e6,
    }
    if name.startswith("reviews"):
        record["ms"] = latencies(run, timed, tasks[1])
    elif name == "hundred":
        record["ms"] = latencies(run, [tasks[9].name, tasks[-1].name], tasks[-1])
    return record


def search(study: Study, task: Path, *flags: str) -> Record:
    result, cost = study.run("separate", "search", f"--tasks={task}", *flags)
    (found,) = result["tasks"].values()
    return {"score": found["test"][found["metric"]], "seconds": cost["seconds"]}


def measure(records: Records, data: Path, home: Path, parts: Sequence[str]) -> None:
    study, job = Study(data, home), functools.partial
    for order in (order for order in range(_ORDERS) if f"reviews{order}" in parts):
        records.get(f"reviews {order}", job(sequence, study, "reviews", study.domains(order)))
    for domain in study.domains(0) if "separate" in parts else ():
        minutes = records.starting("reviews 0")[0]["seconds"] / 60 / len(study.domains(0))
        records.get(f"separate {domain.name}", job(search, study, domain, f"--minutes={minutes}"))
    for condition, change in _WITHOUT.items() if "without" in parts else ():
        half = study.domains(1)[:_ABLATED]
        without = job(sequence, study, "without", half, _PATCH.format(change))
        records.get(f"without {condition}", without)
    if "mixed" in parts:
        tasks = [written(home / n, rows_of(data, n)) if n in COLUMNS else data / n for n in _MIXED]
        records.get("mixed", job(sequence, study, "mixed", tasks))
    if "hundred" in parts:
        records.get("hundred", job(sequence, study, "hundred", small_tasks(data, home / "small")))


def print_records(records: Records) -> None:
    rows = [
        [
            *(one["key"], f"{one['final_score']:.1f}", f"{one['seconds'] / 60:.0f}"),
            *(f"{one['gb']:.1f}", f"{max(one['added_weights']):,}", f"{one['joint_mb']:.0f}"),
            ", ".join(map(str, one.get("ms", ()))),
        ]
        for one in records.starting("")
        if "final_score" in one
    ]
    if searches := records.starting("separate"):
        score = statistics.fmean(one["score"] for one in searches)
        minutes = sum(one["seconds"] for one in searches) / 60
        rows.append([f"{len(searches)} searches", f"{score:.1f}", f"{minutes:.0f}", *[""] * 4])
    sizes = ["Most weights added", "MB for all tasks", "ms of two tasks: own exports, joint export"]
    print_table(["Run", "Mean score", "Minutes", "GB", *sizes], rows)
    for one in records.starting("hundred"):
        for figure in ("step_seconds", "step_gb"):
            print(f"{figure}: {one[figure][9]} at the tenth step, {one[figure][-1]} at the last")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--study_dir", type=Path)
    parser.add_argument(
        "--records", type=Path, default=Path(__file__).parent / "records/changes.jsonl"
    )
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    given = parser.parse_args()
    records = Records(given.records)
    if given.data:
        measure(records, given.data, given.study_dir.absolute(), given.parts)
    print_records(records)


if __name__ == "__main__":
    main()
