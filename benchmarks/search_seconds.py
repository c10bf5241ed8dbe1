"""Runs a default search, and shows where its seconds go.

    python benchmarks/search_seconds.py --tasks=DATA/sick

Trials run side by side in lanes. A second that one of two lanes spends counts as half a second of
the run, and a second of the main thread counts in full.
"""

import argparse
import collections
import contextlib
import functools
import os
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tables import print_table

from casmas_tf.commands.search import run_search
from casmas_tf.onednn import turn_off_onednn
from casmas_tf.settings import SearchSettings

_LANES = 2
_GRAPHS = {"_several_": "Training the trials", "_step_": "Training the LSTM baseline"}
_PREPARING = ("Tracing", "Optimizing graphs", "Compiling with XLA", "Exporting", "Plots and report")


class Call(NamedTuple):
    """The seconds of one call of a traced function, and how many of them XLA spent compiling."""

    seconds: float
    compiling: float


class Stopwatch:
    """Adds up the time of chosen functions. A call inside another one counts for the outer one."""

    def __init__(self, xla_log: Path) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._calls: dict[str, list[Call]] = collections.defaultdict(list)
        self._xla_log, self._busy = xla_log, threading.local()

    def watch(self, owner: Any, name: str, part: str = "") -> None:
        """Without a `part`, the first argument is a traced function, whose calls are listed."""
        function = getattr(owner, name)

        @functools.wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            if getattr(self._busy, "now", False):
                return function(*arguments, **options)
            with self._timing(lambda: part or arguments[0].name.decode(), is_part=bool(part)):
                return function(*arguments, **options)

        setattr(owner, name, timed)

    def add_calls(self) -> None:
        """TensorFlow optimizes a graph in its first call, which takes so much longer than usual."""
        for name, calls in self._calls.items():
            rest = [call.seconds - call.compiling for call in calls]
            optimizing = max(rest[0] - statistics.median(rest[1:] or [0.0]), 0.0)
            work = next(
                (part for key, part in _GRAPHS.items() if key in name), "Scoring and features"
            )
            self.seconds["Compiling with XLA"] += sum(call.compiling for call in calls)
            self.seconds["Optimizing graphs"] += optimizing
            self.seconds[work] += sum(rest) - optimizing

    @contextlib.contextmanager
    def _timing(self, name: Callable[[], str], *, is_part: bool) -> Iterator[None]:
        share = 1 if threading.current_thread() is threading.main_thread() else 1 / _LANES
        self._busy.now, began, logged = True, time.perf_counter(), self._xla_log.stat().st_size
        try:
            yield
        finally:
            self._busy.now, seconds = False, time.perf_counter() - began
            if is_part:
                self.seconds[name()] += share * seconds
            else:  # The log does not say which lane has compiled, but a compilation is a long call.
                compiling = self._compiled_since(logged)
                own = compiling if compiling < seconds else 0.0
                self._calls[name()].append(Call(share * seconds, share * own))

    def _compiled_since(self, position: int) -> float:
        with self._xla_log.open("rb") as log:
            log.seek(position)
            return sum(map(int, re.findall(rb"compile time: (\d+) us", log.read()))) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", required=True)
    parser.add_argument("--trials", type=int, default=0)
    given, began = parser.parse_args(), time.perf_counter()
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "device_compilation_profiler=1"}
    turn_off_onednn()
    with tempfile.TemporaryDirectory() as folder, Path(folder, "xla.log").open("wb") as log:
        terminal, watch = os.dup(2), Stopwatch(Path(log.name))
        os.dup2(log.fileno(), 2)
        try:
            from tensorflow.python.eager.polymorphic_function import (
                atomic_function,
                tracing_compilation,
            )

            from casmas_tf.reports import report
            from casmas_tf.running import outputs

            watch.seconds["Importing"] = time.perf_counter() - began
            watch.watch(tracing_compilation, "_create_concrete_function", "Tracing")
            watch.watch(atomic_function.AtomicFunction, "call_flat")
            watch.watch(outputs, "export", "Exporting")
            watch.watch(report, "render_report", "Plots and report")
            settings = SearchSettings(
                embeddings="learned",
                tasks=[given.tasks],
                run_dir=f"{folder}/run",
                trials=given.trials,
            )
            result = run_search(settings)
        finally:
            os.dup2(terminal, 2)
    whole = time.perf_counter() - began
    watch.add_calls()
    parts = {**watch.seconds, "The linear fit, Python and idle lanes": 0.0}
    parts["The linear fit, Python and idle lanes"] = whole - sum(parts.values())
    rows = sorted(parts.items(), key=lambda part: -part[1])
    print_table(
        ["Part", "Seconds", "Share"], [[n, f"{s:.1f}", f"{s / whole:.0%}"] for n, s in rows]
    )
    preparing = sum(parts.get(name, 0.0) for name in _PREPARING) / whole
    trials = len(result["search"]["trials"]) - 1
    print(f"{trials} trials in {whole:.0f} s. {', '.join(_PREPARING)}: {preparing:.0%}")


if __name__ == "__main__":
    main()
