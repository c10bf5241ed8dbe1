"""Runs that a flagfile declares, on data that lies wherever the user keeps it.

Such a flagfile names its tasks under `data/`.
"""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import regex

from casmas_tf.data.sources import TASK_NAME
from casmas_tf.files import FORMAT, absolute
from casmas_tf.runs.flagfiles import parse_flags, to_settings
from casmas_tf.settings import RunSettings, flag_text
from casmas_tf.settings.runs import OF_ONE_MACHINE, SETTINGS_OF_COMMAND

COMMANDS = {name: SETTINGS_OF_COMMAND[name] for name in ("search", "continual", "train")}
_TASK_LISTS = ("tasks", "transfer_to")
_TASK = regex.compile(rf"(?P<name>{TASK_NAME}=)?(?P<place>.*)", regex.DOTALL)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A command and its settings."""

    command: str
    settings: RunSettings

    @classmethod
    def read(cls, command: str, arguments: Sequence[str]) -> "Recipe":
        kind = COMMANDS[command]
        return cls(command, to_settings(kind, parse_flags(command, kind, arguments)))

    def on_data(self, data: str) -> "Recipe":
        """Returns the recipe with this folder in the place of `data/` in its task paths."""

        def moved(place: str) -> str:
            inside = place.removeprefix("data/")
            return place if inside == place else str(absolute(data) / inside)

        return self._moved(moved)

    def under_data(self, data: str = "") -> "Recipe":
        """The inverse of `on_data`. By default the folder is the one that holds all the tasks."""
        if not self._paths:
            return self
        root = absolute(data or os.path.commonpath([path.parent for path in self._paths]))

        def moved(place: str) -> str:
            inside = Path(place).is_relative_to(root)
            return ("data" / Path(place).relative_to(root)).as_posix() if inside else place

        return self._moved(moved)

    @property
    def missing(self) -> list[Path]:
        """The tasks that are not there. A '#' may begin the name of a sheet's part."""
        absent = (path for path in self._paths if not path.exists())
        return [path for path in absent if not Path(str(path).rpartition("#")[0] or path).exists()]

    def text(self) -> str:
        """The flagfile. It pins the defaults too, since a later release may have others."""
        chosen: list[str] = []
        defaults: list[str] = []
        settings = self.settings.as_replay()
        for field in dataclasses.fields(settings):
            value = getattr(settings, field.name)
            if field.name not in OF_ONE_MACHINE:
                lines = defaults if value == field.default else chosen
                lines.append(flag_text(field.name, value))
        heading = f"# format {FORMAT}. casmas {self.command} --flagfile=THIS --run_dir=NEW"
        return "\n".join([heading, *chosen, "# Left at their defaults:", *defaults, ""])

    @property
    def _paths(self) -> list[Path]:
        tasks = [task for name in _TASK_LISTS for task in getattr(self.settings, name, ())]
        return [Path(place) for _, place in map(_parted, tasks) if os.path.isabs(place)]

    def _moved(self, move: Callable[[str], str]) -> "Recipe":
        changes: dict[str, Any] = {
            flag: [name + move(place) for name, place in map(_parted, tasks)]
            for flag in _TASK_LISTS
            if (tasks := getattr(self.settings, flag, ()))
        }
        return Recipe(self.command, dataclasses.replace(self.settings, **changes))


def _parted(task: str) -> tuple[str, str]:
    """Splits a task into its name and its place.

    >>> _parted("a=data/b"), _parted("data/b=c")
    (('a=', 'data/b'), ('', 'data/b=c'))
    """
    found = _TASK.fullmatch(task)
    assert found
    return found["name"] or "", found["place"]
