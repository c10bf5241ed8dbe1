"""From what `--tasks` says to a name and the files of each split."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from casmas_tf.data.columns import Columns
from casmas_tf.data.tables import SUFFIXES
from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError, suggestion

LOGIC, SHAPES = "synthetic/logic", "synthetic/shapes"
SPLITS = ("train", "validation", "test")
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "validate", "valid", "val", "dev", "trial"},
    "test": {"test", "testing"},
}
_COLUMN_KEYS = ("first_column", "second_column", "label_column")


@dataclasses.dataclass(frozen=True)
class Source:
    """Where a task comes from. A synthetic task has a `generator` and no `path`."""

    name: str
    path: Path | None
    generator: str = ""

    @classmethod
    def parse(cls, text: str, flag: str = "--tasks") -> "Source":
        """Reads `PATH` or `NAME=PATH`."""
        name, named, location = text.partition("=")
        if not named or "/" in name or os.path.exists(text):
            name, location = "", text
        elif not re.fullmatch(r"\w[\w.-]*", name):
            raise UserError(
                f"{flag}: {name!r} cannot name a task. Use letters, digits, '_', '-' and '.'."
            )
        if location in (LOGIC, SHAPES):
            return cls(name or location.partition("/")[2], None, location)
        path = Path(os.path.abspath(os.path.expanduser(location)))
        if not location or not os.path.exists(path):
            raise UserError(
                f"{flag}: there is no file or folder {location!r}. Give a task's folder, a single "
                f"file, or the built-in {LOGIC} or {SHAPES}."
            )
        last = path.name if path.is_dir() else path.stem
        return cls(name or re.sub(r"[^\w.-]+", "_", last.lower()).lstrip(".-") or "task", path)

    @property
    def synthetic(self) -> bool:
        return self.path is None

    @property
    def title(self) -> str:
        return task_title(self.name, self.synthetic)

    def __str__(self) -> str:
        """A form that `parse` reads the same from any working directory."""
        return f"{self.name}={self.path or self.generator}"


def task_title(name: str, synthetic: bool) -> str:
    return f"{name} (synthetic)" if synthetic else name


def single_source(tasks: Sequence[str]) -> Source:
    if len(tasks) != 1:
        raise UserError(f"--tasks names {len(tasks)} tasks, but this command takes one.")
    return Source.parse(tasks[0])


def distinct_sources(tasks: Sequence[str], flag: str = "--tasks") -> list[Source]:
    sources = [Source.parse(text, flag) for text in tasks]
    names = [source.name for source in sources]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{flag} has two tasks called {name}. Name one: NAME=PATH.")
    return sources


def find_files(path: Path) -> tuple[dict[str, Path], Columns]:
    """The file of each published split, and the columns that `task.toml` names."""
    if not path.is_dir():
        return {"train": path}, Columns()
    told = read_task_file(path, (*SPLITS, *_COLUMN_KEYS))
    files = {split: path / told[split] for split in _SPLIT_WORDS if split in told}
    tables = [file for file in tables_in(path) if file not in files.values()]
    for split in _SPLIT_WORDS:
        if split not in files and (file := _file_of(split, tables)):
            files[split] = file
    if not files and len(tables) == 1:
        files["train"] = tables[0]
    if not files:
        held = ", ".join(file.name for file in sorted(path.iterdir())[:10]) or "nothing"
        raise UserError(
            f"{path} has no files named for a split, such as train.tsv, dev.csv or test.jsonl. "
            f'It holds {held}. Rename them, or write train = "FILE" in a task.toml there.'
        )
    return files, Columns(*(told.get(key, "") for key in _COLUMN_KEYS))


def tables_in(folder: Path) -> list[Path]:
    try:
        listed = sorted(folder.iterdir())
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}.") from None
    return [
        file
        for file in listed
        if file.suffix.lower() in SUFFIXES
        and not file.name.lower().startswith((".", "~", "readme", "licen"))
    ]


def split_named(word: str) -> str:
    """
    >>> split_named("Dev"), split_named("other")
    ('validation', '')
    """
    return next((name for name, usual in _SPLIT_WORDS.items() if word.lower() in usual), "")


def splits_in_name(file: Path) -> list[str]:
    named = set(map(split_named, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", file.stem)))
    return [split for split in SPLITS if split in named]


def _file_of(split: str, tables: list[Path]) -> Path | None:
    matches = [file for file in tables if splits_in_name(file) == [split]]
    if len(matches) > 1:
        raise UserError(
            f"{matches[0].parent} has several files that could be the {split} split: "
            f"{', '.join(file.name for file in matches)}. Choose one in a task.toml there, "
            f'as in {split} = "{matches[0].name}".'
        )
    return matches[0] if matches else None


def read_task_file(folder: Path, keys: Sequence[str] | None) -> dict[str, str]:
    """What the folder's `task.toml` says. Without `keys`, any key will do."""
    path = folder / "task.toml"
    if not path.exists():
        return {}
    try:
        told = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f'{path}: {error}. Expected lines like label_column = "verdict".') from None
    for key, value in told.items():
        if keys and key not in keys:
            raise UserError(
                f"{path}: unknown key {key!r}.{suggestion(key, keys)} "
                f"The keys are {', '.join(keys)}."
            )
        if not isinstance(value, str):
            raise UserError(f"{path}: {key} must be text in quotes, but is {value!r}.")
    return told
