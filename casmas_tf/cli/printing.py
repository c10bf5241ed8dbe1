"""What `compare`, `tune`, `continual`, `predict` and `suggest` print."""

import itertools
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.cells.spec import edge_marks
from casmas_tf.files import json_text
from casmas_tf.kinds.registry import kind_called
from casmas_tf.reports import sequences, trials, verdicts
from casmas_tf.reports.headlines import headlines
from casmas_tf.reports.leaderboards import leaderboard_table
from casmas_tf.runs.records import ComparisonRow
from casmas_tf.settings import flag_text
from casmas_tf.terminal import in_words, table

PRIVACY_NOTE = (
    "The run's report.html, result.json, examples/, checkpoints/ and tensorboard/ can quote your "
    "rows. Hand on only export/."
)


def comparison(result: Any, settings: Any) -> Iterator[str]:
    notes = []
    for number, (name, task) in enumerate(result["tasks"].items()):
        rows = task["comparison"]
        yield from [""] if number else []
        sizes = " and ".join(f"{row['own_examples']:,}" for row in rows if "own_examples" in row)
        shared = f" that the runs share, of {sizes}" if sizes else ""
        yield f"{name}: {rows[0]['examples']:,} {result['split']} examples{shared}\n"
        if "weights" in rows[0]:
            yield from table(leaderboard_table(rows, result["split"]))
            yield from ["", *verdicts.verdicts(rows)]
            notes.append(
                f"Latency is the median for a batch of {settings.latency_batch} made-up examples, "
                "on this machine. * marks a run that no other beats in both score and latency."
            )
        else:
            yield from comparison_lines(rows, result["split"])
        if sheet := task.get("sheet"):
            yield (
                f"\n{sheet['path']} has {sheet['rows']} captions of {sheet['clips']} clips. "
                "Have each rated from 1 to 5, then give the file as --ratings."
            )
        notes += verdicts.comparison_cautions(rows)
    yield from (f"Note: {note}" for note in dict.fromkeys(notes))
    yield from [f"The plot is {settings.plot}."] if settings.plot else []


def tuning(result: Any, settings: Any) -> Iterator[str]:
    if "trials_run" in result:
        yield f"Trials run on this worker: {result['trials_run']}. The chief has the result."
        return
    yield from table(trials.table(result))
    yield ""
    flagfile = os.path.join(settings.run_dir, "best.flags")
    use = shlex.join(["casmas", *result["use"], f"--flagfile={flagfile}", "--run_dir=NEW"])
    places = _place_rows(settings.run_dir, {"Best settings": "best.flags"})
    yield from table([*places, ("Use", use)])
    yield from (f"Note: {note}" for note in trials.notes(result))


def sequence(result: Any, settings: Any) -> Iterator[str]:
    """The closing summary of `continual`."""
    cells = sequences.shared_cells(result["step_details"])
    trees = [
        [name, *cells[name].tree(marks).splitlines()] for name, marks in edge_marks(cells).items()
    ]
    tables: list[Sequence[Sequence[str]]] = [
        list(itertools.zip_longest(*trees[start : start + 3], fillvalue=""))
        for start in range(0, len(trees), 3)
    ]
    tables += [sequences.matrix_rows(result), sequences.size_rows(result)]
    tables += [sequences.reuse_rows(result), sequences.added_rows(result)]
    for rows in filter(None, tables):
        yield from table(rows)
        yield ""
    parts = {part for task in result["tasks"].values() for part in task.get("exports", ())}
    places = {"model": ("Models", "export/TASK/1"), "cell": ("Trained cells", "export/TASK-cell/1")}
    exports = dict(place for part, place in places.items() if part in parts)
    if "joint_export" in result:
        exports["All tasks in one"] = result["joint_export"]["path"]
    yield from (f"Note: {caution}" for caution in [*sequences.cautions(result), PRIVACY_NOTE])
    yield from ["", f"{headlines(result)[0].title}."]
    next_command = next_command_row(settings.run_dir, [*result["tasks"]][-1])
    folders = _place_rows(settings.run_dir, exports)
    yield from table([*sequences.summary_rows(result), *folders, next_command])


def predictions(result: Any, settings: Any) -> Iterator[str]:
    if not settings.output:
        yield from map(json_text, result)
        return
    unsure = f", of which {result['unsure']:,} are unsure" if "unsure" in result else ""
    yield f"Wrote {result['rows']:,} rows to {settings.output}{unsure}."


def suggestions(result: Any, settings: Any) -> Iterator[str]:
    pile, copied = result["pile"], result["copied"]
    skipped = [f"{count:,} {why}" for why, count in pile.items() if count and why != "rows"]
    yield (
        f"Wrote {result['rows']:,} of {pile['rows']:,} rows to {settings.output}"
        + (f", and after them {copied:,} that you have labelled." if copied else ".")
        + (f" Skipped {in_words(skipped)} rows." if skipped else "")
    )
    tested = f" The {result['random']:,} random rows will score the model." * bool(result["random"])
    yield f"Label them from the top, as far as you like.{tested}"
    names = ("text_column", "first_column", "second_column")
    columns = [flag_text(name, value) for name in names if (value := getattr(settings, name))]
    tasks = settings.output if result["kind"] == kind_called("text").name else "THE_TOOLS_EXPORT"
    yield "Next: " + shlex.join(["casmas", "search", f"--tasks={tasks}", *columns, "--run_dir=RUN"])


def next_command_row(run_dir: str, task: str = "") -> tuple[str, str]:
    """Returns the command that uses a finished run. A run of one task needs no `task`."""
    model = [f"--model={run_dir}", *([f"--task={task}"] if task else [])]
    return "Next", shlex.join(["casmas", "predict", *model, "--input=FILE"])


def tree_rows(spec: str) -> list[tuple[str, str]]:
    """Returns a cell's tree as rows without headings. A reference cell has none."""
    cell = resolve_cell(spec)
    return [] if isinstance(cell, str) else [("", line) for line in cell.tree().splitlines()]


def comparison_lines(rows: Sequence[ComparisonRow], split: str, own: str = "") -> Iterator[str]:
    yield from table(verdicts.comparison_table(rows, split, own))
    yield ""
    yield from verdicts.verdicts(rows, own and f"The {own}")


def _place_rows(run_dir: str, exports: Mapping[str, str]) -> list[tuple[str, str]]:
    places = {**exports, "Report": "report.html", "TensorBoard": "tensorboard"}
    return [(kind, os.path.join(run_dir, path)) for kind, path in places.items()]
