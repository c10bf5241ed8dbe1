"""`casmas explain` for a captioner: the frames that each word attended to."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import absolute
from casmas_tf.kinds.abilities import first_rows
from casmas_tf.kinds.captions import answering
from casmas_tf.settings import ExplainSettings
from casmas_tf.terminal import table


def explain(
    model: ExportedModel, settings: ExplainSettings, build_task: Callable[[], Any]
) -> dict[str, Any]:
    """Implements `abilities.Explains.explain` for captions."""
    if not settings.input:
        raise UserError("A captioner needs --input: a video, a file of features, or a folder.")
    clips = answering.clips_in(model, absolute(settings.input))
    count = first_rows(len(clips), settings)

    from casmas_tf.cells.architecture import architecture_of

    task, rows = build_task(), []
    network = task.model.extract(architecture_of(resolve_cell(model.card["cell"])))
    model.copy_weights_to(network.weights)
    for name, read in itertools.islice(clips.items(), count):
        clip = read()
        (row,) = task.attended(network, clip.features, np.array([len(clip.features)], "int32"))
        rows.append({"clip": name, **row, **clip.record})
    return {"method": "attention", "rows": rows}


def frame_names(row: Mapping[str, Any]) -> Sequence[str]:
    """Names each frame by its time if that is known, and otherwise by its index."""
    if "seconds" in row:
        return [f"{time:g}s" for time in row["seconds"]]
    return list(map(str, row["frames"]))


def lines(row: Mapping[str, Any]) -> Iterator[str]:
    """Yields a clip's caption, and a table of each word's attention to each frame."""
    yield f"{row['clip']}: {row['caption']}\n"
    names, rows = frame_names(row), []
    for word, weights in zip(row["words"], row["attention"], strict=True):
        most = names[int(np.argmax(weights))]
        rows.append([f"  {word}", most, *(f"{weight:.0%}" for weight in weights)])
    yield from table([["", "Most", *names], *rows], gap=2)
