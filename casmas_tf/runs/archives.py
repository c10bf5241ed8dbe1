"""Named arrays in a NumPy archive, with a JSON header and no pickle."""

import io
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from casmas_tf import cluster
from casmas_tf.errors import Damaged
from casmas_tf.files import FORMAT, checked_format, replacing

_HEADER = "header"

_log = logging.getLogger(__name__)


class Archive(NamedTuple):
    arrays: Mapping[str, np.ndarray]
    header: Mapping[str, Any]

    def under(self, prefix: str) -> dict[str, np.ndarray]:
        """Returns the arrays whose names begin with `prefix`, by the rest of their names."""
        names = (name for name in self.arrays if name.startswith(prefix))
        return {name.removeprefix(prefix): self.arrays[name] for name in names}


def write_archive(path: Path, archive: Archive, *, keep_previous: bool = False) -> None:
    previous = previous_of(path) if keep_previous else None
    with replacing(path, previous) as scratch, scratch.open("wb") as file:
        _write(file, archive)


def read_archive(path: Path, remedy: str) -> Archive:
    """Reads an archive. If the file is damaged, `remedy` ends the error message."""
    try:
        with path.open("rb") as file:
            archive = _read(file)
    except MemoryError:
        raise
    except Exception as error:  # A changed byte can trip zipfile and NumPy in a dozen ways.
        raise Damaged(f"The checkpoint {path} is damaged ({error}). {remedy}") from None
    checked_format(archive.header, path)
    return archive


def latest_archive(path: Path, remedy: str) -> Archive | None:
    """Returns the chief's newest archive, if any. If that is damaged, the previous one is used."""
    found: list[Archive] = []
    cluster.on_chief(lambda: found.extend(_latest(path, remedy)))
    return from_chief(found[0] if found else None)


def from_chief(archive: Archive | None) -> Archive | None:
    """Sends the chief's `archive` to every process."""
    received = from_all([archive] if archive and cluster.is_chief() else [])
    return received[0] if received else None


def from_all(archives: Sequence[Archive]) -> list[Archive]:
    """Sends each process's `archives` to every process."""
    if cluster.current().size == 1:
        return list(archives)
    found = []
    for place in range(max(cluster.gather(len(archives)))):
        message = io.BytesIO()
        if place < len(archives):
            _write(message, archives[place])
        found += [
            _read(io.BytesIO(one)) for one in cluster.current().gather(message.getvalue()) if one
        ]
    return found


def remove_archive(path: Path) -> None:
    for one in (previous_of(path), path):
        one.unlink(missing_ok=True)


def previous_of(path: Path) -> Path:
    return path.with_suffix(f".previous{path.suffix}")


def _latest(path: Path, remedy: str) -> list[Archive]:
    previous = previous_of(path)
    if not previous.exists():
        return [read_archive(path, remedy)] if path.exists() else []
    if path.exists():
        try:
            return [read_archive(path, remedy)]
        except Damaged:
            _log.warning("The checkpoint %s is damaged. Going back to the one before.", path)
    previous.replace(path)
    return [read_archive(path, remedy)]


def _write(file: IO[bytes], archive: Archive) -> None:
    header = json.dumps({"format": FORMAT, **archive.header}).encode()
    contents: dict[str, Any] = {**archive.arrays, _HEADER: np.frombuffer(header, np.uint8)}
    np.savez(file, **contents)


def _read(file: IO[bytes]) -> Archive:
    with np.load(file, allow_pickle=False) as stored:
        # NumPy may stop short of a member's end, where zipfile would check its checksum.
        if broken := stored.zip.testzip():
            raise ValueError(f"{broken} has a wrong checksum")
        arrays = dict(stored)
    header = json.loads(arrays.pop(_HEADER).tobytes())
    return Archive(arrays, header)
