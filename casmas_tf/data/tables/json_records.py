"""JSON and JSON Lines, in the shapes that pandas and Hugging Face's datasets write."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from casmas_tf.data.tables.table import Row, Table, require_few_columns
from casmas_tf.data.text_files import plain_name, with_plain_breaks
from casmas_tf.errors import UserError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_DEPTH = 100
_LINES_AT_ONCE = 1000
_OF_PICTURES = ("question", "answer", "image")


def is_json(path: Path, start: str) -> bool:
    """Decides by the file's name, or else by the `start` of its text."""
    named = plain_name(path).suffix.lower() in JSON_SUFFIXES
    return named or bool(re.match(r'\s*(\[\s*)?\{\s*"', start))


def read_json_table(path: Path, text: str) -> Table:
    values = _values(path, text)
    head = list(islice(values, 2))
    is_by_line = plain_name(path).suffix.lower() in (".jsonl", ".ndjson")
    if len(head) == 1 and (records := _records_within(head[0][1], is_by_line)) is not None:
        if path.name.endswith("questions.json") and _all(list, records):  # As in easy-VQA.
            records = [dict(zip(_OF_PICTURES, row, strict=False)) for row in records]
        return _table(path, enumerate(records, start=1), "item")
    return _table(path, chain(head, values), "line")


def _records_within(document: Any, is_by_line: bool) -> list[Any] | None:
    """Finds the rows inside a single JSON document, unless the document is itself one row."""
    if not isinstance(document, dict) or not document:
        return document if isinstance(document, list) else None
    parts = list(document.values())
    if _all(list, [document.get("columns"), document.get("data")]) and _all(list, document["data"]):
        names = list(map(str, document["columns"]))
        return [dict(zip(names, row, strict=False)) for row in document["data"]]
    for key in ("data", "rows", "records", "examples", "items"):
        if isinstance(document.get(key), list) and _all(dict, document[key]):
            return document[key]
    if _all(list, parts) and len(set(map(len, parts))) == 1:
        if is_by_line or _all(str, document.get("tokens", [None])):  # The lists of one sentence.
            return None
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    if _all(dict, parts) and all(key.isdigit() for key in parts[0]):
        indices = dict.fromkeys(index for column in parts for index in column)
        return [{name: column.get(at) for name, column in document.items()} for at in indices]
    return parts if _all(dict, parts) and all(key.isdigit() for key in document) else None


def _all(kind: type, values: Iterable[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)


def stream_json_lines(path: Path, lines: Iterable[str], names: dict[str, None]) -> Iterator[Row]:
    """Yields a row for each line, and adds each new key to `names`, which gives their order."""
    rest, first = iter(lines), 1
    while part := list(islice(rest, _LINES_AT_ONCE)):
        yield from _rows(
            path, _values(path, with_plain_breaks("".join(part)), first), "line", names
        )
        first += len(part)


def _rows(
    path: Path, records: Iterable[tuple[int, Any]], unit: str, names: dict[str, None]
) -> Iterator[Row]:
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(
                f"{path}, {unit} {number}: expected an object with a key for each column, "
                f"but found {json.dumps(record)[:60]}."
            )
        if not record.keys() <= names.keys():
            names.update(dict.fromkeys(record))
            require_few_columns(path, len(names))
        yield Row(number, list(map(record.get, names)))


def _table(path: Path, records: Iterable[tuple[int, Any]], unit: str) -> Table:
    names: dict[str, None] = {}
    rows = list(_rows(path, records, unit, names))
    if not rows:
        raise UserError(f"{path} is empty.")
    for index, (number, values) in enumerate(rows):
        if missing := len(names) - len(values):
            rows[index] = Row(number, [*values, *[None] * missing])
    return Table(path, list(names), rows, unit)


def _values(path: Path, text: str, first_line: int = 1) -> Iterator[tuple[int, Any]]:
    """Parses consecutive JSON values, each with its line number."""
    decoder, space = json.JSONDecoder(parse_constant=lambda _: None), re.compile(r"\S")
    line, counted, position = first_line, 0, 0
    try:
        while start := space.search(text, position):
            line, counted = line + text.count("\n", counted, start.start()), start.start()
            value, position = decoder.raw_decode(text, counted)
            if position - counted > 2 * MAX_DEPTH and _too_deep(value):
                raise RecursionError
            yield line, value
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(f"{path}, line {line}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise UserError(
            f"{path}, line {line}: its JSON is nested over {MAX_DEPTH} deep, which is the limit."
        ) from None
    except ValueError as error:
        raise UserError(f"{path}, line {line}: its JSON cannot be read ({error}).") from None


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            return False
    return True
