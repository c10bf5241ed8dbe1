"""Spreadsheets: xlsx, xls and ods."""

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import python_calamine

from casmas_tf.data.tables.headers import columns_without_header, find_header, known_names
from casmas_tf.data.tables.table import HEADER_WITHIN, Formula, Row, Table, header_names
from casmas_tf.data.text_files import MAX_UNPACKED
from casmas_tf.errors import UserError

# A formula that no result follows. A result that is an empty text has the type "str".
_LACKS_RESULT = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[ >][^<]*</f>(?:<v ?/>|<v></v>)?</c>')

Cells = list[list[Any]]


class _Sheet(NamedTuple):
    name: str
    known_names: int
    table: Table


def read_workbook(path: Path, content: bytes, expected: Collection[str]) -> Table:
    """Reads the visible sheet whose header has the most `expected` names."""
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sparse, has_formulas = _is_sparse(content), _lacks_results(content)

        def read(name: str) -> list[Row]:
            cells = _sparse_cells(content, name) if sparse else _cells(book.get_sheet_by_name(name))
            if has_formulas:
                _add_formulas(cells, _sparse_cells(content, name, results=False))
            rows = (Row(n, list(map(_plain, row))) for n, row in enumerate(cells, start=1) if row)
            return [row for row in rows if any(str(value).strip() for value in row.values)]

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


def _cells(sheet: python_calamine.CalamineSheet) -> Cells:
    cells = sheet.to_python(skip_empty_area=False)
    # Cells that are merged downwards, as one premise beside several hypotheses, are stored once.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for below in cells[top + 1 : bottom + 1]:
            if left < len(below) and any(cell != "" for cell in below):
                below[left] = cells[top][left]
    return cells


def _is_sparse(content: bytes) -> bool:
    """Returns whether an xlsx file has a stray cell far from its data.

    calamine would allocate every cell up to that one.
    """
    for file, size in _sheet_files(content):
        corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', file.read(4096))
        if corner and 26 ** len(corner[1]) * int(corner[2]) > 10**6 + 10 * size:
            return True
    return False


def _lacks_results(content: bytes) -> bool:
    """Libraries such as pandas save any text that begins with = as a formula, without a result."""
    sheets = (file.read(MAX_UNPACKED) for file, _ in _sheet_files(content))
    return any(b"</f>" in xml and _LACKS_RESULT.search(xml) for xml in sheets)


def _sheet_files(content: bytes) -> Iterator[tuple[Any, int]]:
    """Yields the open XML file of each sheet of an xlsx file, with its size."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for sheet in archive.infolist():
                if sheet.filename.startswith("xl/worksheets/"):
                    with archive.open(sheet) as file:
                        yield file, sheet.file_size


def _sparse_cells(content: bytes, name: str, *, results: bool = True) -> Cells:
    """openpyxl leaves escapes in the text, such as `_x000D_` for a carriage return."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=results)[name]
    sheet.reset_dimensions()
    return [
        [unescape(one) if isinstance(one, str) else "" if one is None else one for one in row]
        for row in sheet.iter_rows(values_only=True)
    ]


def _add_formulas(cells: Cells, written: Cells) -> None:
    """Fills each cell that is empty in `cells` and has a formula in `written`."""
    cells += [[] for _ in written[len(cells) :]]
    for row, written_row in zip(cells, written, strict=False):
        row += [""] * (len(written_row) - len(row))
        for at, value in enumerate(written_row):
            if row[at] == "" and isinstance(value, str) and value.startswith("="):
                row[at] = Formula(value)


def _plain(cell: Any) -> Any:
    """A spreadsheet stores 1 as 1.0."""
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
    return _Sheet(name, known, Table(path, columns, body, "row", empty, is_sheet=True))
