"""The paper's tables 3 (CAS) and 5 (MAS) on three small domains of MSR-VTT, with several seeds.

    python benchmarks/caption_domains.py
    python benchmarks/caption_domains.py --data=FOLDER --study_dir=runs/domains --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, and resumes.
A seed takes about 25 minutes on one core. Nothing is timed, so other jobs may run beside it.
"""

import argparse
import functools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from records import Record, Records
from tables import print_table

from casmas_tf import CompareSettings, run_compare

_DOMAINS = ("msrvtt_screen", "msrvtt_outdoor", "msrvtt_talk")
_EPOCHS = "--retrain_epochs=8"
_SHORT = ("--search_rounds=3", "--controller_steps=15", "--derive_samples=10", "--shortlist=1")

# Each row's name, and its run as `casmas compare` spells it. DOMAIN stands for the task.
_CAS = {
    "LSTM": "DOMAIN@lstm",
    "ENAS": "DOMAIN",
    "CAS, step 1": "penalty@1",
    "CAS, step 2": "penalty@2",
    "CAS, step 3": "penalty",
    "Fine-tuning, step 3": "none",
    "`exact`, step 3": "exact",
    "Model search, step 3": "models",
}
_MAS = {
    "LSTM": "mas@lstm",
    "Screen's cell": "mas@msrvtt_screen-cell",
    "Outdoor's cell": "mas@msrvtt_outdoor-cell",
    "Talk's cell": "mas@msrvtt_talk-cell",
    "Multi-task cell": "mas",
    "Multi-task model search": "mas-models",
}


def commands(data: Path, home: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields the name and the command line of each run of one seed."""
    screen, outdoor, talk = paths = [str(data / name) for name in _DOMAINS]
    sequence = ["continual", f"--tasks={','.join(paths)}"]
    transfer = ["search", f"--tasks={screen},{outdoor}", f"--transfer_to={talk}"]
    yield "mas", [*transfer, "--transfer_table", *_SHORT, _EPOCHS]
    for name, path in zip(_DOMAINS[:2], paths, strict=False):
        yield name, ["search", f"--tasks={path}", *_SHORT, _EPOCHS]
    yield "penalty", [*sequence, "--method=penalty", *_SHORT, _EPOCHS]
    for method in ("none", "exact"):
        yield method, [*sequence, f"--method={method}", f"--cells={home / 'penalty'}", _EPOCHS]
    yield "models", [*sequence, "--trials=2"]
    yield "mas-models", [*transfer, "--trials=2", "--baselines="]


def compared(homes: list[Path], run: str, task: str) -> Record:
    """Pools the seeds of a run, and compares it with the LSTM on the task's test clips."""
    names = [name.replace("DOMAIN", task) for name in (run, _CAS["LSTM"])]
    if task == _DOMAINS[-1]:  # The transfer table has trained its LSTM and its own cell.
        names = [{task: f"mas@{task}-cell", f"{task}@lstm": "mas@lstm"}.get(n, n) for n in names]
    runs = ["+".join(str(home / name) for home in homes) for name in names]
    own, lstm = run_compare(CompareSettings(runs=runs, task=task))["tasks"][task]["comparison"]
    return {**{key: own[key] for key in ("score", "interval", "by_seed")}, "lead": lstm["lead"]}


def cells() -> Iterator[tuple[str, str]]:
    """Yields the run and the task of each score. A step has seen only the tasks up to its own."""
    for run in _CAS.values():
        step = run.partition("@")[2]
        yield from ((run, task) for task in _DOMAINS[: int(step) if step.isdigit() else None])
    yield from ((run, _DOMAINS[-1]) for run in _MAS.values())


def print_records(records: Records) -> None:
    found = {record["key"]: record for record in records.starting("")}

    def score(run: str, task: str) -> str:
        one = found.get(f"{run} {task}")
        return "{:.1f} ({:.1f} to {:.1f})".format(one["score"], *one["interval"]) if one else ""

    def lead(run: str) -> str:
        one = found[f"{run} {_DOMAINS[-1]}"]["lead"]
        return (
            ""
            if one["identical"]
            else "{:+.1f} ({:+.1f} to {:+.1f})".format(one["value"], *one["interval"])
        )

    rows = [[name, *(score(run, task) for task in _DOMAINS)] for name, run in _CAS.items()]
    print_table(["Model", "Screen", "Outdoor", "Talk"], rows)
    rows = [[name, score(run, _DOMAINS[-1]), lead(run)] for name, run in _MAS.items()]
    print_table(["Trained on talk", "CIDEr", "Lead over the LSTM"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--study_dir", type=Path)
    kept = Path(__file__).parent / "records" / "caption_domains.jsonl"
    parser.add_argument("--records", type=Path, default=kept)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    records = Records(given.records)
    if given.data:
        homes = [given.study_dir.absolute() / f"seed-{seed}" for seed in range(given.seeds)]
        for seed, home in enumerate(homes):
            for name, arguments in commands(given.data, home):
                if not (home / name / "result.json").exists():
                    own = [f"--seed={seed}", "--threads=1", f"--run_dir={home / name}"]
                    subprocess.run(
                        [sys.executable, "-m", "casmas_tf", *arguments, *own], check=True
                    )
        for run, task in cells():
            records.get(f"{run} {task}", functools.partial(compared, homes, run, task))
    print_records(records)


if __name__ == "__main__":
    main()
