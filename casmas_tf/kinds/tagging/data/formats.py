"""Finds the format of a file of tagged sentences, and reads it."""

import re
from pathlib import Path
from typing import NamedTuple

from casmas_tf.data.parts import by_split
from casmas_tf.data.tables import SUFFIXES, Table, read_table
from casmas_tf.data.tables.parallel import parallel_files
from casmas_tf.data.tables.plain_text import has_header, starts_table, undecoded_lines
from casmas_tf.data.tables.streams import first_rows
from casmas_tf.data.text_files import first_lines, plain_name, read_text
from casmas_tf.errors import UserError
from casmas_tf.kinds.tagging.data import annotations, conll, sheets
from casmas_tf.kinds.tagging.data.sentences import Sentence, checked, split_line

_TOKEN_FILE = re.compile(r"(?<![a-z])(words|tokens|sentences|texts?|in|src)(?![a-z])")
_TAG_FILES = ("tags", "out", "tgt", "slots", "labels")
_PLAIN_SUFFIXES = (".txt", ".tsv", ".label")
_USUAL_SHARE = 0.8


class Options(NamedTuple):
    """The values of `--label_column`, `--text_column`, `--encoding` and `--data_version`."""

    tag_column: str = ""
    text_column: str = ""
    encoding: str = ""
    data_version: int = 2


class TaggedFile(NamedTuple):
    """What one file holds.

    Attributes:
        splits: The sentences of each split. A file that has tokens but no tags has none.
        tag_column: The column that was read, if the task's other files must follow it.
    """

    splits: dict[str, list[Sentence]]
    notes: list[str]
    tag_column: str


def read_file(path: Path, split: str, options: Options, *, is_alone: bool = False) -> TaggedFile:
    """Reads a file of any of the formats. One that `is_alone` may have a `split` column."""
    column, notes = options.tag_column, list[str]()
    if tags := tag_file(path):
        splits = {split: _read_parallel(path, tags, options.encoding)}
    elif is_table(path):
        table = read_table(path, [*sheets.HEADER_NAMES, column], options.encoding)
        spans = annotations.span_column(table, column)
        tables = by_split(table, split) if is_alone and options.data_version > 1 else {split: table}
        splits = {}
        for name, own in tables.items():
            if spans is None:
                splits[name] = sheets.read_sheet(own, column, needs_tags=split == "train")
            else:
                splits[name], left_out = annotations.read_annotations(
                    own, spans, options.text_column
                )
                notes += left_out
        notes += sheets.unread_tags(table, column) if spans is None and split == "train" else []
    else:
        file = conll.ColumnFile.read(path, options.encoding)
        if not column and options.data_version > 1 and (split == "train" or is_alone):
            column, notes = file.usual_tag_column()
        splits = {split: file.sentences(column if file.width > 1 else "")}
    splits = {name: [one for one in own if one.tokens] for name, own in splits.items()}
    if not any(splits.values()):
        raise UserError(f"{path} has no sentences.")
    for name in [name for name, own in splits.items() if all(map(_is_untagged, own))]:
        if name == "train":
            raise UserError(f"{path}: there are tokens, but no column of tags.")
        notes.append(f"The {name} sentences of {path.name} have no tags, so they are not used.")
        del splits[name]
    return TaggedFile(splits, notes, column)


def is_table(path: Path) -> bool:
    """A text file is one only if it begins with a header that names the tokens and the tags."""
    suffix = plain_name(path).suffix.lower()
    if suffix in {*SUFFIXES} - {*_PLAIN_SUFFIXES, ".csv"} or suffix in conll.COLUMN_SUFFIXES:
        return suffix in SUFFIXES
    is_headed = has_header(undecoded_lines(path), sheets.HEADER_NAMES, least=2)
    return is_headed or (suffix == ".csv" and not conll.has_columns(path))


def tag_file(path: Path) -> Path | None:
    """If `path` has a sentence on each line and no tags, returns their file, such as seq.out."""
    suffix = plain_name(path).suffix.lower()
    if not (words := list(_TOKEN_FILE.finditer(path.name))) or suffix in {*SUFFIXES} - {".txt"}:
        return None
    before, after = path.name[: words[-1].start()], path.name[words[-1].end() :]
    found = next(
        filter(Path.is_file, (path.with_name(before + n + after) for n in _TAG_FILES)), None
    )
    is_alone = not found or starts_table(path, undecoded_lines(path), ["label", "tags", "tag"])
    return None if is_alone or conll.has_columns(path) else found


def looks_tagged(path: Path, options: Options) -> bool:
    """Judges by the start of a file. Texts that also have a label each count as classification."""
    if tags := tag_file(path):
        pairs = zip(first_lines(path), first_lines(tags), strict=False)
        agree = [len(a.split()) == len(b.split()) for a, b in pairs if len(a.split()) > 1]
        is_labelled = parallel_files(path).get("label", tags) != tags
        return not is_labelled and sum(agree) > _USUAL_SHARE * len(agree)
    if not is_table(path):
        return not options.text_column and conll.has_columns(path)
    table = first_rows(path, [*sheets.HEADER_NAMES, options.tag_column], options.encoding)
    return _has_tags(table, options)


def _has_tags(table: Table, options: Options) -> bool:
    if annotations.span_column(table, options.tag_column) is not None:
        return True
    return not options.text_column and sheets.has_tags(table, options.tag_column)


def _is_untagged(sentence: Sentence) -> bool:
    return sentence.tags == sentence.tokens or {*sentence.tags} <= {"_", "-1", "?"}


def _read_parallel(path: Path, tag_path: Path, encoding: str) -> list[Sentence]:
    tokens, tags = (read_text(one, encoding).rstrip().split("\n") for one in (path, tag_path))
    if len(tokens) != len(tags):
        raise UserError(
            f"{path} has {len(tokens):,} lines, but {tag_path.name} has {len(tags):,}. Both must "
            "have a line for each sentence."
        )
    return [
        checked(split_line(line), split_line(own), f"{path} and {tag_path.name}, line {number}")
        for number, (line, own) in enumerate(zip(tokens, tags, strict=True), start=1)
    ]
