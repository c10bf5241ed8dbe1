"""Results as text for a terminal."""

import itertools
import json
import os
import re
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.cells.spec import CellSpec, edge_marks
from casmas_tf.data.sources import task_title
from casmas_tf.reports import verdicts, wording
from casmas_tf.reports.leaderboards import leaderboard_table

_WIDTH = 80
_ENOUGH_FOR_CIDER = 20
_EXPORTS = {"model": "Model", "cell": "Trained cell"}


def summary(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    """The closing summary of `search`, `train` and `evaluate`."""
    for number, (name, task) in enumerate(result["tasks"].items()):
        yield from [""] * bool(number)
        cell = resolve_cell(task["cell"])
        rows = [("Task", task_title(name, task["synthetic"])), ("Cell", task["cell"])]
        if not isinstance(cell, str):
            rows += [("", line) for line in cell.tree().splitlines()]
        if "search" in result:
            rows.append(("Found by", wording.search_text(result)))
        rows += wording.score_rows(task)
        if "exports" in task:
            exports = {_EXPORTS[kind]: path for kind, path in task["exports"].items()}
            rows += _place_rows(settings.run_dir, exports)
        yield from table(rows)
        if confused := wording.confusion_rows(task):
            yield from ["", *table(confused)]
        yield from (f"Note: {caution}" for caution in wording.cautions(task))
        compared = task.get("comparison", ())
        if len(compared) > 1 or (compared and compared[0]["spread"] is not None):
            yield ""
            yield from _comparison(compared, "test", "The cell")
    notes = [verdicts.comparison_cautions(task["comparison"]) for task in _compared(result)]
    notes += [wording.search_cautions(result)] if "search" in result else []
    yield from (f"Note: {note}" for note in dict.fromkeys(itertools.chain(*notes)))


def comparison(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    notes = []
    for number, (name, task) in enumerate(result["tasks"].items()):
        rows = task["comparison"]
        yield "\n" * bool(number) + f"{name}: {rows[0]['examples']:,} {result['split']} examples\n"
        if "weights" in rows[0]:
            yield from [
                *table(leaderboard_table(rows, result["split"])),
                "",
                *verdicts.verdicts(rows),
            ]
            notes.append(
                f"Latency is the median for a batch of {settings.latency_batch} made-up examples, "
                "on this machine. * marks a run that no other beats in both score and latency."
            )
        else:
            yield from _comparison(rows, result["split"])
        if sheet := task.get("sheet"):
            yield (
                f"\n{sheet['path']} has {sheet['rows']} captions of {sheet['clips']} clips. "
                "Have each rated from 1 to 5, then give the file as --ratings."
            )
        notes += verdicts.comparison_cautions(rows)
    yield from (f"Note: {note}" for note in dict.fromkeys(notes))
    yield from [f"The plot is {settings.plot}."] * bool(settings.plot)


def tuning(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    if "trials_run" in result:
        yield f"Trials run on this worker: {result['trials_run']}. The chief has the result."
        return
    yield from table(verdicts.trials_table(result))
    yield ""
    flagfile = os.path.join(settings.run_dir, "best.flags")
    use = shlex.join(["casmas", *result["use"], f"--flagfile={flagfile}", "--run_dir=NEW"])
    places = _place_rows(settings.run_dir, {"Best settings": "best.flags"})
    yield from table([*places, ("Use", use)])
    yield from (f"Note: {note}" for note in verdicts.tuning_notes(result))


def sequence(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    """The closing summary of `continual`."""
    cells = {name: CellSpec.parse(task["cell"]) for name, task in result["tasks"].items()}
    trees = [
        [name, *cells[name].tree(marks).splitlines()] for name, marks in edge_marks(cells).items()
    ]
    tables: list[Sequence[Sequence[str]]] = [
        list(itertools.zip_longest(*trees[start : start + 3], fillvalue=""))
        for start in range(0, len(trees), 3)
    ]
    tables += [wording.matrix_rows(result), wording.size_rows(result)]
    for rows in tables:
        yield from table(rows)
        yield ""
    exported = all("exports" in task for task in result["tasks"].values())
    exports = {"Models": "export/TASK/1", "Trained cells": "export/TASK-cell/1"} if exported else {}
    yield from table([*wording.sequence_rows(result), *_place_rows(settings.run_dir, exports)])
    yield from (f"Note: {caution}" for caution in wording.sequence_cautions(result))


def caption_scores(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    rows = [("clips", f"{result['clips']:,}")]
    for key in wording.METRIC_NAMES:
        score, interval = result[key], result["intervals"].get(key)
        rows.append(
            (
                key,
                verdicts.with_interval(score, interval) if interval else wording.score_text(score),
            )
        )
    yield from table(rows)
    if result["meteor"] is None:
        yield f"Note: {wording.NO_METEOR}"
    if result["clips"] < _ENOUGH_FOR_CIDER:
        yield "Note: CIDEr weighs words by how many clips have them, and is unsound on so few."


def extraction(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    recipe = result["recipe"]
    yield from table(
        [
            ("Features", f"{result['output']}, {recipe['width']:,} wide"),
            ("Backbones", ", ".join(recipe["backbones"])),
            ("Frames a second", f"{recipe['frames_per_second']:g}"),
            ("Videos", f"{len(result['made']):,} extracted, {len(result['kept']):,} already there"),
            *(("Failed", reason) for reason in result["failed"].values()),
        ]
    )


def json_lines(rows: Sequence[Mapping[str, Any]], settings: Any) -> Iterator[str]:
    return map(json.dumps, rows)


def printable(text: str) -> str:
    """Spells out control characters, so that a label cannot send commands to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def _compared(result: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [task for task in result["tasks"].values() if "comparison" in task]


def _comparison(rows: Sequence[verdicts.Row], split: str, subject: str = "") -> Iterator[str]:
    yield from table(verdicts.comparison_table(rows, split))
    yield ""
    yield from verdicts.verdicts(rows, subject)


def _place_rows(run_dir: str, exports: Mapping[str, str]) -> list[tuple[str, str]]:
    places = {**exports, "Report": "report.html", "TensorBoard": "tensorboard"}
    return [(kind, os.path.join(run_dir, path)) for kind, path in places.items()]


def table(rows: Sequence[Sequence[str]], gap: int = 3) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield (
            (" " * gap)
            .join(text.ljust(width) for text, width in zip(row, widths, strict=True))
            .rstrip()
        )


def wrapped(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """The last column goes on in further rows."""
    return [
        [*(first if number == 0 else [""] * len(first)), line]
        for *first, text in rows
        for number, line in enumerate(
            textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False) or [""]
        )
    ]
