"""Writes a sheet as CSV, xlsx, JSON Lines or JSON, row by row."""

import csv
import datetime
import itertools
import json
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.bars import Bar
from casmas_tf.errors import UserError
from casmas_tf.files import absolute, cannot_write, replacing

Rows = Iterable[Sequence[Any]]

_MOST_ROWS, _LONGEST_CELL, _LARGEST_EXACT = 1_048_575, 32_767, 10**15  # Excel's limits.
_FIRST_DAY = datetime.date(1900, 3, 1).toordinal()  # Programs count earlier days differently.
_FORMULA = re.compile(r"(?![-+][0-9]*[.,]?[0-9]*\Z)\s*[-=+@]")


class Sheet(NamedTuple):
    """What to write.

    Attributes:
        rows: Each has a value for each column. They are iterated once.
        size: The number of rows.
        sources: The files that the sheet is made from, which must not be overwritten.
    """

    columns: Sequence[str]
    rows: Rows
    size: int
    sources: Sequence[Path]


def write_sheet(output: str, sheet: Sheet) -> Path:
    """Writes the file in the format of its suffix. If anything fails, the file stays as it was."""
    path = check_output(output, sheet.sources)
    write = _WRITERS[path.suffix.lower()]
    if write is _write_workbook and sheet.size > _MOST_ROWS:
        raise UserError(
            f"--output: an xlsx sheet holds {_MOST_ROWS:,} rows, and there are {sheet.size:,}. "
            "Write a .csv file instead."
        )
    with replacing(path) as scratch:
        # The first row may wait for a model to load, which would spoil the bar's estimate.
        rows = itertools.chain(list(itertools.islice(rest := iter(sheet.rows), 1)), rest)
        with Bar(rows, path.name, sheet.size, unit=" rows", delay=2, mininterval=1) as bar:
            write(scratch, sheet.columns, bar)
    return path


def check_output(output: str, sources: Iterable[Path]) -> Path:
    """Returns the path that `--output` names, unless it is a folder or one of the `sources`."""
    path = absolute(output)
    if path.is_dir():
        raise UserError(f"--output: {path} is a folder. Name a file.")
    if path.exists() and any(map(path.samefile, sources)):
        raise UserError(f"--output: {path} would overwrite the input. Name another file.")
    return path


def beside(own: Sequence[str], added: Sequence[str]) -> list[str]:
    """Returns the input's `own` column names, and then the `added` ones, which keep their names.

    >>> beside(["text", "label"], ["label", "confidence"])
    ['text', 'input_label', 'label', 'confidence']
    """
    names = list[str]()
    for name in own:
        renamed = name
        while renamed in added or (renamed != name and renamed in own):
            renamed = f"input_{renamed}"
        names.append(renamed)
    return [*names, *added]


def as_text(field: str) -> str:
    """Puts an apostrophe before a CSV field that a spreadsheet would run as a formula.

    >>> as_text("=1+1"), as_text("-5"), as_text("fine")
    ("'=1+1", '-5', 'fine')
    """
    return f"'{field}" if _FORMULA.match(field) else field


def _plain(value: Any) -> Any:
    """Turns a value that a cell cannot hold, such as a list, into text."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | datetime.date | None) else str(value)


def _write_csv(path: Path, columns: Sequence[str], rows: Rows) -> None:
    # Excel needs the byte order mark to read UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, columns))
        writer.writerows(
            [as_text(one) if isinstance(one, str) else _plain(one) for one in row] for row in rows
        )


def _json_objects(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    keys = [f"{n}_{at + 1}" if n in columns[:at] else n for at, n in enumerate(columns)]
    for row in rows:
        values = (_plain(one) if isinstance(one, float) else one for one in row)
        yield json.dumps(dict(zip(keys, values, strict=True)), ensure_ascii=False, default=str)


def _write_json_lines(path: Path, columns: Sequence[str], rows: Rows) -> None:
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(f"{line}\n" for line in _json_objects(columns, rows))


def _write_json(path: Path, columns: Sequence[str], rows: Rows) -> None:
    objects = ",\n".join(_json_objects(columns, rows))
    path.write_text(f"[\n{objects}\n]\n", encoding="utf-8", errors="replace")


def _write_workbook(path: Path, columns: Sequence[str], rows: Rows) -> None:
    import xlsxwriter

    with tempfile.TemporaryDirectory() as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        book = xlsxwriter.Workbook(path, {**options, "remove_timezone": True})
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        forms = {datetime.date: "yyyy-mm-dd", datetime.datetime: "yyyy-mm-dd hh:mm:ss"}
        dates = {kind: book.add_format({"num_format": form}) for kind, form in forms.items()}
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(columns) - 1, 20)
        for column, name in enumerate(columns):
            sheet.write_string(0, column, name, bold)
        for number, row in enumerate(rows, start=1):
            for column, value in enumerate(map(_plain, row)):
                is_too_early = isinstance(value, datetime.date) and value.toordinal() < _FIRST_DAY
                if is_too_early or (isinstance(value, int) and abs(value) >= _LARGEST_EXACT):
                    value = str(value)
                if not isinstance(value, str):
                    kinds = (
                        form for kind, form in reversed(dates.items()) if isinstance(value, kind)
                    )
                    sheet.write(number, column, value, next(kinds, None))
                elif (size := len(value.encode("utf-16-le", "replace")) // 2) > _LONGEST_CELL:
                    raise UserError(
                        f"--output: in row {number}, {columns[column]!r} has {size:,} characters, "
                        f"and an xlsx cell holds {_LONGEST_CELL:,}, with an emoji as two. Write a "
                        ".csv file."
                    )
                elif value:  # `write` would turn some texts into formulas and links.
                    sheet.write_string(number, column, value.encode(errors="replace").decode())
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise cannot_write(path, str(error)) from None


_WRITERS: dict[str, Callable[[Path, Sequence[str], Rows], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_workbook,
    ".jsonl": _write_json_lines,
    ".json": _write_json,
}
