"""Named arrays in a NumPy archive, with a JSON header and no pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT, checked_format, replacing

_HEADER = "header"


def write_archive(path: Path, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> None:
    encoded = np.frombuffer(json.dumps({"format": FORMAT, **header}).encode(), np.uint8)
    contents: dict[str, Any] = {**arrays, _HEADER: encoded}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **contents)


def read_archive(path: Path, remedy: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the header. `remedy` ends the message if the file is damaged."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop(_HEADER).tobytes())
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"The checkpoint {path} is damaged ({error}). {remedy}") from None
    return arrays, checked_format(header, path)
