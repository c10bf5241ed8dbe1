"""`casmas compare`. It needs no data, and TensorFlow only for a leaderboard."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from casmas_tf.errors import UserError, suggestion
from casmas_tf.files import FORMAT, absolute, read_json, replacing
from casmas_tf.kinds.captions.ratings import compare_ratings, write_sheet
from casmas_tf.pipeline.contenders import OWN, Contender, compare_contenders
from casmas_tf.reports.leaderboards import leaderboard_figure
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import CompareSettings

ByTask = dict[str, Contender]


def run_compare(settings: CompareSettings) -> dict[str, Any]:
    """Compares the first of the runs with each other one, or a lone run with its baselines."""
    names = list(settings.runs)
    if len(names) == 1:
        names += _baselines(names[0])
    runs = [_pooled(name) for name in names]
    options: dict[str, Any] = {"split": settings.split, "samples": settings.samples}
    tasks = {
        task: [one.by_metric(settings.metric or contenders[0].metric) for one in contenders]
        for task, contenders in _common_tasks(names, runs, settings.task).items()
    }
    if (settings.sheet or settings.ratings) and len(tasks) > 1:
        raise UserError(f"A sheet is for one task. Pick one of {', '.join(tasks)} with --task.")
    entries: dict[str, dict[str, Any]] = {}
    for task, contenders in tasks.items():
        # Even where ratings replace it, this checks that the runs had the same examples.
        entries[task] = {
            "comparison": compare_contenders(contenders, **options, seed=settings.seed)
        }
        if settings.ratings:
            entries[task]["comparison"] = compare_ratings(contenders, settings)
        if settings.sheet:
            entries[task]["sheet"] = write_sheet(contenders, settings)
        if settings.leaderboard or settings.plot:
            from casmas_tf.pipeline.costs import measure_costs

            costs = measure_costs(contenders, settings.latency_batch)
            for row, cost in zip(entries[task]["comparison"], costs, strict=True):
                row |= cost
    if settings.plot:
        rows = {task: entry["comparison"] for task, entry in entries.items()}
        with replacing(absolute(settings.plot)) as scratch:
            kind = settings.plot.rpartition(".")[2].lower()
            leaderboard_figure(rows, settings.split).savefig(scratch, format=kind, dpi=150)
    return {
        "format": FORMAT,
        "command": "compare",
        "method": "paired_bootstrap",
        **options,
        "tasks": entries,
    }


def _baselines(run: str) -> list[str]:
    tasks = _result(run)["tasks"].values() if RunFolder(run).path.is_dir() else ()
    labels = {label: None for task in tasks for label in task.get("trainings", ()) if label != OWN}
    if not labels:
        _pooled(run)
        raise UserError(f"compare needs a second run, since {run} has no baseline.")
    return [f"{run}@{label}" for label in labels]


def _common_tasks(
    names: Sequence[str], runs: Sequence[ByTask], wanted: str
) -> dict[str, list[Contender]]:
    """Tasks go by their names. But a run's only task may have another one."""
    tasks = list(dict.fromkeys(task for run in runs for task in run))
    if wanted and wanted not in tasks:
        raise UserError(
            f"--task must be one of {', '.join(tasks)}, but is {wanted!r}."
            + suggestion(wanted, tasks)
        )
    common = [task for task in ([wanted] if wanted else tasks) if all(task in run for run in runs)]
    if common:
        return {task: [run[task] for run in runs] for task in common}
    if all(wanted in run or len(run) == 1 for run in runs):
        return {wanted or tasks[0]: [run.get(wanted) or next(iter(run.values())) for run in runs]}
    held = "; ".join(f"{name} has {', '.join(run)}" for name, run in zip(names, runs, strict=True))
    raise UserError(f"Not every run has {wanted or 'one and the same task'}: {held}.")


def _pooled(text: str) -> ByTask:
    """Reads R, R@STEP or R@BASELINE, or several of them joined by +."""
    places = (text, re.sub(r"@[^@+]*$", "", text))
    whole = any(RunFolder(place).path.is_dir() for place in places)
    parts = [text] if whole else text.split("+")
    runs = [_one(part) for part in parts]
    tasks = [task for task in runs[0] if all(task in run for run in runs)]
    if not tasks:
        raise UserError(f"The runs of {text} have no task in common.")
    pooled = {
        task: functools.reduce(Contender.joined, (run[task] for run in runs)) for task in tasks
    }
    if any(len(set(one.files)) < len(one.files) for one in pooled.values()):
        raise UserError(f"{text} names a run twice, which would understate the seeds' spread.")
    return {task: dataclasses.replace(one, name=text) for task, one in pooled.items()}


def _one(text: str) -> ByTask:
    run, part = text, ""
    if "@" in text and not RunFolder(text).path.is_dir():
        run, _, part = text.rpartition("@")
    folder, result = RunFolder(run), _result(run)
    if "steps" in result:
        return _step(folder, result, run, part)
    found = {}
    for name, task in result["tasks"].items():
        if (part or OWN) not in task["trainings"]:
            labels = [f"{run}@{label}" for label in task["trainings"] if label != OWN]
            raise UserError(
                f"{text}: only a continual run has steps, and {run} has no baseline {part!r}. "
                f"It offers {', '.join([run, *labels])}."
            )
        trainings = task["trainings"][part or OWN]
        own = Contender.of_trainings(text, folder, trainings, task["metric"])
        found[name] = dataclasses.replace(
            own, run=folder.path, task=name, baseline=(part or OWN) != OWN
        )
    return found


def _step(folder: RunFolder, result: Mapping[str, Any], run: str, part: str) -> ByTask:
    steps = result["step_details"]
    if part and part not in map(str, range(1, len(steps) + 1)):
        raise UserError(f"{run}@{part}: that run has the steps 1 to {len(steps)}.")
    number = int(part or len(steps))
    cells = {step["task"]: step["cell"] for step in steps[:number]}
    step = steps[number - 1]
    return {
        name: Contender(
            run,
            scores["metric"],
            (cells[name] if step["rescore_cell"] == "own" else step["cell"],),
            (folder.examples(name, number),),
            (folder.path,),
            folder.path,
            name,
        )
        for name, scores in step["scores"].items()
        if scores
    }


def _result(run: str) -> dict[str, Any]:
    folder = RunFolder(run)
    if not run or not folder.identity.is_file():
        raise UserError(f"There is no casmas run in {run!r}.")
    if not folder.result.exists():
        raise UserError(f"The run in {run} has not finished. Its command, given again, resumes it.")
    result = read_json(folder.result)
    if result["command"] == "tune":
        raise UserError(
            f"{run} tuned settings, and keeps no answers. Train with "
            f"--flagfile={folder.best_flags}, and compare that run."
        )
    return result
