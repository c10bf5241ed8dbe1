"""Kills runs with SIGKILL at random moments, and checks that each ends as an unbroken one does.

    python benchmarks/kills.py --work=runs/kills --kills=20 \
        "search --tasks=DATA/sick" "continual --tasks=DATA/sick,DATA/snli"

Each argument is a casmas command without its --run_dir. It exits with 1 if any outcome differs.
"""

import json
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import app, flags
from tables import print_table

from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stored_model import StoredModel

FLAGS = flags.FLAGS
flags.DEFINE_string("work", None, "A new folder for the runs.", required=True)
flags.DEFINE_integer("kills", 20, "In all, shared among the commands.")
flags.DEFINE_integer("seed", 0, "Of the moments.")
flags.DEFINE_float("checkpoint_seconds", 0.2, "Short, so that some kills hit a write.")
flags.DEFINE_float("longest", 0, "Seconds before a kill at most. 0 takes a third of a whole run.")

_STAGE = re.compile(r"^(search|derive|shortlist|train|Step|Trial|Scoring|Exporting)\b", re.M)


def attempt(command: str, folder: Path, seconds: float | None = None) -> str | None:
    """The stage in which the run was killed, or None if it has finished first."""
    own = [f"--run_dir={folder}", f"--checkpoint_seconds={FLAGS.checkpoint_seconds}"]
    arguments = [sys.executable, "-m", "casmas_tf", *shlex.split(command), *own]
    with tempfile.TemporaryFile("w+") as log:
        try:
            status = subprocess.run(arguments, stdout=log, stderr=log, timeout=seconds).returncode
        except subprocess.TimeoutExpired:  # `run` has sent SIGKILL.
            status = None
        log.seek(0)
        text = log.read()
    if status or "damaged" in text:
        sys.exit(f"casmas {command} went wrong in {folder}:\n{text}")
    return None if status == 0 else ["start", *_STAGE.findall(text)][-1].lower()


def outcome(path: Path) -> tuple[Any, ...]:
    """Every score, cell and log, each example's answer, and the weights to the bit."""
    folder = RunFolder(path)
    weights = {
        name: one.tobytes() for name, one in StoredModel.load(folder.stored_model).weights.items()
    }
    answers = {
        file.relative_to(path): file.read_bytes() for file in path.glob("examples/**/*.json")
    }
    return json.loads(folder.result.read_text()), answers, weights


def rows(command: str, kills: int, work: Path, moments: random.Random) -> Iterator[list[str]]:
    """A row for each broken run. One that finishes early is followed by another."""
    unbroken, began = work / "unbroken", time.perf_counter()
    attempt(command, unbroken)
    longest, number = FLAGS.longest or (time.perf_counter() - began) / 3, 0
    while kills:
        folder, stages = work / f"broken-{(number := number + 1)}", []
        while stage := attempt(command, folder, moments.uniform(0, longest) if kills else None):
            stages.append(stage)
            kills -= 1
        same = outcome(folder) == outcome(unbroken)
        yield [command.split()[0], str(len(stages)), ", ".join(stages), "yes" if same else "NO"]


def main(arguments: Sequence[str]) -> int:
    commands, moments = arguments[1:], random.Random(FLAGS.seed)
    table: list[list[str]] = []
    if not commands or Path(FLAGS.work).exists():
        raise app.UsageError("Give commands and a new --work.")
    for place, command in enumerate(commands):
        kills = len(range(place, FLAGS.kills, len(commands)))
        table += rows(command, kills, Path(FLAGS.work) / str(place + 1), moments)
    print_table(["Command", "Kills", "During", "Same outcome"], table)
    return int(any(row[-1] == "NO" for row in table))


if __name__ == "__main__":
    app.run(main)
