"""Finds the sources and the targets in a task's files."""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from casmas_tf.data.columns import USUAL_LABELS, USUAL_TEXTS, id_columns, joined_columns
from casmas_tf.data.labels import MAX_CLASSES, are_label_sets, find_separator
from casmas_tf.data.numbers import readings
from casmas_tf.data.parts import by_split, rows_of
from casmas_tf.data.questions import is_read_by_line
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import find_files, listed, splits_in_name, tables_in
from casmas_tf.data.tables import Table, column_key, read_shards
from casmas_tf.data.tables.headers import is_column_number, known_names
from casmas_tf.data.tables.parallel import read_columns
from casmas_tf.data.tables.streams import first_rows, stream_lines
from casmas_tf.data.tables.table import numbered_columns
from casmas_tf.data.text_files import plain_name
from casmas_tf.errors import UserError
from casmas_tf.kinds.kind import Claim
from casmas_tf.kinds.seq2seq.units import are_sentences
from casmas_tf.settings import TaskSettings

SOURCES = ("source", "src", "input", "source_text", "input_text")
TARGETS = ("target", "tgt", "trg", "output", "target_text", "output_text")
_LANGUAGE = re.compile(r"(?!md|py|sh|db|js|gz|xz)[a-z]{2}([_-][A-Za-z]{2,4})?")
_FEWEST_TO_JUDGE, _FREE_SHARE = 10, 0.6


class Columns(NamedTuple):
    """The names of two columns, or the suffixes of two parallel files. "" is unknown."""

    source: str = ""
    target: str = ""

    @classmethod
    def given(cls, source: Source, settings: TaskSettings) -> "Columns":
        return cls(*(source.setting(f"{role}_column", settings) for role in ("text", "label")))


UNKNOWN = Columns()


class PairTable(NamedTuple):
    """A table whose `sources` columns are joined to a row's source."""

    table: Table
    sources: Sequence[int]
    target: int

    @property
    def columns(self) -> Columns:
        names = self.table.columns
        return Columns("+".join(names[at] for at in self.sources), names[self.target])


def parallel_files(
    folder: Path | None, given: Columns, familiar: Columns = UNKNOWN
) -> dict[str, dict[str, Path]]:
    """Returns each split's file of sources and file of targets, under their suffixes.

    Unless their names tell the direction, as train.de-en.de does, it is that of the alphabet.
    """
    if not (folder and (stems := _by_stem(folder, given))):
        return {}
    stem, names = max(stems.items(), key=lambda entry: len(entry[1]))
    wanted = familiar if not any(given) and {*familiar} <= {*names} else given
    others = sorted(
        {*names} - {*wanted}, key=lambda name: (name in TARGETS, f"-{name}" in stem, name)
    )
    sides = [name or (others.pop(0) if others else "") for name in wanted]
    if len({*sides} & {*names}) < 2 or (len(names) > 2 and not all(wanted)):
        first, second, *_ = names
        raise UserError(
            f"{folder} has parallel files that end in {', '.join(names)}. Name two of those, as in "
            f"--text_column={first} --label_column={second}."
        )
    partners = {own[sides[0]]: own for own in stems.values() if {*sides} <= {*own}}
    splits = find_files(folder, data_in=lambda inner: [*partners] if inner == folder else [])
    return {split: {s: partners[paths[0]][s] for s in sides} for split, paths in splits.items()}


def _by_stem(folder: Path, given: Columns) -> dict[str, dict[str, Path]]:
    """Groups files such as train.de and train.en, unless the folder has a table beside them."""
    stems = collections.defaultdict[str, dict[str, Path]](dict)
    for file in listed(folder) if folder.is_dir() else ():
        stem, _, suffix = plain_name(file).name.removesuffix(".txt").rpartition(".")
        if stem and (suffix in (*given, *SOURCES, *TARGETS) or _LANGUAGE.fullmatch(suffix)):
            stems[stem][suffix] = file
    groups = {stem: files for stem, files in stems.items() if len(files) > 1}
    grouped = {file for files in groups.values() for file in files.values()}
    tables = [file for file in tables_in(folder) if splits_in_name(file)] if groups else []
    return groups if grouped.issuperset(tables) else {}


def read_tables(
    source: Source, given: Columns, familiar: Columns, encoding: str
) -> dict[str, PairTable]:
    """`familiar` are a model's own columns, which are tried before the usual ones."""
    if source.given:
        return {split: PairTable(table, [0], 1) for split, table in source.given.tables.items()}
    if source.path is None:
        raise UserError(f"{source.name} has no sources and targets.")
    if parallel := parallel_files(source.path, given, familiar):
        return {s: PairTable(read_columns(own, encoding), [0], 1) for s, own in parallel.items()}
    tables, files = {}, source.files()
    for split, paths in files.items():
        table = _read(functools.partial(read_shards, paths, encoding=encoding), given, familiar)
        table = rows_of(source.part, table, required=split == "train")
        for name, part in (by_split(table, split) if len(files) == 1 else {split: table}).items():
            tables[name] = _paired(part, given, familiar)
    return tables


def read_sources(
    source: Source, given: Columns, familiar: Columns, encoding: str
) -> tuple[Table, Sequence[int]]:
    """Reads the input of `predict`, which needs no targets. Of a folder it takes the last split."""
    parallel = parallel_files(source.path, given, familiar)
    paths = [*[*parallel.values()][-1].values()][:1] if parallel else [*source.files().values()][-1]
    if parallel or (
        not given.source and is_read_by_line(paths[0], [*SOURCES, familiar.source], encoding)
    ):
        rows = stream_lines(paths[0], "source", encoding).rows()
        return Table(paths[0], ["source"], list(rows)), [0]
    table = _read(functools.partial(read_shards, paths, encoding=encoding), given, familiar)
    if not (columns := _columns(table, given, familiar)[0]):
        raise UserError(
            f"{table.path} has no column 'source'. {table.listing} Choose one with --text_column."
        )
    return table, columns


def claim(source: Source, settings: TaskSettings) -> Claim:
    """Looks for parallel files, or a sheet whose targets are free text."""
    if source.path is None or source.entry or source.setting("first_column", settings):
        return Claim.NONE
    given = Columns.given(source, settings)
    if _by_stem(source.path, given):
        return Claim.SURE
    read = functools.partial(first_rows, source.all_paths()[0], encoding=settings.encoding)
    table, sources, target = found = _paired(_read(read, given), given)
    source_name, target_name = map(column_key, found.columns)
    is_named = _is_among(source_name, SOURCES) and _is_among(target_name, TARGETS)
    if is_named and not given.source and table.find(USUAL_TEXTS) is None:
        return Claim.SURE
    texts = {tuple(table.text(row, at) for at in sources) for row in table.rows}
    targets = {table.text(row, target) for row in table.rows} - {""}
    # A few rows of many classes can all differ too, so a label's column needs more than that.
    is_label = given.target or (_is_among(target_name, USUAL_LABELS) and target_name != "target")
    least = max(_FREE_SHARE * len(table.rows), 0.9 * MAX_CLASSES if is_label else _FEWEST_TO_JUDGE)
    if min(len(texts), len(targets)) < least or all(map(readings, targets)):
        return Claim.NONE
    if are_label_sets(targets, "|") or (find_separator(targets) and not are_sentences([*targets])):
        return Claim.NONE
    return Claim.SURE if any(given) or _is_among(source_name, USUAL_TEXTS) else Claim.POSSIBLE


def _read(
    read: Callable[[Sequence[str]], Table], given: Columns, familiar: Columns = UNKNOWN
) -> Table:
    """A list, or tab-separated pairs, have a header only if a name in their first row is known."""
    known = [*SOURCES, *TARGETS, *USUAL_TEXTS, *USUAL_LABELS, "word", "id"]
    known += [name for side in familiar for name in side.split("+") if not is_column_number(name)]
    known += [name for side in given for name in side.split("+")]
    table = read(known := list(filter(None, known)))
    named = known_names(table.columns, known)
    has_header = named > 1 or (named and all(row.number <= 2 for row in table.rows[:1]))
    is_plain = len(table.columns) == 1 or (len(table.columns) == 2 and table.delimiter == "\t")
    table = read(["1"]) if is_plain and not has_header else table
    numbers = numbered_columns(len(table.columns))
    return dataclasses.replace(table, columns=numbers) if table.names_are_guessed else table


def _columns(table: Table, given: Columns, familiar: Columns) -> list[list[int]]:
    """Returns those of the source and those of the target. Either may be missing."""
    sides = [
        joined_columns(table, name, role) if name else []
        for name, role in zip(given, ("text", "label"), strict=True)
    ]
    for side, own, usual in zip(sides, familiar, ((*SOURCES, "text"), TARGETS), strict=True):
        for names in (own.split("+"), *([name] for name in usual)):
            found = [table.find([name]) for name in names]
            if not side and None not in found and not {*found} & {*sides[0], *sides[1]}:
                side += [at for at in found if at is not None]
    others = sorted(
        {*range(len(table.columns))} - {*id_columns(table, ()), *table.all_named("split")}
    )
    for side in sides if len(others) <= 2 else ():
        side += [] if side else [at for at in others if at not in (*sides[0], *sides[1])][:1]
    return sides


def _paired(table: Table, given: Columns, familiar: Columns = UNKNOWN) -> PairTable:
    sources, targets = _columns(table, given, familiar)
    if not sources or len(targets) != 1 or targets[0] in sources:
        raise UserError(
            f"{table.path}: cannot tell which columns hold the source and the target. "
            f"{table.listing} Name them as --text_column and --label_column."
        )
    return PairTable(table, sources, targets[0])


def _is_among(name: str, names: Sequence[str]) -> bool:
    return column_key(name) in map(column_key, names)
