"""Measures what unlabelled texts give a small model, with 10 labels a class of Banking77.

    python benchmarks/student.py --data=FOLDER --study_dir=runs/student

The pile is the whole training file, without its labels. A seed takes about ten minutes.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from model_search import timed
from pretrained import copy_of
from tables import print_table

_LIMITS = ("--max_weights=1000000", "--max_latency_ms=2")


def row(title: str, run: Path) -> list[str]:
    ((name, task),) = json.loads((run / "result.json").read_text())["tasks"].items()
    size = sum(path.stat().st_size for path in (run / "export" / name).rglob("*"))
    latency = json.loads((run / "timings.json").read_text())["exported"][name]
    return [title, f"{task['test']['accuracy']:.1f}", f"{size / 1e6:.1f}", f"{latency:.1f}"]


def rows(given: argparse.Namespace) -> Iterator[list[str]]:
    task, pile = copy_of("banking77-10", given.seed, given), given.data / "banking77/train.csv"
    arms = {"taught": [f"--unlabelled_texts={pile}"], "alone": []}
    for arm in given.arms:
        shutil.rmtree(run := given.study_dir / f"{arm}-{given.seed}", ignore_errors=True)
        flags = [f"--tasks={task}", f"--run_dir={run}", f"--seed={given.seed}", *_LIMITS]
        _, cost = timed(sys.executable, "-m", "casmas_tf", "search", *flags, *arms[arm])
        for teacher in run.glob("teacher/*"):
            yield [*row("Without limits", teacher), ""]
        yield [*row(f"Within the limits, {arm}", run), f"{cost['seconds']:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--study_dir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arms", nargs="+", default=["taught", "alone"])
    print_table(["", "Test accuracy", "MB", "ms", "Seconds"], list(rows(parser.parse_args())))


if __name__ == "__main__":
    main()
