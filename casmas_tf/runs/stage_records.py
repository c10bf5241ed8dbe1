"""The record of a finished piece of work, which spares a resumed run from doing it again."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from casmas_tf import cluster
from casmas_tf.errors import Damaged
from casmas_tf.files import read_json, write_json

_log = logging.getLogger(__name__)


def remembered(path: Path, compute: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
    """What `compute` returns. It is called only if no earlier call has left that in `path`."""
    if (record := cluster.on_chief(recalled, path)) is None:
        record = cluster.on_chief(_stored, path, compute())
    return record


def recalled(path: Path) -> dict[str, Any] | None:
    try:
        return _read(path) if path.exists() else None
    except Damaged as error:
        _log.warning("%s That part of the run is done again.", error)
        path.unlink()
        return None


def _stored(path: Path, record: Mapping[str, Any]) -> dict[str, Any]:
    write_json(path, record, indent=None)
    return _read(path)


def _read(path: Path) -> dict[str, Any]:
    return {key: value for key, value in read_json(path).items() if key != "format"}
