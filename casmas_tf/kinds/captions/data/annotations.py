"""Caption files as they are published."""

import collections
import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from casmas_tf.data.columns import CLIP_COLUMNS, USUAL_LABELS
from casmas_tf.data.split_files import split_of_row
from casmas_tf.data.tables import Row, Table, column_key, read_table
from casmas_tf.data.tables.nested_fields import unpacked
from casmas_tf.data.tables.table import MAX_FIELD
from casmas_tf.data.text_files import decode, is_binary, read_bytes
from casmas_tf.errors import UserError, suggestion
from casmas_tf.kinds.captions.data.moments import Moment, agreed_moment

_PHOTO_COLUMNS = ("image", "image_name", "image_path", "image_file", "photo", "picture", "img")
_ID_COLUMNS = ("id", "name", "key")
USUAL_CLIPS = (*CLIP_COLUMNS, "file", "file_name", "path", *_PHOTO_COLUMNS, *_ID_COLUMNS)
USUAL_CAPTIONS = (
    *("caption", "sentence", "description", "text", "reference", "prediction"),
    *("enCap", "golden_caption"),  # As in VATEX and in Youku-mPLUG.
)
_FLICKR_LINE = re.compile(r'"?([^\t"]+?\.\w+)#\d+"?(?:[\s,;](.*))?$')
_MSVD_COLUMNS = ("VideoID", "Start", "End", "Language", "Description")


class MissingColumn(UserError):
    """The table has no column of clips, or none of captions."""


class Caption(NamedTuple):
    """One row of a caption file.

    Attributes:
        video: The name that the clip's features or video file go by.
        split: The one that the file gives the clip, if it does.
        moment: The part of the video that is described, unless it is the whole.
    """

    video: str
    text: str
    split: str = ""
    moment: Moment | None = None

    @property
    def clip(self) -> str:
        return f"{self.video}@{self.moment}" if self.moment else self.video


@dataclasses.dataclass(frozen=True)
class CaptionFile:
    """The captions in one file. A clip without a caption gets one caption with an empty text.

    Attributes:
        aliases: Other names of videos, such as the file names that COCO gives its ids.
        passed_over: How many rows were not read, under each reason.
        has_labels: Whether a table also has a column of labels, as a task of texts would.
    """

    path: Path
    layout: str
    captions: Sequence[Caption]
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    passed_over: Mapping[str, int] = dataclasses.field(default_factory=dict)
    has_labels: bool = False


def read_captions(
    path: Path, told: Mapping[str, str] = MappingProxyType({}), encoding: str = ""
) -> CaptionFile:
    """Reads a caption file, and detects its layout.

    Args:
        told: The contents of `task.toml`, which may name the columns of a plain table.
    """
    clip_column, caption_column = (told.get(f"{role}_column", "") for role in ("clip", "caption"))
    content = read_bytes(path)
    text = "" if is_binary(content) else decode(content, path, encoding)
    if isinstance(document := _json_document(text), dict):
        if "sentences" in document and "videos" in document:
            return _msr_vtt(path, document)
        if "annotations" in document:
            return _coco(path, document)
        if "images" in document and "dataset" in document:
            return _karpathy(path, document)
        if not {*map(column_key, USUAL_CLIPS), column_key(clip_column)} & {
            *map(column_key, document)
        }:
            return _by_clip(path, document)
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("#")]
    if lines and _FLICKR_LINE.match(lines[0]):
        return _flickr(path, text)
    if _are_sentences(lines) and not (clip_column or caption_column):
        if len(longest := max(lines, key=len)) > MAX_FIELD:
            raise UserError(
                f"{path}: the caption {longest[:30]!r} has {len(longest):,} characters, and the "
                f"limit is {MAX_FIELD:,}."
            )
        rows = ([*line.split(maxsplit=1), ""] for line in lines)
        return CaptionFile(path, "MSVD sentences", [Caption(r[0], r[1].strip()) for r in rows])
    numbered = [f"{name}{end}" for name in USUAL_CAPTIONS for end in ("", "s", "1")]
    expected = [*USUAL_CLIPS, *numbered, *_MSVD_COLUMNS, clip_column, caption_column]
    table = read_table(path, [name for name in expected if name], encoding)
    if all(table.all_named(name) for name in _MSVD_COLUMNS):
        return _msvd_corpus(table)
    if all(table.all_named(name) for name in ("video", "description", "times")):
        return _didemo(table)
    if all(map(table.all_named, ("image_name", "comment_number"))):  # Flickr30k's results.csv.
        caption_column = caption_column or "comment"
    return _plain(table, clip_column, caption_column)


def _json_document(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None  # JSON Lines, or a mistake that the table reader will name.


def _are_sentences(lines: Sequence[str]) -> bool:
    """Whether there is no header, and each line is an id with a digit in it and then a caption."""
    usual = {column_key(name) for name in USUAL_CLIPS}
    if not lines or usual & {column_key(name) for name in re.split(r"[\t,;|]", lines[0])}:
        return False
    return all(re.match(r'[^\s,;|{\["]*\d[^\s,;|]*(\s[^\t]*\s*)?$', line) for line in lines)


def _flickr(path: Path, text: str) -> CaptionFile:
    captions = []
    for number, line in enumerate(text.split("\n"), start=1):
        if found := _FLICKR_LINE.match(line.strip()):
            captions.append(Caption(found[1], (found[2] or "").strip()))
        elif line.strip():
            raise UserError(
                f"{path}, line {number}: expected a photo, a number and a caption, as in "
                f"'dog.jpg#0 A dog runs', but found {line[:60]!r}."
            )
    return CaptionFile(path, "Flickr", captions)


def _records(path: Path, document: Mapping[str, Any], key: str) -> Table:
    records = document.get(key) or []
    if not isinstance(records, list) or not all(isinstance(one, dict) for one in records):
        raise UserError(f'{path}: "{key}" must be a list of objects.')
    columns = list(dict.fromkeys(name for record in records for name in record))
    rows = [Row(n, [one.get(name) for name in columns]) for n, one in enumerate(records, start=1)]
    return Table(path, columns, rows, f'"{key}" item')


def _msr_vtt(path: Path, document: Mapping[str, Any]) -> CaptionFile:
    listed = list(_listed(_records(path, document, "videos")))
    splits = {caption.video: caption.split for caption in listed}
    sentences = _records(path, document, "sentences")
    captions = _plain(sentences).captions if sentences.rows else []
    captions = [caption._replace(split=splits.get(caption.video, "")) for caption in captions]
    return CaptionFile(path, "MSR-VTT", [*listed, *captions])


def _coco(path: Path, document: Mapping[str, Any]) -> CaptionFile:
    table = _records(path, document, "images" if "images" in document else "videos")
    listed, names = list(_listed(table, "id")), table.all_named("file_name")
    aliases = {
        caption.video: table.text(row, name)
        for caption, row in zip(listed, table.rows, strict=True)
        for name in names
    }
    annotations = _records(path, document, "annotations")
    captions = _plain(annotations).captions if annotations.rows else []
    return CaptionFile(path, "COCO", [*listed, *captions], aliases)


def _karpathy(path: Path, document: Mapping[str, Any]) -> CaptionFile:
    """Reads the files known as the Karpathy splits, whose "restval" photos are for training."""

    def fields(image: Mapping[str, Any]) -> list[Any]:
        captions = [sentence["raw"] for sentence in image["sentences"]]
        return [image["filename"], captions, image["split"].replace("restval", "train")]

    table = _records(path, document, "images")
    try:
        rows = [Row(*row) for row in enumerate(map(fields, document["images"]), start=1)]
    except (AttributeError, KeyError, TypeError):
        raise UserError(
            f'{path}: each of "images" needs a "filename", a "split", and "sentences" with '
            'a "raw" text.'
        ) from None
    read = _plain(dataclasses.replace(table, columns=["image", "caption", "split"], rows=rows))
    return dataclasses.replace(read, layout="Karpathy")


def _listed(table: Table, preferred: str = "") -> Iterator[Caption]:
    if table.rows:
        clip = _clip_column(table, preferred if table.all_named(preferred) else "")
        split = table.find(["split"])
        for row in table.rows:
            yield Caption(_clip(table, row, clip), "", split_of_row(table, row, split))


def _by_clip(path: Path, document: Mapping[str, Any]) -> CaptionFile:
    """Reads an object with a key for each clip. ActivityNet has its captions under "sentences"."""
    rows = [
        Row(number, [clip, value.get("sentences", value) if isinstance(value, dict) else value])
        for number, (clip, value) in enumerate(document.items(), start=1)
    ]
    return _plain(Table(path, ["clip", "caption"], rows, "key"))


def _msvd_corpus(table: Table) -> CaptionFile:
    """Clips are called VIDEOID_START_END, as their files are. Only English is read."""
    columns = [table.all_named(name)[0] for name in _MSVD_COLUMNS]
    captions, passed_over = [], collections.Counter[str]()
    for row in table.rows:
        *parts, language, text = (table.text(row, column) for column in columns)
        if language.casefold() != "english":
            passed_over["not in English"] += 1
        elif not all(parts) or parts[0] == "#NAME?":  # A spreadsheet took the id for a formula.
            passed_over["without a whole id"] += 1
        else:
            video, *seconds = parts
            captions.append(
                Caption("_".join([video, *(s.removesuffix(".0") for s in seconds)]), text)
            )
    return CaptionFile(table.path, "MSVD corpus", captions, passed_over=passed_over)


def _didemo(table: Table) -> CaptionFile:
    video, text, times = (table.all_named(name)[0] for name in ("video", "description", "times"))
    captions = []
    for row in table.rows:
        counts = [row.values[column] for column in table.all_named("num_segments")]
        try:
            moment = agreed_moment(row.values[times], *filter(None, counts))
        except (IndexError, TypeError, ValueError):
            raise UserError(
                f'{table.place(row)}: "times" must list first and last segments, as in '
                '[[0, 1], [1, 1]], and "num_segments" must be a whole number.'
            ) from None
        captions.append(Caption(_clip(table, row, video), table.text(row, text), moment=moment))
    return CaptionFile(table.path, "DiDeMo", captions)


def _plain(table: Table, clip_column: str = "", caption_column: str = "") -> CaptionFile:
    clip, texts = _clip_column(table, clip_column), _caption_columns(table, caption_column)
    captions, splits = [], table.find(["split"])
    for row in table.rows:
        if list(row.values[: len(table.columns)]) == table.columns:  # Files that were joined.
            continue
        video, split = _clip(table, row, clip), split_of_row(table, row, splits)
        captions += [Caption(video, text, split) for text in _texts(table, row, texts) or [""]]
    has_labels = any(map(table.all_named, USUAL_LABELS))
    aliases = {} if clip_column else _ids_of_photos(table, clip)
    return CaptionFile(table.path, "table", captions, aliases, has_labels=has_labels)


def _ids_of_photos(table: Table, clip: int) -> dict[str, str]:
    """If a sheet gives each photo an id as well, stored features may be named by that id."""
    ids = [at for name in _ID_COLUMNS for at in table.all_named(name)]
    if not ids or column_key(table.columns[clip]) not in map(column_key, _PHOTO_COLUMNS):
        return {}
    return {_clip(table, row, clip): table.text(row, ids[0]) for row in table.rows}


def _texts(table: Table, row: Row, columns: Sequence[int]) -> list[str]:
    """Returns a row's captions. A field may hold a list of them."""
    texts = []
    for column in columns:
        value = _unpacked(table, row, column)
        for one in value if isinstance(value, list) else [value]:
            one = one.get("caption", one) if isinstance(one, dict) else one
            texts.append(table.item_text(row, column, one))
    return [text for text in texts if text]


def _unpacked(table: Table, row: Row, column: int) -> Any:
    """Reads a list that Python, NumPy or JSON wrote into a cell, such as ['a dog', 'a cat']."""
    value = table.value(row, column)
    if not isinstance(value, str) or not re.fullmatch(r"""\s*\[\s*(['"].*)?\]\s*""", value, re.S):
        return value
    if isinstance(captions := unpacked(text := table.text(row, column)), list):
        return captions
    raise UserError(
        f"{table.place(row)}: {text[:40]!r} looks like a list of captions, but cannot be read as "
        "one. Write it as a JSON list, or give each caption its own row."
    )


def _clip_column(table: Table, given: str) -> int:
    for name in [given] if given else USUAL_CLIPS:
        if found := table.all_named(name):
            return found[0]
    raise _no_column(table, "clip", given)


def _caption_columns(table: Table, given: str) -> list[int]:
    """`caption`, or `caption1`, `caption2` and so on."""
    for name in [given] if given else USUAL_CAPTIONS:
        pattern = re.compile(rf"{re.escape(column_key(name))}(s|\d*)")
        found = [at for at, has in enumerate(table.columns) if pattern.fullmatch(column_key(has))]
        if found:
            return found
    raise _no_column(table, "caption", given)


def _no_column(table: Table, role: str, given: str) -> UserError:
    if given:
        problem = f"{table.path} has no column {given!r}.{suggestion(given, table.columns)}"
    else:
        problem = f"{table.path}: cannot tell which column holds the {role}."
    return MissingColumn(
        f'{problem} {table.listing} Call it "{role}", or write {role}_column = "NAME" in a '
        "task.toml beside the file. If the task is about texts, give --kind=text."
    )


def _clip(table: Table, row: Row, column: int) -> str:
    if not (name := table.text(row, column)):
        raise UserError(
            f"{table.place(row)} names no clip: its {table.columns[column]!r} is empty. Fill it "
            "in, or remove the row."
        )
    return name
