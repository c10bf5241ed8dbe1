"""Which columns hold the texts, the label and the ids."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.data.labels import label_key
from casmas_tf.data.suggestions import REASON, with_original_texts
from casmas_tf.data.tables import Row, Table, read_shards
from casmas_tf.data.tables.headers import is_column_number
from casmas_tf.data.tables.passages import unnested
from casmas_tf.data.tables.streams import Stream, stream_table
from casmas_tf.errors import UserError, suggestion

USUAL_PAIRS = (
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("first", "second"),
    ("#1 string", "#2 string"),
    ("question", "passage"),
    ("question", "answer"),
    ("qtext", "atext"),
)
USUAL_TEXTS = (
    *("sentence", "text", "review", "tweet", "comment", "content", "document", "message"),
    *("text_a", "utterance"),
)
CLIP_COLUMNS = ("clip", "clip_id", "video_id", "image_id", "video", "video_name", "video_path")
"""The names of a column that refers to a video or a picture."""
USUAL_LABELS = (
    *("gold_label", "label", "labels", "entailment_judgment", "is_duplicate", "quality", "class"),
    *("target", "sentiment", "score", "similarity", "relatedness_score", "category", "intent"),
)
_IMAGES = ("image", "image_path", "image_file", "image_id", "picture", "photo")
_HEADINGS, _BODIES = ("subject", "title"), ("body", "description")
_ID = re.compile(
    r"(?i:.*[\W_])?(?i:id|idx|index|uid|guid|uuid)|.*[a-z](ID|Id)|(?i:pairid|qid)"
    r"|(?i:.+[\W_](no\.?|nr\.?|number|#))"
)
_TICKS = {
    **dict.fromkeys(("1", "true", "yes", "x"), True),
    **dict.fromkeys(("0", "false", "no", ""), False),
}


@dataclasses.dataclass(frozen=True)
class Columns:
    """Column names by role. An empty name is unknown or absent. `text` is for single texts."""

    first: str = ""
    second: str = ""
    label: str = ""
    text: str = ""
    group: str = ""
    explanation: str = ""
    image: str = ""

    @classmethod
    def of(cls, description: Mapping[str, Any] | None) -> "Columns":
        return cls(**(description or {}).get("columns", {}))

    def otherwise(self, other: "Columns") -> "Columns":
        """Fills in unknown names from `other`, without mixing a pair's columns with `text`."""
        is_pair = self.first or self.second
        ruled_out = ("first", "second") if self.text else ("text",) if is_pair else ()
        theirs = {role: name for role, name in vars(other).items() if role not in ruled_out}
        return Columns(**{role: name or theirs.get(role, "") for role, name in vars(self).items()})


class Layout(NamedTuple):
    """How a table's rows become texts.

    Attributes:
        read: The columns that the texts are made of.
    """

    form: str
    columns: Columns
    read: Sequence[int]
    texts: Callable[[Row], tuple[str, ...]]


@dataclasses.dataclass(frozen=True)
class ColumnFinder:
    """Finds columns by the names that the user has `given`, or else by their usual names.

    Attributes:
        familiar: The columns that a model was trained on, which are tried before the usual ones.
        form: The form of the examples, if a model has settled it.
        encoding: As in `text_files.decode`.
        numeric, categorical: The columns that a model reads beside the texts.
        book: The value of `--book`.
        in_folder: Whether the user named a folder, so that files beside the table may be read.
        data_version: The value of `--data_version`.
    """

    given: Columns = Columns()
    familiar: Columns = Columns()
    form: str = ""
    encoding: str = ""
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    book: str = ""
    in_folder: bool = False
    data_version: int = 2

    def read(self, paths: Sequence[Path], *more_names: str) -> Table:
        names = [*self._expected, *filter(None, more_names)]
        return with_original_texts(unnested(read_shards(paths, names, self.encoding)))

    def stream(self, paths: Sequence[Path]) -> Stream:
        stream = stream_table(paths, self._expected, self.encoding)
        if not stream.head.all_named(REASON):
            return stream
        rows = (table := self.read(paths)).every_row
        return Stream(table, len(rows), lambda: iter(rows))

    @property
    def _expected(self) -> list[str]:
        """The names by which to recognise a header."""
        names = [*vars(self.given).values(), *vars(self.familiar).values()]
        names += [part for name in names for part in re.split("[+,]", name)]
        names += [*USUAL_LABELS, *USUAL_TEXTS, *(name for pair in USUAL_PAIRS for name in pair)]
        return [name for name in (*names, *self.numeric, *self.categorical) if name]

    def following(self, layout: Layout) -> "ColumnFinder":
        """A published layout, such as RACE's, knows the columns of its label and its group."""
        is_known = layout.columns.label or layout.columns.group
        return dataclasses.replace(self, familiar=layout.columns) if is_known else self

    def further_inputs(self, table: Table) -> tuple[list[int], list[int]]:
        """Finds the numeric columns and the categorical ones."""
        numeric, categorical = (
            [required_column(table, name, role, f"the model's --{role}_columns") for name in names]
            for role, names in (("numeric", self.numeric), ("categorical", self.categorical))
        )
        return numeric, categorical

    def pair(self, table: Table) -> tuple[int, int] | None:
        given = [
            required_column(table, name, role) if name else None
            for name, role in ((self.given.first, "first"), (self.given.second, "second"))
        ]
        if given[0] is not None and given[0] == given[1]:
            raise UserError(f"--first_column and --second_column both name {self.given.first!r}.")
        for names in ((self.familiar.first, self.familiar.second), *USUAL_PAIRS):
            first, second = (
                table.find([name]) if index is None else index
                for name, index in zip(names, given, strict=True)
            )
            if first is not None and second is not None and first != second:
                return first, second
        return None

    def text(self, table: Table) -> list[int]:
        """Finds the column of a single text, or the columns to join, as in `title+body`."""
        if self.given.text:
            return joined_columns(table, self.given.text, "text")
        found = [table.find([name]) for name in _names(table, self.familiar.text)]
        if None not in found:
            return [at for at in found if at is not None]
        if self.form and any(at is not None for at in found):
            missing = _names(table, self.familiar.text)[found.index(None)]
            raise UserError(
                f"{table.path} has no column {missing!r}, and the model reads "
                f"{self.familiar.text}. {table.listing} Name other columns as --text_column."
            )
        if self.form == "single" and table.columns == ["1"]:
            return [0]
        if (usual := table.find(USUAL_TEXTS)) is not None:
            return [usual]
        heading, body = table.find(_HEADINGS), table.find(_BODIES)
        return [] if heading is None or body is None else [heading, body]

    def image(self, table: Table) -> int | None:
        """Finds the column that names each row's picture, if the task has pictures."""
        if name := self.given.image or (self.form and self.familiar.image):
            return required_column(table, name, "image")
        is_asked = not self.form and None not in (table.find(["question"]), table.find(["answer"]))
        # With a label beside them, a question and an answer are a pair of texts.
        return (
            table.find(_IMAGES)
            if is_asked and table.find(USUAL_LABELS) is None and not self.given.label
            else None
        )

    def group(self, table: Table, *, required: bool) -> int | None:
        if self.given.group and required:
            return required_column(table, self.given.group, "group")
        return table.find([self.given.group or self.familiar.group])

    def label(self, table: Table, texts: Collection[int], *, required: bool) -> int | None:
        """Finds the label's column, which is never one of the columns in `texts`."""
        if self.given.label:
            name = self.given.label
            found = required_column(table, name, "label") if required else _column(table, name)
            if found is not None and found in texts:
                raise UserError(f"{table.path}: the label and a text cannot both be {name!r}.")
            return found
        usual = (table.find([name]) for name in (self.familiar.label, *USUAL_LABELS))
        found = next((index for index in usual if index is not None and index not in texts), None)
        if found is None and required:
            raise UserError(
                f"{table.path}: cannot tell which column holds the label. {table.listing} "
                "Give its name or number as --label_column."
            )
        return found

    def label_columns(self, table: Table, texts: Collection[int], *, required: bool) -> list[int]:
        """Finds the label's column, or several columns of 0 and 1 that each stand for a label."""
        names = _names(table, self.given.label or self.familiar.label)
        found = [at for name in names if (at := _column(table, name)) is not None]
        if len(names) > 1 and (len(found) == len(names) or (found and required)):
            return [required_column(table, name, "label") for name in names]
        usual = self.label(table, texts, required=required and bool(self.given.label))
        if usual is None and required:
            others = sorted(set(range(len(table.columns))) - set(texts))
            if len(ticked := [at for at in others if _has_ticks(table, at)]) > 1:
                return ticked
            self.label(table, texts, required=True)  # Raises the error for a missing label column.
        return [] if usual is None else [usual]


def is_ticked(table: Table, row: Row, column: int) -> bool:
    """Reads a field of a label's own column."""
    if (key := label_key(text := table.text(row, column))) not in _TICKS:
        raise UserError(
            f"{table.place(row)}: {table.columns[column]!r} is a label's column, so it must hold 0 "
            f"or 1, but holds {text[:40]!r}."
        )
    return _TICKS[key]


def _has_ticks(table: Table, column: int) -> bool:
    values = {str(table.value(row, column) or "").strip() for row in table.rows}
    keys = set(map(label_key, values))
    return keys <= _TICKS.keys() and any(_TICKS[key] for key in keys)


def _names(table: Table, joined: str) -> list[str]:
    """Splits "a+b" or "a,b" into the names of columns, unless a column has that very name."""
    return (
        [joined]
        if table.all_named(joined)
        else re.split(r"\+(?!\+|$)" if "+" in joined else ",", joined)
    )


def joined_columns(table: Table, joined: str, role: str) -> list[int]:
    """Finds the columns of a flag's value such as `title+body`."""
    return [required_column(table, name, role) for name in _names(table, joined)]


def id_columns(table: Table, given: Sequence[str]) -> list[int]:
    if given:
        return [required_column(table, name, "id", "--id_columns") for name in given]
    return [index for index, name in enumerate(table.columns) if is_id_column(name)]


def is_id_column(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def required_column(table: Table, name: str, role: str, named_by: str = "") -> int:
    found = _column(table, name)
    if found is None:
        named_by = named_by or f"--{role}_column or task.toml"
        raise UserError(
            f"{table.path} has no column {name!r} (named by {named_by}). "
            f"{table.listing}{suggestion(name, table.columns)}"
        )
    return found


def _column(table: Table, name: str) -> int | None:
    """Finds a column by its name, or else by its number, counted from 1."""
    found = table.find([name])
    if found is None and is_column_number(name) and name.isdigit():
        return int(name) - 1 if int(name) <= len(table.columns) else None
    return found
