"""Spreadsheets: xlsx, xls and ods."""

import io
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import python_calamine

from casmas_tf.data.tables.headers import columns_without_header, find_header, known_names
from casmas_tf.data.tables.table import HEADER_WITHIN, Row, Table, header_names
from casmas_tf.errors import UserError


class _Sheet(NamedTuple):
    name: str
    known_names: int
    table: Table


def read_workbook(path: Path, content: bytes, expected: Collection[str]) -> Table:
    """Reads the visible sheet whose header has the most `expected` names."""
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sparse = _is_sparse(content)

        def read(name: str) -> list[Row]:
            return _sparse_rows(content, name) if sparse else _rows(book.get_sheet_by_name(name))

        sheets = [
            _sheet(path, one.name, rows, expected)
            for one in book.sheets_metadata
            if one.visible == python_calamine.SheetVisibleEnum.Visible
            and one.typ == python_calamine.SheetTypeEnum.WorkSheet
            and (rows := read(one.name))
        ]
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{path} cannot be read as a spreadsheet ({error}). Unpack it if it is an archive, or "
            "save it again without a password."
        ) from None
    if not sheets:
        raise UserError(f"{path} is empty.")
    most = max(sheet.known_names for sheet in sheets)
    best = [sheet for sheet in sheets if sheet.known_names == most]
    best = [sheet for sheet in best if sheet.table.rows] or best[:1]
    if len(best) > 1 and most:
        raise UserError(
            f"{path} has several sheets that could hold the examples: "
            f"{', '.join(repr(sheet.name) for sheet in best)}. Hide all but one, or save each as "
            "a file of its own, such as train.xlsx and test.xlsx."
        )
    return max(best, key=lambda sheet: len(sheet.table.rows)).table


def _rows(sheet: python_calamine.CalamineSheet) -> list[Row]:
    cells = sheet.to_python(skip_empty_area=False)
    # Cells that are merged downwards, as one premise beside several hypotheses, are stored once.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for below in cells[top + 1 : bottom + 1]:
            if left < len(below) and any(cell != "" for cell in below):
                below[left] = cells[top][left]
    rows = (Row(number, list(map(_plain, row))) for number, row in enumerate(cells, start=1))
    return [row for row in rows if any(str(value).strip() for value in row.values)]


def _is_sparse(content: bytes) -> bool:
    """Returns whether an xlsx file has a stray cell far from its data.

    calamine would allocate every cell up to that one.
    """
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for sheet in archive.infolist():
            if sheet.filename.startswith("xl/worksheets/"):
                with archive.open(sheet) as file:
                    corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', file.read(4096))
                if corner and 26 ** len(corner[1]) * int(corner[2]) > 10**6 + 10 * sheet.file_size:
                    return True
    return False


def _sparse_rows(content: bytes, name: str) -> list[Row]:
    import openpyxl

    sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)[name]
    sheet.reset_dimensions()
    cells = enumerate(sheet.iter_rows(values_only=True), start=1)
    rows = (Row(n, ["" if one is None else _plain(one) for one in row]) for n, row in cells if row)
    return [row for row in rows if any(str(value).strip() for value in row.values)]


def _plain(cell: Any) -> Any:
    """A spreadsheet stores 1 as 1.0."""
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n")
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _sheet(path: Path, name: str, rows: list[Row], expected: Collection[str]) -> _Sheet:
    first = [list(map(str, row.values)) for row in rows[:HEADER_WITHIN]]
    start = find_header(first, expected)
    if start is None:
        columns, body = columns_without_header(first), rows
    else:
        columns, body = header_names(first[start]), rows[start + 1 :]
    filled = {row.number for row in rows}
    empty = [n for n in range(rows[start or 0].number, rows[-1].number) if n not in filled]
    known = 0 if start is None else known_names(first[start], expected)
    return _Sheet(name, known, Table(path, columns, body, "row", empty))
