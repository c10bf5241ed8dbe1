"""Measures how many training examples a second the trials of a model search get through together.

    python benchmarks/trial_steps.py --tasks=DATA/sick,DATA/trec --versions=.,../older_checkout

The portfolio's networks train side by side, as in the first wave of a search. Each version of
casmas has its own process, and the processes take turns.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from tables import print_table

from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import load_data, require
from casmas_tf.onednn import turn_off_onednn
from casmas_tf.settings import SearchSettings

if TYPE_CHECKING:
    from casmas_tf.training.steps import GraphStep

_LANES, _STEPS, _TURNS = 2, 16, 11


def portfolio_steps(path: str) -> list[tuple["GraphStep", int]]:
    """Returns the training step and the batch size of each of the portfolio's networks."""
    from casmas_tf.running.model_search.members import fresh, network_step
    from casmas_tf.running.task_building import searchable_task

    settings = SearchSettings(tasks=[path], run_dir="unused")
    data = load_data(single_source(settings.tasks), settings)
    kind = require(data.kind, SearchesModels, "This benchmark")
    space = kind.model_space([data], settings)
    task = searchable_task(data, settings, space.fixed)
    members = [
        member_at(space, picks_near(space, spec["cell"], spec["choices"]))
        for spec in kind.portfolio([data], settings.zoo)
    ]
    return [
        (network_step(fresh(task, one, settings), settings)[1], int(one["choices"]["batch_size"]))
        for one in members
    ]


def lane_seconds(steps: Sequence["GraphStep"], first: int, count: int) -> float:
    """Runs all steps in lanes. A lane that ends early is not charged for the wait."""

    def seconds(step: "GraphStep") -> float:
        began = time.perf_counter()
        step.several(first, count)["loss"].numpy()
        return time.perf_counter() - began

    with ThreadPoolExecutor(_LANES) as pool:
        return sum(pool.map(seconds, steps)) / _LANES


def serve() -> None:
    """Answers each line, a task's path, with the examples a second of one more turn on it."""
    turn_off_onednn()
    from casmas_tf.training.devices import configure_devices

    configure_devices(threads=1)
    current, first = "", 0
    for line in sys.stdin:
        if line != current:
            current, (steps, sizes) = line, zip(*portfolio_steps(line.strip()), strict=True)
        print(_STEPS * sum(sizes) / lane_seconds(steps, first, _STEPS), flush=True)
        first += _STEPS


def turn(server: subprocess.Popen[str], path: str) -> float:
    assert server.stdin and server.stdout
    print(path, file=server.stdin, flush=True)
    return float(server.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", default="")
    parser.add_argument("--versions", default=".", help="Folders that hold casmas_tf.")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        return serve()
    versions, rows = given.versions.split(","), []
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, __file__, "--serve"],
                    env=os.environ | {"PYTHONPATH": version},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for version in versions
        ]
        for path in given.tasks.split(","):
            # The first turn traces and compiles.
            _, *turns = ([turn(one, path) for one in servers] for _ in range(1 + _TURNS))
            row = [Path(path).name]
            for place in range(len(versions)):
                rate = statistics.median(own[place] for own in turns)
                ratio = statistics.median(own[place] / own[-1] for own in turns)
                row.append(f"{rate:,.0f} ({ratio:.2f})")
            rows.append(row)
    print_table(["Examples a second (times the last version's)", *versions], rows)


if __name__ == "__main__":
    main()
