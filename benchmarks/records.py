"""Measurements that a study has made, so that it resumes and its tables can be printed again."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

Record = dict[str, Any]


class Records:
    """A JSON Lines file, with a line for each measurement."""

    def __init__(self, path: Path) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self._records = {record["key"]: record for record in map(json.loads, lines)}

    def get(self, key: str, measure: Callable[[], Record]) -> Record:
        if key not in self._records:
            logging.info("Measuring %s", key)
            self._records[key] = json.loads(
                json.dumps({"key": key, **measure()}), parse_float=lambda n: round(float(n), 2)
            )
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:  # Several processes may share the file.
                print(json.dumps(self._records[key], separators=(",", ":")), file=file)
        return self._records[key]

    def starting(self, prefix: str) -> list[Record]:
        """Returns the measurements so far whose keys begin with `prefix`."""
        return [record for key, record in self._records.items() if key.startswith(prefix)]
