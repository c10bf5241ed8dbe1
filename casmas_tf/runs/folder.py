"""The layout of a run folder, how its records are read, and who may write to it."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from casmas_tf.errors import UserError
from casmas_tf.files import (
    FORMAT,
    absolute,
    as_record,
    read_json,
    read_record,
    write_json,
    write_text,
)
from casmas_tf.runs.identity import Identity, differences, identity_of, read_identity
from casmas_tf.runs.migrations import upgraded
from casmas_tf.runs.records import RESULT_OF_COMMAND, RunResult, Timings
from casmas_tf.settings import RunSettings


class RunFolder:
    """The paths inside `--run_dir`. Creating an instance does not touch the disk."""

    def __init__(self, path: str | Path) -> None:
        self.path = absolute(path)
        self.identity = self.path / "run.json"
        self.flags = self.path / "settings.flags"
        self.result = self.path / "result.json"
        self.timings = self.path / "timings.json"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.exports = self.path / "export"
        self.best_flags = self.path / "best.flags"
        self.trials = self.path / "checkpoints" / "trials"
        self.stored_model = self.path / "checkpoints" / "model.npz"

    def read_identity(self) -> Identity:
        return read_identity(self.identity)

    def read_result(self) -> RunResult:
        """Reads the `result.json` of a finished run, from this release or an earlier one."""
        content = upgraded(read_json(self.result))
        if content.get("command") not in RESULT_OF_COMMAND:
            raise UserError(f"{self.result} is not from a command that this casmas knows.")
        return as_record(content, RESULT_OF_COMMAND[content["command"]], self.result)

    def read_timings(self) -> Timings | None:
        return read_record(self.timings, Timings) if self.timings.exists() else None

    def checkpoints(self, step: int = 0) -> Path:
        """The folder of the stages' checkpoints. Only a continual run numbers its steps."""
        return self.path / "checkpoints" / _step_name(step)

    def stored_model_of(self, task: str) -> Path:
        """The file with a task's weights. A search of several tasks has one file for each."""
        own = self.checkpoints() / f"task-{task}" / self.stored_model.name
        return own if own.exists() else self.stored_model

    def frontier(self, task: str) -> Path:
        return self.path / "frontier" / f"{task}.npz"

    def cell(self, task: str) -> Path:
        return self.path / "cells" / f"{task}.json"

    def model_spec(self, task: str) -> Path:
        return self.path / "models" / f"{task}.json"

    def examples(self, task: str, step: int = 0) -> Path:
        return self.examples_of(task, _step_name(step))

    def examples_of(self, task: str, training: str) -> Path:
        """The per-example results of a step, a baseline or a further seed."""
        return self.path / "examples" / training / f"{task}.json"

    def review(self, task: str) -> Path:
        """What a continual run's report shows of a task, from the step that learned it."""
        return self.examples_of(task, "reviews")

    def teacher(self, task: str) -> Path:
        """The run in which a teacher is searched or fine-tuned."""
        return self.path / "teacher" / task

    def probes(self, task: str) -> Path:
        return self.path / "probes" / f"{task}.json"

    def model_export(self, task: str) -> Path:
        return self.exports / task / "1"

    def cell_export(self, task: str) -> Path:
        return self.exports / f"{task}-cell" / "1"

    @contextlib.contextmanager
    def claim(self, identity: Identity, settings: RunSettings) -> Iterator[None]:
        """Takes a new folder, or one that holds this very run, and keeps other processes out."""
        self._require_own(identity, settings)
        if self.result.exists():  # Nothing is left to write, so the folder may be read-only.
            yield
            return
        with self.lock():
            self._require_own(identity, settings)  # Another process may have begun meanwhile.
            threads = self.threads(settings)
            if not self.identity.exists():
                write_json(self.identity, {**identity, "threads": threads})
            resolved = dataclasses.replace(settings, run_dir=str(self.path), threads=threads)
            replay = f"casmas {identity['command']} --flagfile=THIS --run_dir=NEW"
            heading = f"# format {FORMAT}. Replay: {replay}"
            write_text(self.flags, "\n".join([heading, *resolved.as_replay().as_flags(), ""]))
            try:
                yield
            except UserError:
                # A mistake that showed before any work must not bar the corrected command.
                if set(self.path.glob("[!.]*")) == {self.identity, self.flags}:
                    self.identity.unlink()
                    self.flags.unlink()
                raise

    def threads(self, settings: RunSettings) -> int:
        """Returns `--threads`, or else the number that the run began with, or else all cores."""
        if settings.threads or not os.path.exists(self.identity):
            return settings.threads or _cores()
        return self.read_identity()["threads"]

    def require_settings(self, command: str, settings: RunSettings) -> None:
        """Refuses a run with other settings, without reading its data."""
        stored = self.read_identity()
        self._require_own(
            identity_of(command, settings, stored["data"], stored["inputs"]), settings
        )

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other processes out of the folder, and fails at once if one is in it."""
        lock = filelock.FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"Another process is running in {self.path}. Wait for it, or use another --run_dir."
            ) from None
        except OSError as error:
            raise UserError(f"--run_dir: cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def _require_own(self, identity: Identity, settings: RunSettings) -> None:
        if os.path.exists(self.identity):
            stored = self.read_identity()
            # A run that is older than a setting counts as having its default.
            defaults = {name: getattr(type(settings), name) for name in identity["settings"]}
            stored["settings"] = json.loads(json.dumps(defaults)) | stored["settings"]
            if found := differences(stored, identity):
                raise UserError(
                    f"{self.path} holds another run: {'; '.join(found)}. Use a new "
                    f"--run_dir, or resume that run with --flagfile={self.flags}."
                )
        elif os.path.isfile(self.path):
            raise UserError(f"--run_dir: {self.path} is a file. Name a new or empty folder.")
        elif found := sorted(path.name for path in self.path.glob("[!.]*")):
            raise UserError(
                f"--run_dir: {self.path} is not a casmas run, and already holds "
                f"{', '.join(found[:5])}. Name a new or empty folder."
            )


def require_distinct_files(tasks: Iterable[str]) -> None:
    """Refuses task names whose exports would overwrite one another."""
    owners: dict[str, str] = {}
    for name in tasks:
        for folder in (name, f"{name}-cell"):
            # Some file systems ignore case.
            if (owner := owners.setdefault(folder.casefold(), name)) != name:
                raise UserError(
                    f"The tasks {owner} and {name} would both be exported to export/{folder}. "
                    "Give one another name: NAME=PATH."
                )


def _step_name(step: int) -> str:
    return f"step-{step}" if step else ""


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
