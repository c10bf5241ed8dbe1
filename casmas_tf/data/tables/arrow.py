"""Parquet, and the Arrow files of Hugging Face's `save_to_disk`."""

import json
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from casmas_tf.data.tables.table import Row, Table
from casmas_tf.errors import UserError


def read_arrow(path: Path, content: bytes) -> Table:
    try:
        if content.startswith(b"PAR1"):
            stored = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read()
        else:
            stored = pyarrow.ipc.open_stream(content).read_all()
        columns = [column.to_pylist() for column in stored.columns]
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path} is damaged or incomplete: {error}") from None
    for index, name in enumerate(stored.column_names):
        if names := _class_names(stored.schema.metadata, name):
            columns[index] = [names.get(value, "") for value in columns[index]]
    rows = [Row(*row) for row in enumerate(zip(*columns, strict=True), start=1)]
    return Table(path, stored.column_names, rows, "row")


def _class_names(metadata: Any, column: str) -> dict[int, str]:
    """Hugging Face stores classes as numbers, and their names in the file's metadata."""
    try:
        feature = json.loads(metadata[b"huggingface"])["info"]["features"][column]
        return dict(enumerate(feature["names"]))
    except (KeyError, TypeError, ValueError):
        return {}
