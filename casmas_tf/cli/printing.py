"""Results as text for a terminal."""

import itertools
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.cells.spec import CellSpec, edge_marks
from casmas_tf.data.sources import task_title
from casmas_tf.runs import verdicts, wording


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
            exports = {"Model": task["exports"]["model"], "Trained cell": task["exports"]["cell"]}
            rows += _place_rows(settings.run_dir, exports)
        yield from _table(rows)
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
        yield from _comparison(rows, result["split"])
        notes += verdicts.comparison_cautions(rows)
    yield from (f"Note: {note}" for note in dict.fromkeys(notes))


def tuning(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    yield from _table(verdicts.trials_table(result))
    yield ""
    flagfile = os.path.join(settings.run_dir, "best.flags")
    use = shlex.join(["casmas", *result["use"], f"--flagfile={flagfile}", "--run_dir=NEW"])
    places = _place_rows(settings.run_dir, {"Best settings": "best.flags"})
    yield from _table([*places, ("Use", use)])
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
    for table in tables:
        yield from _table(table)
        yield ""
    exported = all("exports" in task for task in result["tasks"].values())
    exports = {"Models": "export/TASK/1", "Trained cells": "export/TASK-cell/1"} if exported else {}
    yield from _table([*wording.sequence_rows(result), *_place_rows(settings.run_dir, exports)])
    yield from (f"Note: {caution}" for caution in wording.sequence_cautions(result))


def inspection(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    for number, (name, task) in enumerate(result["tasks"].items()):
        yield "\n" * bool(number) + f"Task {task_title(name, task['synthetic'])}\n"
        for file in task["files"]:
            yield from _file_lines(file)
        splits = list(task["examples"])
        rows = [["", *splits], ["from", *task["origins"].values()]]
        rows.append(["pairs", *(f"{count:,}" for count in task["examples"].values())])
        for label in task["labels"]["train"]:
            counts = [(task["labels"][split][label], task["examples"][split]) for split in splits]
            rows.append([f"  {label}", *(f"{count:,} ({count / of:.0%})" for count, of in counts)])
        yield from _table(rows)
        yield ""
        rows = [["tokens in train", "mean", "longest", f"cut at {task['max_tokens']}"]]
        for side, lengths in task["lengths"].items():
            mean, longest, cut = lengths.values()
            rows.append([f"  {side}", f"{mean:.1f}", f"{longest:,}", f"{cut:,} texts"])
        yield from _table(rows)


def json_lines(rows: Sequence[Mapping[str, Any]], settings: Any) -> Iterator[str]:
    return map(json.dumps, rows)


def printable(text: str) -> str:
    """Spells out control characters, so that a label cannot send commands to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def _compared(result: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [task for task in result["tasks"].values() if "comparison" in task]


def _comparison(rows: Sequence[verdicts.Row], split: str, subject: str = "") -> Iterator[str]:
    yield from _table(verdicts.comparison_table(rows, split))
    yield ""
    yield from verdicts.verdicts(rows, subject)


def _place_rows(run_dir: str, exports: Mapping[str, str]) -> list[tuple[str, str]]:
    places = {**exports, "Report": "report.html", "TensorBoard": "tensorboard"}
    return [(kind, os.path.join(run_dir, path)) for kind, path in places.items()]


def _file_lines(file: Mapping[str, Any]) -> Iterator[str]:
    columns = ", ".join(f"{role} = {name}" for role, name in file["columns"].items() if name)
    yield f"{file['path']}\n  {file['pairs']:,} labelled pairs; {columns}"
    for reason, rows in file["left_out"].items():
        lines = ", ".join(map(str, rows["first_lines"][:5])) + ", ..." * (rows["count"] > 5)
        yield f"  left out: {rows['count']:,} with {reason} (line {lines})"
    yield ""


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "   ".join(
            text.ljust(width) for text, width in zip(row, widths, strict=True)
        ).rstrip()
