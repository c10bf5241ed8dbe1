"""One encoder's states on disk, under a key for each sentence.

It is an SQLite file, so a sentence is either whole or absent, whatever interrupts the writing. A
second run waits for the first, so the disk must support file locks.
"""

import contextlib
import json
import logging
import shutil
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import filelock

from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT

_BUSY_SECONDS = 600

_log = logging.getLogger(__name__)


class StateCache:
    """Cached encoder states. Each sentence has a permanent number, by which its states are read."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / f"{name}.format-{FORMAT}.sqlite"
        self._turn = threading.Lock()  # TensorFlow reads from threads of its own.
        with self._using():
            folder.mkdir(parents=True, exist_ok=True)
            self._file = sqlite3.connect(self.path, _BUSY_SECONDS, check_same_thread=False)
            self._file.execute(
                "CREATE TABLE IF NOT EXISTS sentences"
                "(number INTEGER PRIMARY KEY, key BLOB UNIQUE NOT NULL, states BLOB NOT NULL)"
            )

    def numbers(self, keys: Iterable[bytes]) -> dict[bytes, int]:
        """Returns the number of each key that is in the cache."""
        query = "SELECT key, number FROM sentences WHERE key = ?"
        with self._using(), self._file:
            self._file.execute("BEGIN")
            return dict(row for key in keys for row in self._file.execute(query, [key]))

    def read(self, numbers: Sequence[int]) -> list[bytes]:
        query = (
            "SELECT number, states FROM sentences WHERE number IN (SELECT value FROM json_each(?))"
        )
        with self._using():
            found = dict(self._file.execute(query, [json.dumps(numbers)]))
        return [found[number] for number in numbers]

    def write(self, sentences: Iterable[tuple[bytes, bytes]]) -> None:
        with self._using(), self._file:
            query = "INSERT OR IGNORE INTO sentences (key, states) VALUES (?, ?)"
            self._file.executemany(query, sentences)

    @contextlib.contextmanager
    def sole_writer(self) -> Iterator[None]:
        """Locks the cache. A second run waits, and can then use what the first run has encoded."""
        lock = filelock.FileLock(self.path.with_suffix(".lock"))
        with self._using():
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                _log.info("Waiting for another run that is writing to %s.", self.path)
                lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def require_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self.path.parent).free):
            raise UserError(
                f"The token vectors need {size / 1e9:.1f} GB in {self.path.parent}, which has "
                f"{free / 1e9:.1f} GB free. Set CASMAS_CACHE to a larger disk, lower --max_tokens, "
                "or use a smaller encoder."
            )

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._turn:
                yield
        except (OSError, sqlite3.Error) as error:
            raise UserError(
                f"Cannot use the cache {self.path}: {error}. Remove that file, or set CASMAS_CACHE "
                "to another folder."
            ) from None
