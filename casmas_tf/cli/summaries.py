"""What `search`, `train` and `evaluate` print at their end."""

import os
from collections.abc import Iterator
from typing import Any

from casmas_tf.cli.printing import PRIVACY_NOTE, comparison_lines, next_command_row, tree_rows
from casmas_tf.data.sources import task_title
from casmas_tf.kinds.registry import kind_named, metric_named
from casmas_tf.reports import models, searches, verdicts, wording
from casmas_tf.reports.headlines import headlines
from casmas_tf.runs.folder import RunFolder
from casmas_tf.terminal import Rows, table


def of_run(result: Any, settings: Any) -> Iterator[str]:
    """The notes come first, so that a run ends with what a person can act on.

    The report has the rest, such as the members, the errors and the thresholds.
    """
    tasks = result["tasks"]
    alone = filter(models.is_linear_alone, tasks.values() if "search" in result else ())
    notes = [*verdicts.run_cautions(result), *map(models.linear_alone_text, alone), PRIVACY_NOTE]
    yield from (f"Note: {note}" for note in dict.fromkeys(notes))
    for (name, task), headline in zip(tasks.items(), headlines(result), strict=True):
        compared = task["comparison"]
        # Cells and seeds are compared in detail, because that is what such a run is for.
        if compared[0]["spread"] is not None or (len(compared) > 1 and "members" not in task):
            yield from ["", *comparison_lines(compared, "test", models.own_name(task))]
        yield from ["", f"{task_title(name, task['synthetic'])}: {headline.title}."]
        found_by = [("Found by", searches.summary(result["search"]))] if "search" in result else []
        rows = [
            *wording.score_rows(task)[:1],
            ("Baselines", _baselines_text(task)),
            *([("Teacher", teacher)] if (teacher := wording.teacher_text(task)) else []),
            *_model_rows(task),
            *([] if "members" in task else found_by),
            *_export_rows(settings.run_dir, name, task),
            ("Report", os.path.join(settings.run_dir, "report.html")),
            next_command_row(settings.run_dir, name if len(tasks) > 1 else ""),
        ]
        yield from table(rows)


def of_evaluation(result: Any, settings: Any) -> Iterator[str]:
    for number, (name, task) in enumerate(result["tasks"].items()):
        yield from [""] if number else []
        title = ("Task", task_title(name, task["synthetic"]))
        yield from table([title, *_model_rows(task), *wording.score_rows(task)])
        details = [
            wording.answers_table(task),
            *kind_named(task["kind"]).wording.review_tables(task),
        ]
        for rows in filter(None, details):
            yield from ["", *table(rows)]
        yield from (f"Note: {caution}" for caution in wording.cautions(task))


def _model_rows(task: Any) -> Rows:
    if "members" in task:
        return [("Model", models.model_text(task["members"]))]
    return [("Cell", task["cell"]), *tree_rows(task["cell"])]


def _baselines_text(task: Any) -> str:
    metric = metric_named(task["metric"])
    scores = [f"{row['name']} {metric.text(row['score'])}" for row in task["comparison"][1:]]
    return ", ".join([*scores, f"a constant answer {wording.constant_score(task)}"])


def _export_rows(run_dir: str, name: str, task: Any) -> Rows:
    """A run of an earlier release has no latency, and an export may have been moved away."""
    folder = RunFolder(run_dir)
    places = {part: os.path.join(run_dir, path) for part, path in task["exports"].items()}
    export, timings = folder.model_export(name), folder.read_timings()
    size = sum(path.stat().st_size for path in export.rglob("*") if path.is_file())
    place = f", {size / 1e6:.3g} MB in {places['model']}" if size else ""
    rows = [("Size", f"{task['weights']:,} weights{place}")]
    if timings and (latency := timings.get("exported", {}).get(name)):
        others = timings.get("frontier", {}).get(name, ())
        fastest = min((one["latency_ms"] for one in others), default=latency)
        offer = (
            f". The report has faster models, from {fastest:.2g} ms" if fastest < latency else ""
        )
        rows.append(("Latency", f"{latency:.3g} ms for one example{offer}"))
    is_lone_cell = "cell" in places and "members" not in task
    return [*rows, ("Trained cell", places["cell"])] if is_lone_cell else rows
