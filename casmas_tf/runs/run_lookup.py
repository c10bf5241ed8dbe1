"""Finds the contenders that the arguments of `casmas compare` name, such as R@2 or R1+R2."""

import dataclasses
import functools
import re
from collections.abc import Sequence

from casmas_tf.errors import UserError, suggestion
from casmas_tf.runs.comparison import OWN, Contender
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ContinualResult, TrainResult

ByTask = dict[str, Contender]


def find_contenders(names: Sequence[str], task: str) -> dict[str, list[Contender]]:
    """Returns the contenders on `task`, or else on every task that all runs have.

    A single run is joined by its baselines.
    """
    if len(names) == 1:
        names = [*names, *_baselines(names[0])]
    return _common_tasks(names, [_pooled(name) for name in names], task)


def _baselines(run: str) -> list[str]:
    result = _result(run) if RunFolder(run).path.is_dir() else None
    tasks = result["tasks"].values() if result and result["command"] != "continual" else ()
    labels = {label: None for task in tasks for label in task["trainings"] if label != OWN}
    if not labels:
        _pooled(run)
        raise UserError(f"compare needs a second run, since {run} has no baseline.")
    return [f"{run}@{label}" for label in labels]


def _common_tasks(
    names: Sequence[str], runs: Sequence[ByTask], wanted: str
) -> dict[str, list[Contender]]:
    """Matches tasks by name. If a run has only one task, its name does not have to match."""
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
    if result["command"] == "continual":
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
        own = Contender.of_trainings(text, folder, trainings, task)
        found[name] = dataclasses.replace(
            own, run=folder.path, task=name, baseline=(part or OWN) != OWN
        )
    return found


def _step(folder: RunFolder, result: ContinualResult, run: str, part: str) -> ByTask:
    steps = result["step_details"]
    if part and part not in map(str, range(1, len(steps) + 1)):
        raise UserError(f"{run}@{part}: that run has the steps 1 to {len(steps)}.")
    number = int(part or len(steps))
    cells = {step["task"]: step["cell"] for step in steps[:number]}
    step = steps[number - 1]
    return {
        name: Contender(
            run,
            scores["kind"],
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


def _result(run: str) -> TrainResult | ContinualResult:
    folder = RunFolder(run)
    if not run or not folder.identity.is_file():
        raise UserError(f"There is no casmas run in {run!r}.")
    if not folder.result.exists():
        raise UserError(f"The run in {run} has not finished. Its command, given again, resumes it.")
    result = folder.read_result()
    if result["command"] == "tune":
        raise UserError(
            f"{run} tuned settings, and keeps no answers. Train with "
            f"--flagfile={folder.best_flags}, and compare that run."
        )
    return result
