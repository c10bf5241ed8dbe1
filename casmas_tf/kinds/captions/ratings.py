"""A blinded sheet for people to rate captions, and the test of what they return.

A row's `item` is a hash of its clip and its caption, which identifies the runs that wrote it. So no
answer key has to be hidden from the raters, and the sheet may be sorted or split.
"""

import collections
import csv
import hashlib
import io
import json
import logging
import random
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.data.tables import column_key, read_table
from casmas_tf.data.tables.writing import as_text
from casmas_tf.errors import UserError
from casmas_tf.files import replacing
from casmas_tf.kinds.records import ExampleResults
from casmas_tf.settings import CompareSettings

_COLUMNS = ("item", "clip", "caption", "rating")

_log = logging.getLogger(__name__)


def write_sheet(results: Sequence[ExampleResults], settings: CompareSettings) -> dict[str, Any]:
    """Writes each clip's distinct captions in adjacent rows, in random order."""
    path, generator = Path(settings.sheet).expanduser(), random.Random(settings.seed)
    captions = _captions(results, settings.split)
    clips = generator.sample(list(captions), min(settings.sheet_clips, len(captions)))
    rows = []
    for clip in clips:
        own = sorted(set(captions[clip]))
        rows += [(_item(clip, text), clip, text, "") for text in generator.sample(own, len(own))]
    sheet = io.StringIO()
    csv.writer(sheet).writerows([_COLUMNS, *([as_text(field) for field in row] for row in rows)])
    content = sheet.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8.
    if path.exists() and (path.is_dir() or path.read_bytes() != content):
        raise UserError(f"--sheet: {path} exists, and may hold ratings. Name a new file.")
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return {"path": str(path), "clips": len(clips), "rows": len(rows)}


def read_ratings(results: Sequence[ExampleResults], settings: CompareSettings) -> np.ndarray:
    """Returns mean ratings [runs, clips], for the clips whose captions have all been rated."""
    items = {
        clip: [_item(clip, text) for text in own]
        for clip, own in _captions(results, settings.split).items()
    }
    known = {item for own in items.values() for item in own}
    ratings: dict[str, list[float]] = collections.defaultdict(list)
    listed = set()
    for name in settings.ratings:
        for item, rating in _read_sheet(Path(name).expanduser(), known):
            listed.add(item)
            ratings[item] += [rating] if rating else []
    asked = [own for own in items.values() if listed.intersection(own)]
    rated = [own for own in asked if all(ratings[item] for item in own)]
    if not rated:
        raise UserError("--ratings: no clip has a rating for the caption of every run.")
    if len(rated) < len(asked):
        _log.warning(
            "Left out %d of %d clips that lack a rating.", len(asked) - len(rated), len(asked)
        )
    return np.array([[statistics.fmean(ratings[item]) for item in own] for own in rated]).T


def _captions(results: Sequence[ExampleResults], split: str) -> Mapping[str, Sequence[str]]:
    """Returns the runs' captions of each clip."""
    stored = [one["test" if split == "test" else "validation"] for one in results]
    captions = zip(*(own["caption"] for own in stored), strict=True)
    return dict(zip(stored[0]["clip"], captions, strict=True))


def _item(clip: str, caption: str) -> str:
    return "item-" + hashlib.sha256(json.dumps([clip, caption]).encode()).hexdigest()[:12]


def _read_sheet(path: Path, known: set[str]) -> list[tuple[str, float | None]]:
    table = read_table(path, _COLUMNS)
    places = {column_key(name): place for place, name in enumerate(table.columns)}
    if "item" not in places or "rating" not in places:
        raise UserError(f"{path} must have the columns item and rating. {table.listing}")
    entries = []
    for row in table.rows:
        item, text = (table.text(row, places[name]).lower() for name in ("item", "rating"))
        if item not in known:
            raise UserError(
                f"{table.place(row)}: {item!r} is not a caption of these runs. Name the runs, "
                "--task and --split that the sheet was written for."
            )
        try:
            rating = float(text.replace(",", ".")) if text else None
        except ValueError:
            rating = 0.0
        if rating is not None and not 1 <= rating <= 5:
            raise UserError(f"{table.place(row)}: a rating must be from 1 to 5, but is {text!r}.")
        entries.append((item, rating))
    return entries
