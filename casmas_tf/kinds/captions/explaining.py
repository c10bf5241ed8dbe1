"""`casmas explain` for a captioner: the frames or places that each word attended to."""

import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from casmas_tf.cells.choice import is_network
from casmas_tf.errors import UserError
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import absolute
from casmas_tf.kinds.abilities import first_rows
from casmas_tf.kinds.captions import answering
from casmas_tf.kinds.captions.frames.videos import DamagedVideo
from casmas_tf.settings import ExplainSettings
from casmas_tf.terminal import table

_log = logging.getLogger(__name__)


def explain(
    model: ExportedModel, settings: ExplainSettings, build_model: Callable[[], Any]
) -> dict[str, Any]:
    """Implements `abilities.Explains.explain` for captions."""
    used = [member for member in members_of(model.card) if member["weight"]]
    if used and not any(map(is_network, used)):
        raise UserError("This captioner is the linear path alone, which has no attention to show.")
    clips = answering.clips_in(model, absolute(settings.input))
    count = first_rows(len(clips), settings)

    from casmas_tf.kinds.captions.model.objective import extracted, weights_of
    from casmas_tf.kinds.captions.model.preprocessor import Clips

    rebuilt, rows = build_model(), []
    members = extracted(rebuilt)
    model.copy_weights_to(weights_of(members))
    for name, read in itertools.islice(clips.items(), count):
        try:
            clip = read()
        except DamagedVideo as error:
            if count == 1:
                raise
            _log.warning("%s", error)
            continue
        lengths = np.array([len(clip.features)], "int32")
        (row,) = rebuilt.objective.attended(members, Clips(clip.features, lengths))
        rows.append({"clip": name, **row, **clip.record})
    return {"method": "attention", "rows": rows}


def frame_names(row: Mapping[str, Any]) -> Sequence[str]:
    """Names each frame by its time if that is known, and otherwise by its index."""
    if "grid" in row:
        return []
    if "seconds" in row:
        return [f"{time:g}s" for time in row["seconds"]]
    return list(map(str, row["frames"]))


def lines(row: Mapping[str, Any]) -> Iterator[str]:
    """Yields a clip's caption, and a table of each word's attention to each frame."""
    yield f"{row['clip']}: {row['caption']}\n"
    if "grid" in row:
        yield from table(_by_region(row), gap=2)
        return
    names, rows = frame_names(row), []
    for word, weights in zip(row["words"], row["attention"], strict=True):
        most = names[int(np.argmax(weights))]
        rows.append([f"  {word}", most, *(f"{weight:.0%}" for weight in weights)])
    yield from table([["", "Most", *names], *rows], gap=2)


def _by_region(row: Mapping[str, Any]) -> list[list[str]]:
    """Returns each word's most attended place of a photo's grid, and its attention to each half."""
    side, rows = row["grid"], [["", "Most (row, column)", "Top", "Bottom", "Left", "Right"]]
    first_half = np.clip(side / 2 - np.arange(side), 0, 1)
    for word, weights in zip(row["words"], row["attention"], strict=True):
        grid = np.reshape(weights, [side, side]) / np.sum(weights)
        top, left = first_half @ grid.sum(axis=1), first_half @ grid.sum(axis=0)
        most = ", ".join(str(place + 1) for place in divmod(int(grid.argmax()), side))
        rows.append([f"  {word}", most, *(f"{one:.0%}" for one in (top, 1 - top, left, 1 - left))])
    return rows
