"""The verdict with which a report begins."""

from typing import NamedTuple

from casmas_tf.cells.member_types import FROZEN_HEAD, LINEAR_MODEL
from casmas_tf.data.sources import task_title
from casmas_tf.errors import abridged
from casmas_tf.kinds.registry import metric_named
from casmas_tf.reports import models, sequences, trials, verdicts, wording
from casmas_tf.runs.records import ComparedTask, ContinualResult, RunResult


class Headline(NamedTuple):
    """A verdict and its evidence. The `tone` is "good", "plain" or "bad", and sets its colour."""

    tone: str
    title: str
    details: list[str]


def headlines(result: RunResult) -> list[Headline]:
    """Returns a headline for each separately trained task, or one for a continual run or tuning."""
    if result["command"] == "continual":
        return [_of_sequence(result)]
    if result["command"] == "tune":
        first, *others = trials.notes(result)
        return [Headline("plain", first, others)]
    return [_of_task(name, task, "search" in result) for name, task in result["tasks"].items()]


def _of_task(name: str, task: ComparedTask, searched: bool) -> Headline:
    metric, rows = metric_named(task["metric"]), task["comparison"]
    split = "validation" if task["selected_on_test"] else "test"
    details = [
        f"On {task_title(name, task['synthetic'])}, the {split} {metric.title} is "
        f"{wording.main_score(task)}. A constant answer gets {wording.constant_score(task)}.",
        *verdicts.verdicts(rows, f"The {models.own_name(task)}"),
    ]
    sure = {r["name"]: r["lead"]["value"] > 0 for r in rows[1:] if r["lead"]["significant"]}
    if not wording.beats_a_constant(task):
        return Headline("bad", "The model is not clearly better than a constant answer", details)
    if better := [other for other, ahead in sure.items() if not ahead]:
        lead = "The search did not help: " if searched else ""
        return Headline("bad", f"{lead}{' and '.join(better)} did better", details)
    if searched and models.is_linear_alone(task):
        details.append(models.linear_alone_text(task))
        return Headline("plain", "The linear model alone did best", details)
    if len(rows) == 1:
        title = (
            "No baseline says whether the search helped" if searched else "The model has learned"
        )
        return Headline("plain", title, details)
    if len(sure) == len(rows) - 1:
        subject = f"The {'searched ' if searched else ''}{models.own_name(task)}"
        title = f"{subject} beat {' and '.join(sure)}"
        if missing := " or ".join(_missing_baselines(task)):
            return Headline("plain", f"{title}, but was not compared with {missing}", details)
        return Headline("good", title, details)
    if sure and "members" in task:
        rest = " and ".join(row["name"] for row in rows[1:] if row["name"] not in sure)
        return Headline(
            "plain", f"The model beat {' and '.join(sure)}, but not clearly {rest}", details
        )
    title = "No clear gain from the search" if searched else "No clear lead over the baselines"
    return Headline("plain", title, details)


def _missing_baselines(task: ComparedTask) -> list[str]:
    """A model with a pretrained encoder is good only if it beats the two that need no search."""
    needed = [LINEAR_MODEL.name, FROZEN_HEAD.name] if "encoder" in task else []
    compared = [row["name"] for row in task["comparison"][1:]]
    compared += [] if "members" in task else [task["cell"]]
    return [name for name in needed if name not in compared]


def _of_sequence(result: ContinualResult) -> Headline:
    moved, transfer = sequences.changes(result)[-1], result["backward_transfer"]
    details = [" ".join(f"{heading}: {text}." for heading, text in sequences.summary_rows(result))]
    step = result["step_details"][-1]
    if "update" in step and (lost := step["update"]["lost"]):
        title = f"The update of {step['task']} has lost {len(lost)} of its classes"
        return Headline("bad", title, [sequences.lost_text(lost), *details])
    if transfer is None and "added" in step:
        count = len(step["added"]["new_classes"])
        classes = f", with {count} new {'class' if count == 1 else 'classes'}" if count else ""
        return Headline("plain", f"{step['task']} has learned the new rows{classes}", details)
    if names := step.get("relabelled"):
        changes = [
            f"{old} is now {new}" if new else f"{old} is dropped" for old, new in names.items()
        ]
        return Headline("plain", f"In {step['task']}, {abridged(changes)}", details)
    if transfer is None:
        return Headline("plain", "No earlier task was scored again", details)
    if not any(moved.values()):
        return Headline("good", "No earlier task's score has changed", details)
    worst = min(moved, key=moved.__getitem__)
    if moved[worst] >= 0:
        return Headline("good", "No earlier task has lost any of its score", details)
    details.append(f"{worst} has lost the most since it was learned: {-moved[worst]:.1f}.")
    side = "lost" if transfer < 0 else "gained"
    title = f"Earlier tasks have {side} {abs(transfer):.1f} points on average"
    return Headline("bad" if transfer < 0 else "plain", title, details)
