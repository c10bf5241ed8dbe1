"""The record of a finished piece of work, which spares a resumed run from doing it again."""

import logging
from collections.abc import Callable
from pathlib import Path

from casmas_tf import cluster
from casmas_tf.errors import Damaged
from casmas_tf.files import Record, as_record, read_json, write_json
from casmas_tf.runs.migrations import upgraded

_log = logging.getLogger(__name__)


def remembered(path: Path, record_type: type[Record], compute: Callable[[], Record]) -> Record:
    """Returns the record in `path`. If there is none yet, calls `compute` and stores its result."""
    if (record := cluster.on_chief(recalled, path, record_type)) is None:
        record = cluster.on_chief(_stored, path, record_type, compute())
    return record


def recalled(path: Path, record_type: type[Record]) -> Record | None:
    """Returns the record in `path`, or None if it is missing. A damaged record is deleted."""
    try:
        return _read(path, record_type) if path.exists() else None
    except Damaged as error:
        _log.warning("%s That part of the run is done again.", error)
        path.unlink()
        return None


def _stored(path: Path, record_type: type[Record], record: Record) -> Record:
    """Reads the record back, so that a fresh run and a resumed run see the very same values."""
    write_json(path, record, indent=None)
    return _read(path, record_type)


def _read(path: Path, record_type: type[Record]) -> Record:
    content = {key: value for key, value in read_json(path).items() if key != "format"}
    return as_record(upgraded(content), record_type, path)
