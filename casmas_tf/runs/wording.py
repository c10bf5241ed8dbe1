"""A result in words, the same in the terminal and in the report."""

from collections.abc import Mapping
from typing import Any


def score_rows(task: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The scores of one task of a result, each under its heading."""
    metric = task["metric"]
    low, high = task["test_interval"][metric]
    rows = [
        (
            f"Test {metric}",
            f"{task['test'][metric]:.1f} (95% interval {low:.1f} to {high:.1f}, "
            f"{task['examples']['test']:,} examples from {task['origins']['test']})",
        ),
        ("Majority class", f"{task['majority'][metric]:.1f} (always {task['majority']['label']})"),
    ]
    if "validation" in task:
        chosen = f"the best epoch, {task['best_epoch']} of {len(task['history'])}"
        rows.append(("Validation", f"{task['validation'][metric]:.1f} ({chosen})"))
    return rows


def cautions(task: Mapping[str, Any]) -> list[str]:
    """What a reader should know before trusting the scores."""
    metric, notes = task["metric"], []
    if task["test_interval"][metric][0] <= task["majority"][metric]:
        notes.append("The model is not clearly better than always answering the majority class.")
    if task.get("selected_on_test"):
        notes.append("The test split also chose the model (--select_on_dev), so it is optimistic.")
    if task.get("skipped_steps"):
        notes.append(f"{task['skipped_steps']:,} training steps were not finite, and were skipped.")
    return notes
