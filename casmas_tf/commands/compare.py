"""`casmas compare`. It needs no data, and TensorFlow only for a leaderboard."""

from collections.abc import Sequence
from typing import Any

from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT, absolute, read_record, replacing
from casmas_tf.kinds.abilities import Rated
from casmas_tf.kinds.records import ExampleResults
from casmas_tf.kinds.registry import require
from casmas_tf.reports.leaderboards import Row, leaderboard_figure
from casmas_tf.runs.comparison import Contender, compare_contenders, comparison_rows
from casmas_tf.runs.run_lookup import find_contenders
from casmas_tf.settings import CompareSettings


def run_compare(settings: CompareSettings) -> dict[str, Any]:
    """Compares the first run with each other run, or a single run with its baselines.

    Returns:
        Under `result["tasks"][NAME]["comparison"]`, a row for each run with its score. Every row
        but the first has the first run's `lead`, with an interval and a p-value.

    Raises:
        UserError: A run is missing or unfinished, or the runs share no examples.
    """
    tasks = find_contenders(settings.runs, settings.task)
    if (settings.sheet or settings.ratings) and len(tasks) > 1:
        raise UserError(f"A sheet is for one task. Pick one of {', '.join(tasks)} with --task.")
    entries = {task: _compare(contenders, settings) for task, contenders in tasks.items()}
    if settings.plot:
        rows = {task: entry["comparison"] for task, entry in entries.items()}
        with replacing(absolute(settings.plot)) as scratch:
            suffix = settings.plot.rpartition(".")[2].lower()
            leaderboard_figure(rows, settings.split).savefig(scratch, format=suffix, dpi=150)
    return {
        "format": FORMAT,
        "command": "compare",
        "method": "paired_bootstrap",
        "split": settings.split,
        "samples": settings.samples,
        "tasks": entries,
    }


def _compare(contenders: Sequence[Contender], settings: CompareSettings) -> dict[str, Any]:
    contenders = [one.by_metric(settings.metric or contenders[0].metric) for one in contenders]
    draws = {"samples": settings.samples, "seed": settings.seed}
    # Even if ratings replace these rows, this checks that the runs had the same examples.
    rows, entry = compare_contenders(contenders, split=settings.split, **draws), {}
    if settings.ratings or settings.sheet:
        kind = require(contenders[0].kind, Rated, "--sheet" if settings.sheet else "--ratings")
        results = [read_record(one.files[0], ExampleResults) for one in contenders]
        if settings.sheet:
            entry["sheet"] = kind.write_sheet(results, settings)
        else:
            rated = [one.by_metric("rating") for one in contenders]
            rows = comparison_rows(
                rated, list(kind.read_ratings(results, settings)[:, None]), **draws
            )
    if settings.leaderboard or settings.plot:
        from casmas_tf.products.costs import measure_costs

        costs = measure_costs(contenders, settings.latency_batch)
        rows = [Row(**row, **cost) for row, cost in zip(rows, costs, strict=True)]
    return {"comparison": rows, **entry}
