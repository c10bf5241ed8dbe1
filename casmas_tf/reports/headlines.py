"""The verdict with which a report begins."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from casmas_tf.data.sources import task_title
from casmas_tf.reports import verdicts, wording

Result = Mapping[str, Any]


class Headline(NamedTuple):
    """`tone` is "good", "plain" or "bad"."""

    tone: str
    title: str
    details: list[str]


def headlines(result: Result) -> list[Headline]:
    """One for each task that was trained by itself, or one for a sequence or a tuning."""
    if result["command"] == "continual":
        return [_of_sequence(result)]
    if result["command"] == "tune":
        first, *others = verdicts.tuning_notes(result)
        return [Headline("plain", first, others)]
    return [_of_task(name, task, "search" in result) for name, task in result["tasks"].items()]


def changes(result: Result) -> list[dict[str, float]]:
    """For each step, how far each earlier task's test score has moved since it was learned."""
    learned: dict[str, float] = {}
    moved = []
    for step, scores in zip(result["step_details"], result["steps"], strict=True):
        learned[step["task"]] = scores[step["task"]]
        earlier = [name for name in scores if name != step["task"] and scores[name] is not None]
        moved.append({name: scores[name] - learned[name] for name in earlier})
    return moved


def _of_task(name: str, task: Result, searched: bool) -> Headline:
    metric, rows = task["metric"], task["comparison"]
    score = verdicts.with_interval(task["test"][metric], task["test_interval"][metric])
    details = [
        f"On {task_title(name, task['synthetic'])}, the test {wording.metric_name(metric)} is "
        f"{score}. A constant answer gets {task['majority'][metric]:.1f}.",
        *verdicts.verdicts(rows, "The cell"),
    ]
    sure = {r["name"]: r["lead"]["value"] > 0 for r in rows[1:] if r["lead"]["significant"]}
    if not wording.beats_a_constant(task):
        return Headline("bad", "The model is not clearly better than a constant answer", details)
    if len(rows) == 1:
        title = (
            "No baseline says whether the search helped" if searched else "The model has learned"
        )
        return Headline("plain", title, details)
    if better := [other for other, ahead in sure.items() if not ahead]:
        lead = "The search did not help: " if searched else ""
        return Headline("bad", f"{lead}{' and '.join(better)} did better", details)
    if len(sure) == len(rows) - 1:
        subject = "The searched cell" if searched else "The cell"
        return Headline("good", f"{subject} beat {' and '.join(sure)}", details)
    title = "No clear gain from the search" if searched else "No clear lead over the baselines"
    return Headline("plain", title, details)


def _of_sequence(result: Result) -> Headline:
    moved, transfer = changes(result)[-1], result["backward_transfer"]
    details = [" ".join(f"{heading}: {text}." for heading, text in wording.sequence_rows(result))]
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
