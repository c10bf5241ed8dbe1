"""A continual run in words and tables, the same in the terminal and in the report."""

from collections.abc import Sequence

from casmas_tf.data.sources import task_title
from casmas_tf.kinds.registry import metric_named
from casmas_tf.reports import wording
from casmas_tf.runs.records import ContinualResult, Step
from casmas_tf.terminal import Rows


def series_names(steps: Sequence[Step]) -> list[dict[str, str]]:
    """Returns, for each step, the name under which each task's score is shown.

    A task that is learned again on other examples starts a new series, because its scores from
    then on cannot be compared with its earlier ones.
    """
    names: list[dict[str, str]] = [{}]
    for number, step in enumerate(steps, start=1):
        task, current = step["task"], dict(names[-1])
        if task in current and not ("update" in step and step["update"]["same_test"]):
            current[task] = f"{task} (test rows of step {number})"
        names.append(current if task in current else {**current, task: task})
    return names[1:]


def columns(result: ContinualResult) -> dict[str, str]:
    """Returns the task of each column of `matrix_rows`, by the name of its series."""
    return {s: task for step in series_names(result["step_details"]) for task, s in step.items()}


def matrix_rows(result: ContinualResult) -> Rows:
    """Returns a heading, and then for each step the test score of every task so far."""
    steps, names = result["step_details"], columns(result)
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
            elif score is not None:
                metric = metric_named(result["tasks"][name]["metric"])
                gains[-1][name] = metric.gain(score, over=when_learned[name])
    return gains


def summary_rows(result: ContinualResult) -> Rows:
    """Returns the measures of the run as a whole, each as a heading and a text."""
    left_out = [name for name, task in result["tasks"].items() if not task["rescored"]]
    without = f" (without {', '.join(left_out)})" if left_out else ""
    transfer = result["backward_transfer"]
    return [
        ("Method", result["method"]),
        ("Final score", f"{result['final_score']:.1f}{without}"),
        (
            "Backward transfer",
            "no earlier task was rescored" if transfer is None else f"{transfer:+.1f}{without}",
        ),
    ]


def size_rows(result: ContinualResult) -> Rows:
    """Returns a heading, and then each task's latest score and its share of the model."""
    scores = ["Task", "Metric", "Test (95% interval)", "Constant answer"]
    rows = [[*scores, "Units", "New units", "Weights stored"]]
    for name, task in result["tasks"].items():
        when = "" if task["rescored"] else f" at step {task['scored_in_step']}"
        rows.append(
            [
                task_title(name, task["synthetic"]),
                metric_named(task["metric"]).title,
                wording.main_score(task) + when,
                wording.constant_score(task),
                str(task["units"]),
                f"{task['new_units']} of {task['offered_units']}",
                f"{task['stored_weights']:,}",
            ]
        )
    return rows


def cautions(result: ContinualResult) -> list[str]:
    """Returns each caution once, with the names of the tasks that it applies to."""
    notes: dict[str, list[str]] = {}
    for name, task in result["tasks"].items():
        gone = [] if task["rescored"] else ["Not rescored, since the data was not at hand."]
        update = result["step_details"][task["learned_in_step"] - 1].get("update")
        lost = [lost_text(update["lost"])] if update and update["lost"] else []
        for note in (*lost, *gone, *wording.cautions(task)):
            notes.setdefault(note, []).append(name)
    lines = [f"{', '.join(names)}: {note}" for note, names in notes.items()]
    if any(step["rescore_cell"] == "latest" for step in result["step_details"]):
        lines.append(
            "Earlier tasks were scored with the latest task's cell (--rescore_cell=latest). "
            "Their exports have their own."
        )
    return lines
