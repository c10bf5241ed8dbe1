"""A continual run in words and tables, the same in the terminal and in the report."""

import re
from collections.abc import Sequence

from casmas_tf.cells.choice import is_network
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.sources import task_title
from casmas_tf.kinds.registry import metric_named
from casmas_tf.reports import wording
from casmas_tf.runs.records import ContinualResult, Step
from casmas_tf.terminal import Rows

_FEW_STEPS = 8
_ADDED = (
    "It was tested only on the added rows, and on any that --keep_rows had kept. To test all its "
    "classes, use casmas evaluate."
)


def series_names(steps: Sequence[Step]) -> list[dict[str, str]]:
    """Returns, for each step, the name under which each task's score is shown.

    A task that is learned again on other examples starts a new series, because its scores from
    then on cannot be compared with its earlier ones.
    """
    names: list[dict[str, str]] = [{}]
    for number, step in enumerate(steps, start=1):
        task, current = step["task"], dict(names[-1])
        same_test = "update" in step and step["update"]["same_test"]
        if task in current and step["scores"][task] and not same_test:
            current[task] = f"{task} (test rows of step {number})"
        names.append(current if task in current else {**current, task: task})
    return names[1:]


def shared_cells(steps: Sequence[Step]) -> dict[str, CellSpec]:
    """Returns the latest cell of each task that runs on the shared weights, in the tasks' order."""
    cells: dict[str, str] = {}
    for step in steps:
        for name in (step["task"], *step.get("retrained", ())):
            cells.pop(name, None)
        if "members" not in step["training"]:
            cells[step["task"]] = step["cell"]
    return {name: CellSpec.parse(cell) for name, cell in cells.items()}


def columns(result: ContinualResult) -> dict[str, str]:
    """Returns the task of each column of `matrix_rows`, by the name of its series."""
    return {s: task for step in series_names(result["step_details"]) for task, s in step.items()}


def matrix_rows(result: ContinualResult) -> Rows:
    """Returns a heading, and then for each step the test score of every task so far.

    It returns nothing for many tasks whose scores have never changed.
    """
    steps, names = result["step_details"], columns(result)
    is_constant = not any(any(gains.values()) for gains in changes(result))
    if is_constant and _FEW_STEPS < len(steps) == len(result["tasks"]):
        return []
    titles = [task_title(s, result["tasks"][task]["synthetic"]) for s, task in names.items()]
    rows = [["Test score after", *titles]]
    for number, (step, series) in enumerate(zip(steps, series_names(steps), strict=True), start=1):
        method = f" ({step['method']})" if step["method"] != result["method"] else ""
        shown = {
            series[name]: metric_named(own["metric"]).text(own["test"][own["metric"]])
            if own
            else "not rescored"
            for name, own in step["scores"].items()
        }
        rows.append([f"{number}  {step['task']}{method}", *(shown.get(n, "") for n in names)])
    return rows


def lost_text(lost: Sequence[str]) -> str:
    """Says which classes a new version of a model lacks."""
    return (
        f"The new model can no longer answer {len(lost)} of the earlier classes: "
        f"{', '.join(lost)}. To keep them, train on a file that has their rows too."
    )


def changes(result: ContinualResult) -> list[dict[str, float]]:
    """Returns, for each step, each earlier task's gain in test score since it was learned."""
    when_learned: dict[str, float] = {}
    gains: list[dict[str, float]] = []
    for step, scores in zip(result["step_details"], result["steps"], strict=True):
        gains.append({})
        for name, score in scores.items():
            if score is not None and name == step["task"]:
                when_learned[name] = score
            elif name == step["task"]:
                when_learned.pop(name, None)
            elif score is not None and name in when_learned:
                metric = metric_named(result["tasks"][name]["metric"])
                gains[-1][name] = metric.gain(score, over=when_learned[name])
    return gains


def summary_rows(result: ContinualResult) -> Rows:
    """Returns the measures of the run as a whole, each as a heading and a text."""
    left_out = [name for name, task in result["tasks"].items() if not task["rescored"]]
    without = f" (without {', '.join(left_out)})" if left_out else ""
    without = " (at an earlier step)" if len(left_out) == len(result["tasks"]) else without
    transfer = result["backward_transfer"]
    rows = [
        ("Method", result["method"]),
        ("Final score", f"{result['final_score']:.1f}{without}"),
        (
            "Backward transfer",
            "no earlier task was rescored" if transfer is None else f"{transfer:+.1f}{without}",
        ),
    ]
    if "forward_transfer" in result:
        rows.append(("Forward transfer", f"{result['forward_transfer']:+.1f}"))
    stored = sum(task["stored_weights"] for task in result["tasks"].values())
    return [*rows, ("Weights stored", f"{stored:,}")]


def size_rows(result: ContinualResult) -> Rows:
    """Returns a heading, and then each task's latest score and its share of the model."""
    rows = []
    for name, task in result["tasks"].items():
        when = "" if task["rescored"] else f" at step {task['scored_in_step']}"
        row = {
            "Task": task_title(name, task["synthetic"]),
            "Metric": metric_named(task["metric"]).title,
            "Test (95% interval)": wording.main_score(task) + when,
            "Constant answer": wording.constant_score(task),
        }
        if "members" not in task:
            row["Units"] = str(task["units"])
            row["New units"] = f"{task['new_units']} of {task['offered_units']}"
        rows.append({**row, "Weights stored": f"{task['stored_weights']:,}"})
    headings = max(map(list, rows), key=len)
    return [headings, *([row.get(heading, "") for heading in headings] for row in rows)]


def reuse_rows(result: ContinualResult) -> Rows:
    """Returns a heading, and then what each ensemble reused, added and gained. Or else nothing."""
    rows = []
    for name, task in result["tasks"].items():
        if (reads := task.get("reads")) is not None:
            step = result["step_details"][task["learned_in_step"] - 1]
            rows.append(
                [
                    name,
                    str(sum(is_network(one) for one in task["members"] if one["weight"])),
                    f"{len(reads)} tasks" if len(reads) > 1 else "".join(reads) or "nothing",
                    f"{task['reused_weights']:,}",
                    f"{task['stored_weights']:,}",
                    metric_named(task["metric"]).text(step["alone"]) if "alone" in step else "",
                    f"{task['forward_transfer']:+.1f}" if "forward_transfer" in task else "",
                ]
            )
    sizes = ["Weights reused", "Weights added"]
    gains = ["Test alone", "Forward transfer"] if "forward_transfer" in result else []
    headings = ["Task", "Networks", "Reads", *sizes, *gains]
    return rows and [headings, *(row[: len(headings)] for row in rows)]


def added_rows(result: ContinualResult) -> Rows:
    """Returns a heading, and then the earlier and the new classes of `--add_to`, if any."""
    rows = [
        [name, group, str(own["classes"]), f"{own['examples']:,}", f"{own['accuracy']:.1f}"]
        for name, task in result["tasks"].items()
        if (added := result["step_details"][task["learned_in_step"] - 1].get("added"))
        for group, own in added["groups"].items()
    ]
    return rows and [["Task", "Group", "Classes", "Test examples", "Accuracy"], *rows]


def removal_lines(result: ContinualResult) -> list[str]:
    if not (removed := result.get("removed")):
        return []
    lines = [f"Removing {', '.join(removed['tasks'])} freed {removed['freed_weights']:,} weights."]
    for name, readers in removed["tasks"].items():
        if readers:
            lines.append(
                f"What {name} taught is still read by {', '.join(readers)}. To be rid of it, "
                "remove those tasks too, and then learn them again."
            )
    return lines


def cautions(result: ContinualResult) -> list[str]:
    """Returns each caution once, with the names of the tasks that it applies to."""
    notes: dict[str, dict[str, list[str]]] = {}
    for name, task in result["tasks"].items():
        step = result["step_details"][task["learned_in_step"] - 1]
        is_tested = task["scored_in_step"] >= task["learned_in_step"]
        cause = "the data was not at hand" if is_tested else "it has no test rows for what changed"
        gone = [] if task["rescored"] else [f"Not rescored, since {cause}."]
        update, added = step.get("update"), [_ADDED] if "added" in step and is_tested else []
        lost = [lost_text(update["lost"])] if update and update["lost"] else []
        for note in (*lost, *gone, *added, *wording.cautions(task)):
            notes.setdefault(re.sub(r"[\d.]+%", "", note), {}).setdefault(note, []).append(name)
    lines = removal_lines(result)
    for (note, names), *others in (alike.items() for alike in notes.values()):
        further = ", ".join(name for _, names in others for name in names)
        ending = further and f" So it is for {further}, with other shares."
        lines.append(f"{', '.join(names)}: {note}{ending}")
    if any(step["rescore_cell"] == "latest" for step in result["step_details"]):
        lines.append(
            "Earlier tasks were scored with the latest task's cell (--rescore_cell=latest). "
            "Their exports have their own."
        )
    return lines
