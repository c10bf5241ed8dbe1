"""Where a run keeps what, and whether a folder may be used for it."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT, absolute, read_json, write_json, write_text
from casmas_tf.settings import RunSettings, flag_text


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = absolute(path)
        self.identity = self.path / "run.json"
        self.flags = self.path / "settings.flags"
        self.result = self.path / "result.json"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.exports = self.path / "export"
        self.best_flags = self.path / "best.flags"
        self.stored_model = self.path / "checkpoints" / "model.npz"

    def checkpoints(self, step: int = 0) -> Path:
        """The folder of the stages' checkpoints. Only a continual run numbers its steps."""
        return self.path / "checkpoints" / _step_name(step)

    def stored_model_of(self, task: str) -> Path:
        """A search that trains several tasks keeps the weights of each apart."""
        own = self.checkpoints() / f"task-{task}" / self.stored_model.name
        return own if own.exists() else self.stored_model

    def cell(self, task: str) -> Path:
        return self.path / "cells" / f"{task}.json"

    def examples(self, task: str, step: int = 0) -> Path:
        return self.examples_of(task, _step_name(step))

    def examples_of(self, task: str, training: str) -> Path:
        """The per-example results of a step, a baseline or a further seed."""
        return self.path / "examples" / training / f"{task}.json"

    def teacher(self, task: str) -> Path:
        """The run in which a pretrained teacher is fine-tuned."""
        return self.path / "teacher" / task

    def probes(self, task: str) -> Path:
        return self.path / "probes" / f"{task}.json"

    def model_export(self, task: str) -> Path:
        return self.exports / task / "1"

    def cell_export(self, task: str) -> Path:
        return self.exports / f"{task}-cell" / "1"

    @contextlib.contextmanager
    def claim(
        self,
        command: str,
        settings: RunSettings,
        data: Mapping[str, str],
        inputs: Mapping[str, str] | None = None,
    ) -> Iterator[None]:
        """Takes a new folder, or one that holds this very run, and keeps other processes out.

        Args:
            data: The fingerprint of each task's examples.
            inputs: The fingerprint of what other flags point to, under each flag's name.
        """
        identity = identity_of(command, settings, data, inputs or {})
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
            heading = f"# format {FORMAT}. Replay: casmas {command} --flagfile=THIS --run_dir=NEW"
            write_text(self.flags, "\n".join([heading, *resolved.as_flags(), ""]))
            try:
                yield
            except UserError:
                # A mistake that showed before any work must not bar the corrected command.
                if set(self.path.glob("[!.]*")) == {self.identity, self.flags}:
                    self.identity.unlink()
                    self.flags.unlink()
                raise

    def threads(self, settings: RunSettings) -> int:
        """The number to run on."""
        if settings.threads or not os.path.exists(self.identity):
            return settings.threads or _cores()
        return read_json(self.identity)["threads"]

    def require_settings(self, command: str, settings: RunSettings) -> None:
        """Refuses a run with other settings, without reading its data."""
        stored = read_json(self.identity)
        self._require_own(
            identity_of(command, settings, stored["data"], stored["inputs"]), settings
        )

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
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

    def _require_own(self, identity: Mapping[str, Any], settings: RunSettings) -> None:
        if os.path.exists(self.identity):
            stored = read_json(self.identity)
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
    owners: dict[str, str] = {}
    for name in tasks:
        for folder in (name, f"{name}-cell"):
            # Some file systems ignore case.
            if (owner := owners.setdefault(folder.casefold(), name)) != name:
                raise UserError(
                    f"The tasks {owner} and {name} would both be exported to export/{folder}. "
                    "Give one another name: NAME=PATH."
                )


def identity_of(
    command: str, settings: RunSettings, data: Mapping[str, str], inputs: Mapping[str, str]
) -> dict[str, Any]:
    values = json.loads(json.dumps(settings.defining_values()))
    return {"command": command, "settings": values, "data": dict(data), "inputs": dict(inputs)}


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    if stored["command"] != wanted["command"]:
        return [f"it was made by 'casmas {stored['command']}'"]
    found = [
        f"it has {flag_text(name, old)}, not {flag_text(name, wanted['settings'][name])}"
        for name, old in stored["settings"].items()
        if old != wanted["settings"][name]
    ]
    found += [
        f"its --{name} was another"
        for name in {**stored["inputs"], **wanted["inputs"]}
        if stored["inputs"].get(name) != wanted["inputs"].get(name)
    ]
    if list(stored["data"]) != list(wanted["data"]):
        found.append(f"its --tasks are {','.join(stored['data'])}, not {','.join(wanted['data'])}")
    elif not found:
        changed = [name for name, old in stored["data"].items() if old != wanted["data"][name]]
        found += [f"the examples of {name} have changed since it began" for name in changed]
    return found


def _step_name(step: int) -> str:
    return f"step-{step}" if step else ""


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
