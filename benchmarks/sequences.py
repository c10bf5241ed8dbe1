"""Measures continual learning without a download, on the 16 domains of `reviews`.

    python benchmarks/sequences.py
    python benchmarks/sequences.py --data=FOLDER --study_dir=runs/sequences --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, one run at a
time, and resumes. All parts together take about two hours on two cores, and need a quiet machine.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from records import Record, Records
from tables import print_table

from casmas_tf.data.task_lists import single_source
from casmas_tf.export.cards import ALL_TASKS
from casmas_tf.kinds.registry import load_data
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import DataSettings
from casmas_tf.settings.search import RIVALS

_HERE = Path(__file__).parent
_MAIN = "import runpy; runpy.run_module('casmas_tf', run_name='__main__')"
_ORDERS, _UNSEEN_DOMAINS = 3, 4
_UNRELATED = ("sick", "trec", "banking77")
_BUDGET = "--trials=4"  # The most that a step spends on a task of this size by default.
_LEARNED = "--embeddings=learned"
_CELL_SEARCH = ("--search_rounds=1", "--weight_steps=8", "--controller_steps=2", "--shortlist=1")


class Study:
    """Each method makes one measurement."""

    def __init__(self, data: Path, home: Path) -> None:
        self._data, self.home = data, home

    def domains(self, order: int) -> list[Path]:
        folders = sorted((self._data / "reviews").iterdir())
        return random.Random(order).sample(folders, len(folders))

    def run(self, name: str, command: str, *flags: object, patch: str = "") -> tuple[Any, Record]:
        """Returns a fresh run's result, and its seconds, peak memory and the same for each step.

        `patch` is Python code that the run's process executes first.
        """
        folder = self.home / name
        shutil.rmtree(folder, ignore_errors=True)
        arguments = [sys.executable, "-c", patch + _MAIN, command, *flags, f"--run_dir={folder}"]
        began, marks, peaks = time.monotonic(), [], []
        with subprocess.Popen([*map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr or ():
                print(line, end="", file=sys.stderr)
                if line.startswith(("Step ", "Exporting")):
                    marks.append(time.monotonic())
                    peaks.append(_peak_gb(process.pid))
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(status, str(arguments))
        return json.loads((folder / "result.json").read_text()), {
            "seconds": time.monotonic() - began,
            "gb": max([usage.ru_maxrss * 1024 / 1e9, *peaks]),
            "step_gb": peaks[1:],
            "step_seconds": [end - start for start, end in itertools.pairwise(marks)],
        }

    def search(self, task: Path, *flags: str) -> Record:
        given = (f"--tasks={task}", "--baselines=linear", *flags)
        result, cost = self.run(f"separate/{task.name}", "search", _LEARNED, *given)
        (found,) = result["tasks"].values()
        scores = {row["name"]: row["score"] for row in found["comparison"]}
        return {**scores, "seconds": cost["seconds"], "gb": cost["gb"], "weights": found["weights"]}

    def sequence(self, name: str, order: int, *flags: str) -> Record:
        domains, folder = self.domains(order), self.home / f"{name}-{order}"
        result, cost = self.run(
            folder.name, "continual", listed("tasks", domains), _LEARNED, *flags
        )
        then, now = (
            [(folder / f"examples/step-{step}/{one.name}.json").read_bytes() for step, one in own]
            for own in (enumerate(domains, 1), ((len(domains), one) for one in domains))
        )
        record = {
            **cost,
            **{key: result.get(key) for key in ("final_score", "backward_transfer")},
            "forward_transfer": result.get("forward_transfer"),
            "scores": result["steps"][-1],
            "same_answers": then == now,
            "weights": StoredModel.load(folder / "checkpoints/model.npz").weight_count,
        }
        if name == "exact":
            record["exported_weights"] = result["joint_export"]["weights"]
            record["ms"] = latencies(folder, [domains[1].name, domains[-1].name], domains[1])
        return record

    def second(self, order: int) -> Record:
        """Learns an order's last domain in second place, since domains differ in text length."""
        first, *_, last = self.domains(order)
        _, cost = self.run("second", "continual", listed("tasks", [first, last]), _LEARNED)
        return {"task": last.name, "step_seconds": cost["step_seconds"]}

    def late(self) -> Record:
        """Learns unrelated tasks after the reviews."""
        tasks = listed("tasks", [self._data / name for name in _UNRELATED])
        result, _ = self.run("late", "continual", f"--from_run={self.home}/exact-0", tasks, _BUDGET)
        found = {name: result["tasks"][name] for name in _UNRELATED}
        return {n: {"score": t["test"]["accuracy"], "reads": t["reads"]} for n, t in found.items()}

    def transfer(self) -> Record:
        """Searches one spec on twelve domains, and trains it on each of the other four."""
        domains = self.domains(0)
        unseen = listed("transfer_to", domains[-_UNSEEN_DOMAINS:])
        flags = (listed("tasks", domains[:-_UNSEEN_DOMAINS]), unseen, "--baselines=linear")
        result, cost = self.run("transfer", "search", _LEARNED, *flags, _BUDGET)
        scores = {name: task["test"]["accuracy"] for name, task in result["tasks"].items()}
        return {"scores": scores, "seconds": cost["seconds"], "chosen": result["search"]["chosen"]}


def _peak_gb(process: int) -> float:
    """Returns a process's peak memory since the last call."""
    status = Path(f"/proc/{process}/status").read_text()
    Path(f"/proc/{process}/clear_refs").write_text("5")
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def listed(flag: str, paths: list[Path]) -> str:
    return f"--{flag}={','.join(map(str, paths))}"


def latencies(run: Path, tasks: list[str], data: Path) -> list[float]:
    """Returns the milliseconds for one text, in each task's export and then in the joint export.

    All take turns on the same texts, since lengths and the machine's speed vary.
    """
    from casmas_tf.export.timing import served

    split: Any = load_data(single_source([str(data)]), DataSettings()).splits["test"]
    with contextlib.ExitStack() as stack:
        *own, joint = (
            stack.enter_context(served(run / "export" / name / "1"))[1]
            for name in (*tasks, ALL_TASKS)
        )
        times = [
            [
                *(seconds({"text": one.texts}) for seconds in own),
                *(joint({"text": one.texts, "task": [name]}) for name in tasks),
            ]
            for one in split
        ]
    return [1000 * statistics.median(column) for column in zip(*times, strict=True)]


def measure(records: Records, data: Path, home: Path, parts: list[str]) -> None:
    study, run = Study(data, home), functools.partial
    jobs: dict[str, Any] = {
        **{f"separate {one.name}": run(study.search, one, _BUDGET) for one in study.domains(0)},
        **{f"exact {order}": run(study.sequence, "exact", order) for order in range(_ORDERS)},
        **{f"second {order}": run(study.second, order) for order in range(_ORDERS)},
        **{f"{name} 0": run(study.sequence, name, 0, f"--method={name}") for name in RIVALS},
        "cell 0": run(study.sequence, "cell", 0, *_CELL_SEARCH),
        **{f"early {name}": run(study.search, data / name, _BUDGET) for name in _UNRELATED},
        "late 0": study.late,
        "transfer 0": study.transfer,
    }
    for part in parts or dict.fromkeys(key.split()[0] for key in jobs):
        for key in [key for key in jobs if key.split()[0] == part]:
            records.get(key, jobs[key])


def print_methods(records: Records) -> None:
    separate = records.starting("separate ")
    total = {key: sum(one[key] for one in separate) for key in ("linear", "cell", "weights")}
    minutes = sum(one["seconds"] for one in separate) / 60
    rows = [
        ["Separate linear models", f"{total['linear'] / len(separate):.1f}", "", "", "", ""],
        [
            "Separate searches",
            f"{total['cell'] / len(separate):.1f}",
            "",
            f"{total['weights'] / 1e6:.2f}",
            f"{minutes:.0f}",
            f"{max(one['gb'] for one in separate):.1f}",
        ],
    ]
    for one in (one for name in ("exact", *RIVALS, "cell") for one in records.starting(f"{name} ")):
        rows.append(
            [
                "`{}`, order {}".format(*one["key"].split()),
                f"{one['final_score']:.1f}",
                "same answers" if one["same_answers"] else f"{one['backward_transfer']:+.1f}",
                f"{one['weights'] / 1e6:.2f}",
                f"{one['seconds'] / 60:.0f}",
                f"{one['gb']:.1f}",
            ]
        )
    print_table(["Method", "Final", "Backward transfer", "Million weights", "Minutes", "GB"], rows)


def print_others(records: Records) -> None:
    for one in records.starting("exact "):
        seconds = one["step_seconds"]
        print(
            f"{one['key']}: the second task learns in {seconds[1]:.1f} s and answers in "
            f"{one['ms'][0]} ms, the last in {seconds[-1]:.1f} s and {one['ms'][1]} ms. "
            f"{one['exported_weights']:,} weights serve all tasks, in {one['ms'][2:]} ms."
        )
    for prefix in ("second ", "early ", "late ", "transfer "):
        for one in records.starting(prefix):
            print(json.dumps(one))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--study_dir", type=Path)
    parser.add_argument("--records", type=Path, default=_HERE / "records" / "sequences.jsonl")
    parser.add_argument("--parts", nargs="+", default=[], help="First words of the records' keys.")
    given = parser.parse_args()
    records = Records(given.records)
    if given.data:
        measure(records, given.data, given.study_dir.absolute(), given.parts)
    print_methods(records)
    print_others(records)


if __name__ == "__main__":
    main()
