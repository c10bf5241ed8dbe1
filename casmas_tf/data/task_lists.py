"""The tasks that a flag lists, with a sheet of several tasks taken apart."""

import collections
import dataclasses
from collections.abc import Sequence

from casmas_tf.data.columns import ColumnFinder, required_column
from casmas_tf.data.labels import label_key
from casmas_tf.data.sources import Part, Source, distinct_task_names
from casmas_tf.data.split_files import read_task_file
from casmas_tf.errors import UserError

MAX_TASKS = 100


def single_source(tasks: Sequence[str], task_column: str = "") -> Source:
    return only_source([part for text in tasks for part in _parts(Source.parse(text), task_column)])


def only_source(sources: Sequence[Source]) -> Source:
    if len(sources) != 1:
        parts = [f" Name one, as in {one.path}{one.part}." for one in sources if one.part]
        raise UserError(
            f"--tasks names {len(sources)} tasks, but this command takes one.{''.join(parts[:1])}"
        )
    return sources[0]


def distinct_sources(
    tasks: Sequence[str], flag: str = "--tasks", task_column: str = "", encoding: str = ""
) -> list[Source]:
    sources = [
        part for text in tasks for part in _parts(Source.parse(text, flag), task_column, encoding)
    ]
    for name, count in collections.Counter(source.name for source in sources).items():
        if count > 1:
            raise UserError(f"{flag} has two tasks called {name}. Name one: NAME=PATH.")
    return sources


def _parts(source: Source, column: str, encoding: str = "") -> list[Source]:
    """A task for each value of the column, in the order in which they first occur."""
    if source.path and source.path.is_dir():
        column = column or read_task_file(source.path, None).get("task_column", "")
    if not column or not source.path or source.part:
        return [source]
    table = ColumnFinder(encoding=encoding).read(next(iter(source.files().values())), column)
    index, values = required_column(table, column, "task"), dict[str, str]()
    for row in table.rows:
        if not (value := table.text(row, index)):
            raise UserError(
                f"{table.place(row)} names no task: its {table.columns[index]!r} is empty. Fill "
                "it in, or remove the row."
            )
        if value != table.columns[index]:  # The header again, in files that were joined.
            values.setdefault(label_key(value), value)
    if not 0 < len(values) <= MAX_TASKS:
        raise UserError(
            f"{table.path}: --task_column must have from 1 to {MAX_TASKS} values, but "
            f"{table.columns[index]!r} has {len(values):,}."
        )
    return [
        dataclasses.replace(source, name=name, part=Part(column, value))
        for name, value in zip(
            distinct_task_names([*values.values()]), values.values(), strict=True
        )
    ]
