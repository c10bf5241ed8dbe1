"""`casmas reproduce`. What it runs and what the paper found is in `flags/paper/tables.toml`."""

import dataclasses
import logging
import shlex
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from casmas_tf.errors import UserError, suggestion
from casmas_tf.files import FORMAT, absolute, bundled, read_json, write_json
from casmas_tf.planning.defaults import as_begun
from casmas_tf.planning.resolve import resolve
from casmas_tf.planning.space import with_space
from casmas_tf.products.recipes import COMMANDS, Recipe
from casmas_tf.running import driver
from casmas_tf.runs.flagfiles import define_flags, expanded
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import ModelSearchSettings, ReproduceSettings, RunSettings

Record = Mapping[str, Any]
_FIXED = ("run_dir", "tasks", "transfer_to", "transfer_table", "baselines", "seeds")

_log = logging.getLogger(__name__)


def run_reproduce(settings: ReproduceSettings) -> dict[str, Any]:
    """Runs the experiments behind the paper's tables. A repeated call resumes.

    Returns:
        The `tables`. Each row has the `paper`'s figure and `ours`, or says why it was `not_run`.

    Raises:
        UserError: A table or a flag in `changes` is unknown, or `run_dir` holds other runs.
    """
    paper = tomllib.loads((bundled("flags") / "paper/tables.toml").read_text(encoding="utf-8"))
    tables = _chosen(settings.tables, paper["tables"])
    changes = _changes(settings.changes)
    names = dict.fromkeys(row["run"] for table in tables.values() for row in table["rows"])
    runs = {name: _PaperRun.of(name, paper["runs"][name], changes, settings) for name in names}
    for name, run in runs.items():
        if run.folder.result.exists():
            run.folder.require_settings(run.recipe.command, run.decided_settings)
        elif settings.run and not run.recipe.missing:
            _log.info("The paper's run %s.", name)
            run.finish()
    return {
        "format": FORMAT,
        "command": "reproduce",
        "changes": changes,
        "tables": {
            name: {
                **table,
                "rows": [line for row in table["rows"] for line in runs[row["run"]].lines(row)],
            }
            for name, table in tables.items()
        },
    }


@dataclasses.dataclass(frozen=True)
class _PaperRun:
    recipe: Recipe
    folder: RunFolder
    clock: Path

    @classmethod
    def of(
        cls, name: str, declared: str, changes: Sequence[str], settings: ReproduceSettings
    ) -> "_PaperRun":
        command, flagfile, *own = declared.split()
        root, known = absolute(settings.run_dir), _flags_of(command)
        arguments = [
            f"--flagfile={bundled('flags') / 'paper' / flagfile}",
            *(change for change in changes if _name(change) in known),
            *(*own, f"--run_dir={root / name}"),
        ]
        recipe = Recipe.read(command, arguments).on_data(settings.data)
        # The changes are meant for all runs, and each run uses only some of them.
        recipe = Recipe(command, recipe.settings.as_replay())
        return cls(recipe, RunFolder(root / name), root / f"{name}.time.json")

    @property
    def decided_settings(self) -> RunSettings:
        """The settings as a plan has them, but without the data, which may be gone."""
        settings = as_begun(self.recipe.settings)
        return with_space(settings, []) if isinstance(settings, ModelSearchSettings) else settings

    def finish(self) -> None:
        before = self._seconds() if self.folder.identity.exists() else 0.0
        began = time.monotonic()
        write_json(self.clock, {"seconds": None})  # It stays unknown if the process is killed.
        try:
            driver.run(resolve(self.recipe.settings))
        finally:
            total = None if before is None else before + time.monotonic() - began
            write_json(self.clock, {"seconds": total})

    def lines(self, row: Record) -> Iterator[dict[str, Any]]:
        result = self.folder.read_result() if self.folder.result.exists() else None
        for metric, published in row["paper"].items():
            line = {"row": row["row"], "task": row["task"], "metric": metric, "paper": published}
            ours, interval = self._figure(result, row, metric) if result else (None, None)
            line |= {"run": str(self.folder.path), "ours": ours, "interval": interval}
            if ours is None:
                line["not_run"] = _unmeasured(metric) if result else self._reason()
            yield line

    def _figure(self, result: Record, row: Record, metric: str) -> tuple[float | None, Any]:
        if metric == "hours":
            seconds = self._seconds()
            return (None if seconds is None else seconds / 3600), None
        name = row["task"].lower()
        if "step" in row:
            scores = result["step_details"][row["step"] - 1]["scores"][name]
        elif "baseline" in row:
            task, label = result["tasks"][name], row["baseline"]
            (compared,) = (one for one in task["comparison"] if one["name"] == label)
            intervals = {compared["metric"]: compared["interval"]}
            scores = {**task["trainings"][label][0], "test_interval": intervals}
        else:
            scores = result["tasks"][name]
        return scores["test"].get(metric), scores["test_interval"].get(metric)

    def _seconds(self) -> float | None:
        return read_json(self.clock)["seconds"] if self.clock.exists() else None

    def _reason(self) -> str:
        if missing := self.recipe.missing:
            return f"no data at {', '.join(map(str, missing))}"
        return "begun, but not finished" if self.folder.identity.exists() else "not begun"


def _unmeasured(metric: str) -> str:
    return "the run was killed, and its time is unknown" if metric == "hours" else "it needs Java"


def _chosen(names: Sequence[str], tables: Mapping[str, Record]) -> dict[str, Record]:
    keys = [name.lower().removeprefix("table").lstrip("_") for name in names]
    if unknown := [key for key in keys if key and key not in (*tables, "all")]:
        raise UserError(
            f"The paper has no table {unknown[0]!r}.{suggestion(unknown[0], tables)} Give "
            f"{', '.join(tables)} or all."
        )
    return {key: table for key, table in tables.items() if key in keys or "all" in keys}


def _changes(text: str) -> list[str]:
    try:
        changes = list(expanded(shlex.split(text)))
    except ValueError as error:
        raise UserError(f"--changes: {error}") from None
    known = {name for command in COMMANDS for name in _flags_of(command)}
    for change in changes:
        if not change.startswith("--") or _name(change) not in known:
            raise UserError(
                f"--changes: no run has the flag {change!r}."
                f"{suggestion(_name(change), known, '--')} Write each as --name=value."
            )
        if _name(change) in _FIXED:
            raise UserError(f"--changes cannot have --{_name(change)}, which the tables depend on.")
    return changes


def _flags_of(command: str) -> set[str]:
    flags = define_flags(COMMANDS[command])
    return {*flags, *(f"no{name}" for name in flags if flags[name].boolean)}


def _name(flag: str) -> str:
    return flag.removeprefix("--").partition("=")[0]
