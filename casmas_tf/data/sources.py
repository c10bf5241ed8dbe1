"""Parses an entry of `--tasks` into a task's name and location."""

import dataclasses
import itertools
import os
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import regex

from casmas_tf.data import catalog, downloads
from casmas_tf.data.given_rows import GivenRows
from casmas_tf.data.split_files import TEXT_KEYS, find_files, read_task_file
from casmas_tf.data.text_files import plain_name
from casmas_tf.errors import UserError, suggestion
from casmas_tf.files import absolute

LOGIC, SHAPES = "synthetic/logic", "synthetic/shapes"
_IN_MEMORY = "(memory)"
TASK_NAME = r"[\w\p{N}][\w\p{N}.-]*"
"""A pattern for the `regex` module, whose \\w includes vowel signs and accents."""
_LONGEST_NAME = 220  # Bytes. A file name holds 255, and a run adds to the task's name.


class Part(NamedTuple):
    """The rows that have this value in this column."""

    column: str
    value: str

    def __str__(self) -> str:
        return "#" + ":".join(urllib.parse.quote(text, safe=" ") for text in self)


@dataclasses.dataclass(frozen=True)
class Source:
    """Where a task comes from.

    Attributes:
        generator: Of a synthetic task, which has no `path`.
        entry: Its name in the catalog, if it is to be downloaded to `path`.
        given: The rows of a task in memory, which has no `path` either.
    """

    name: str
    path: Path | None
    generator: str = ""
    entry: str = ""
    part: Part | None = None
    given: GivenRows | None = dataclasses.field(default=None, compare=False, repr=False)

    @classmethod
    def in_memory(cls, name: str, given: GivenRows) -> "Source":
        return cls(_checked_name(name, "task"), None, given=given)

    @classmethod
    def parse(cls, text: str, flag: str = "--tasks") -> "Source":
        """Reads `PATH`, with `NAME=` before it or `#COLUMN:VALUE` after it."""
        name, named, location = text.partition("=")
        if not named or "/" in name or "#" in name or os.path.exists(text):
            name, location = "", text
        else:
            _checked_name(name, flag)
        if location == _IN_MEMORY:
            raise UserError(f"{flag}: the rows of {name} came from memory. Give them as a file.")
        if location in (LOGIC, SHAPES):
            return cls(name or location.partition("/")[2], None, location)
        found = re.fullmatch(r"(.+)#([^#]+?):([^#]+)", location)
        if found and not os.path.exists(os.path.expanduser(location)):
            part = Part(*map(urllib.parse.unquote, found.groups()[1:]))
            whole = cls._whole(found[1], flag)
            return dataclasses.replace(whole, name=name or task_name(part.value), part=part)
        whole = cls._whole(location, flag)
        return dataclasses.replace(whole, name=name or whole.name)

    @classmethod
    def _whole(cls, location: str, flag: str) -> "Source":
        path = absolute(location)
        if location and os.path.exists(path):
            return cls(task_name(path.name if path.is_dir() else plain_name(path).stem), path)
        if not (entry := catalog.catalog_name(location)):
            raise UserError(
                f"{flag}: there is no file or folder {location!r}."
                f"{suggestion(location, catalog.CATALOG)} Give a task's folder, a single file, a "
                f"catalog name such as glue/rte, or the built-in {LOGIC} or {SHAPES}."
            )
        return cls(entry.partition("/")[2], downloads.task_folder(entry), entry=entry)

    @property
    def synthetic(self) -> bool:
        return bool(self.generator)

    @property
    def title(self) -> str:
        return task_title(self.name, self.synthetic)

    @property
    def benchmark(self) -> catalog.Benchmark | None:
        """The catalog's entry for this task. A local copy counts too if it has the entry's name."""
        folder = self.path.name if self.path else ""
        return catalog.CATALOG.get(self.entry or catalog.named_like(self.name, folder))

    @property
    def told(self) -> dict[str, str]:
        """The contents of a text task's `task.toml`."""
        if self.given:
            return dict(self.given.told)
        return read_task_file(self.path, TEXT_KEYS) if self.path and self.path.is_dir() else {}

    def setting(self, name: str, settings: object) -> str:
        """Returns a flag's value, or else what `task.toml` says under the same name."""
        return getattr(settings, name, "") or self.told.get(name, "")

    def fingerprint(self, of_examples: str) -> str:
        return self.given.fingerprint(of_examples) if self.given else of_examples

    def files(self) -> dict[str, list[Path]]:
        """The files of each published split. A catalog task is downloaded first."""
        assert self.path
        if self.entry:
            downloads.fetch(self.entry)
        return find_files(self.path, self.benchmark.variant if self.benchmark else "")

    def all_paths(self) -> list[Path]:
        """The files of all splits."""
        return [path for paths in self.files().values() for path in paths] if self.path else []

    def __str__(self) -> str:
        """Returns text that `parse` reads back to this source from any working directory."""
        location = self.entry or self.path or self.generator or _IN_MEMORY
        return f"{self.name}={location}{self.part or ''}"


def _checked_name(name: str, flag: str) -> str:
    if not regex.fullmatch(TASK_NAME, name) or len(name.encode()) > _LONGEST_NAME:
        raise UserError(
            f"{flag}: {name!r} cannot name a task. Use up to {_LONGEST_NAME} bytes of letters, "
            "digits, '_', '-' and '.'."
        )
    return name


def task_name(text: str) -> str:
    """Makes a name that is safe in file names and in TF Serving's addresses."""
    return _shortened(re.sub(r"[^\w.-]+", "_", text.lower()))


def distinct_task_names(texts: Sequence[str]) -> list[str]:
    """Names several tasks. Texts that `task_name` would confuse are spelled out more fully.

    >>> distinct_task_names(["C++", "C#", "a b", "a/b", "Go"])
    ['c_plus_plus', 'c_sharp', 'a_b', 'a_b-2', 'go']
    """
    plain, names = list(map(task_name, texts)), list[str]()
    for text, name in zip(texts, plain, strict=True):
        if plain.count(name) > 1:
            text = text.lower().replace("+", "_plus").replace("#", "_sharp")
            name = _shortened(regex.sub(r"[^\w.-]+", "_", text))
        numbered = (name if n == 1 else f"{name[:50]}-{n}" for n in itertools.count(1))
        names.append(next(one for one in numbered if one not in names))
    return names


def _shortened(name: str) -> str:
    return name.lstrip(".-")[:100].encode()[:_LONGEST_NAME].decode(errors="ignore") or "task"


def task_title(name: str, synthetic: bool) -> str:
    return f"{name} (synthetic)" if synthetic else name
