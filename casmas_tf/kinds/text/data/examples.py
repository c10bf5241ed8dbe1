"""Labelled texts as the files publish them."""

import collections
import dataclasses
import hashlib
import json
import string
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from casmas_tf.data.columns import ColumnFinder, Columns, id_columns, is_ticked
from casmas_tf.data.holdout import content_key
from casmas_tf.data.labels import label_key, marked_positions, unlabelled_keys
from casmas_tf.data.numbers import decimal_mark
from casmas_tf.data.parts import by_split, rows_of
from casmas_tf.data.sources import Part
from casmas_tf.data.suggestions import REASON, added_columns
from casmas_tf.data.tables import Row, Table
from casmas_tf.errors import UserError
from casmas_tf.files import json_digest
from casmas_tf.kinds.text.data.fields import FieldReader, Fields
from casmas_tf.kinds.text.data.layouts import find_layout
from casmas_tf.settings import TaskSettings


class Example(NamedTuple):
    """One example.

    Attributes:
        second: Empty beside a single text. In a choice, the first alternative.
        row: Its line in the file, or its number in a JSON array.
        others: The further alternatives of a choice.
        id: Its value in the file's first id column, if there is one.
        weight: How much it counts in a loss.
        suggested_as: Why `casmas suggest` picked the row, if it did.
    """

    first: str
    second: str
    label: str
    row: int
    group: str = ""
    others: tuple[str, ...] = ()
    fields: Fields = ()
    id: str = ""
    weight: float = 1.0
    suggested_as: str = ""

    @property
    def content(self) -> str:
        """What a model reads of the example, as `content_key` writes it."""
        return content_key(*self.texts, *self.fields)

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.first, self.second, *self.others) if self.second else (self.first,)


@dataclasses.dataclass(frozen=True)
class ExampleFile:
    """The examples of one file. `left_out` has the numbers of the other rows, by reason.

    Attributes:
        other_columns: The names of the columns that were not read.
        numeric, categorical: The names of the columns that `Example.fields` come from.
        marks: How many rows had each label that `--unlabelled` takes to mean "no label".
        decimal_mark: That of the labels, in case they are scores.
        layout: As in `Table`.
    """

    name: str
    pairs: Sequence[Example]
    columns: Columns = dataclasses.field(default_factory=Columns)
    left_out: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)
    form: str = "pair"
    other_columns: Sequence[str] = ()
    marks: Mapping[str, int] = dataclasses.field(default_factory=dict)
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    id_column: str = ""
    decimal_mark: str = "."
    layout: str = ""


def read_example_files(
    paths: Mapping[str, Sequence[Path]],
    finder: ColumnFinder,
    part: Part | None = None,
    unlabelled: Iterable[str] = TaskSettings.unlabelled,
) -> dict[str, ExampleFile]:
    """Reads each split's files. A lone file may give the splits itself, in a `split` column."""
    files: dict[str, ExampleFile] = {}
    for split, shards in paths.items():
        table = rows_of(part, finder.read(shards), required=not files)
        for name, own in (by_split(table, split) if len(paths) == 1 else {split: table}).items():
            labelled = name != "test" or len(paths) == 1
            files[name] = _read_all_rows(own, finder, labelled=labelled, grouped=name == "train")
            finder = _expecting(finder, files[name])
    labels = {pair.label for file in files.values() for pair in file.pairs}
    marks = unlabelled_keys({label_key(label) for label in labels}, unlabelled)
    missing = {label for label in labels if label_key(label) in marks}
    usable = {split: _usable_rows(file, missing) for split, file in files.items()}
    # A task of a sheet need not occur in every file.
    return {s: file for s, file in usable.items() if not part or file.pairs or file.left_out}


def read_given_tables(tables: Mapping[str, Table], finder: ColumnFinder) -> dict[str, ExampleFile]:
    """Reads rows from memory. None is left out, and no label stands for "no label"."""
    return {
        split: _read_all_rows(table, finder, labelled=True, grouped=False)
        for split, table in tables.items()
    }


def examples_fingerprint(pairs: Sequence[Example]) -> str:
    """Hashes examples and their order, regardless of the file that they came from."""
    examples = [(pair.first, pair.second, label_key(pair.label), *pair.others) for pair in pairs]
    return json_digest(examples)


def fingerprint(files: Mapping[str, ExampleFile]) -> str:
    """Changes when an example does, but not when a file is merely moved or saved another way."""
    digest = hashlib.sha256()
    for split in sorted(files):
        for first, second, label, _, group, others, fields, *_, reason in files[split].pairs:
            more = [group, *others, *fields] if group or others or fields else []
            more += [reason] if reason else []
            digest.update(json.dumps([split, first, second, label, *more]).encode())
    return digest.hexdigest()


def example_keys(pairs: Sequence[Example]) -> list[str]:
    """Hashes each example's texts and label, so that another run's split can be searched for it."""
    keys, seen = [], collections.Counter[str]()
    for pair in pairs:
        content = json.dumps([*pair.texts, label_key(pair.label)])
        seen[content] += 1
        keys.append(hashlib.sha256(f"{content}{seen[content]}".encode()).hexdigest()[:12])
    return keys


def _expecting(finder: ColumnFinder, file: ExampleFile) -> ColumnFinder:
    """A task's later files must have the form of this file, and any 0/1 columns that it has."""
    familiar = finder.familiar
    if "+" in file.columns.label:
        familiar = dataclasses.replace(familiar, label=file.columns.label)
    if file.columns.image:
        familiar = file.columns
    if file.form == "choice":
        familiar = dataclasses.replace(
            familiar, first=file.columns.first, explanation=file.columns.explanation
        )
    return dataclasses.replace(finder, form=finder.form or file.form, familiar=familiar)


def _read_all_rows(
    table: Table, finder: ColumnFinder, *, labelled: bool, grouped: bool
) -> ExampleFile:
    layout = find_layout(table, finder)
    finder = finder.following(layout)
    fields = FieldReader.find(table, finder)
    labels = finder.label_columns(table, [*layout.read, *fields.columns], required=labelled)
    group, ids = finder.group(table, required=grouped), id_columns(table, ())[:1]
    if fields.columns and layout.form == "choice":
        raise UserError(f"{table.path} has alternatives, which cannot have further input columns.")
    blank = " " if table.in_memory else ""  # Its row is kept, and has to remain a pair.
    reason = table.find([REASON])

    def pairs() -> Iterator[Example]:
        for row, weight in table.weighted_rows:
            texts, label = layout.texts(row), _label(table, row, labels)
            if layout.columns.label and len(label) > 1 and label in texts[1:]:
                label = string.ascii_uppercase[texts[1:].index(label)]  # The answer is spelled out.
            yield Example(
                texts[0],
                (texts[1] or blank) if len(texts) > 1 else "",
                sys.intern(label),
                row.number,
                "" if group is None else table.text(row, group),
                texts[2:],
                fields(row),
                "".join(str(one) for at in ids if (one := table.value(row, at)) is not None),
                weight,
                "" if reason is None else table.text(row, reason),
            )

    def names(places: Iterable[int | None]) -> list[str]:
        return [table.columns[at] for at in places if at is not None]

    read, examples = {*layout.read, *labels, *fields.columns, *added_columns(table)}, list(pairs())
    may_have_marks = len(labels) == 1 and not table.in_memory
    if may_have_marks and (marked := marked_positions({one.label for one in examples})):
        examples = [one._replace(label=marked.get(one.label, "")) for one in examples]
    return ExampleFile(
        str(table.path),
        examples,
        dataclasses.replace(
            layout.columns, label="+".join(names(labels)), group="".join(names([group]))
        ),
        form=finder.form or layout.form,
        other_columns=[name for at, name in enumerate(table.columns) if at not in read],
        numeric=names(fields.numeric),
        categorical=names(fields.categorical),
        id_column="".join(names(ids)),
        decimal_mark=decimal_mark(table, labels[0]) if labels else ".",
        layout=table.layout,
    )


def _label(table: Table, row: Row, columns: Sequence[int]) -> str:
    """Returns the label's field. A list, or the names of the ticked columns, become JSON."""
    if len(columns) > 1:
        texts = [table.text(row, at) for at in columns]
        if texts == [table.columns[at] for at in columns]:  # The header again.
            return "+".join(texts)
        labels = [table.columns[at] for at in columns if is_ticked(table, row, at)]
    elif columns and isinstance(listed := table.value(row, columns[0]), list):
        labels = [table.item_text(row, columns[0], item) for item in listed]
    else:
        return table.text(row, columns[0]) if columns else ""
    return json.dumps(labels, ensure_ascii=False)


def _usable_rows(file: ExampleFile, unlabelled: set[str]) -> ExampleFile:
    header = (file.columns.first or file.columns.text, file.columns.second, file.columns.label)
    pairs = []
    left_out: dict[str, list[int]] = {}
    for pair in file.pairs:
        if pair.label in unlabelled:
            left_out.setdefault("no label", []).append(pair.row)
        elif not pair.first or not (pair.second or file.form == "single") or "" in pair.others:
            left_out.setdefault("an empty text", []).append(pair.row)
        elif pair[:3] == header:
            left_out.setdefault("the header again", []).append(pair.row)
        else:
            pairs.append(pair)
    marks = collections.Counter(p.label for p in file.pairs if p.label and p.label in unlabelled)
    return dataclasses.replace(file, pairs=pairs, left_out=left_out, marks=marks)
