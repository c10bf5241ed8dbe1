"""A result in words, the same in the terminal and in the report."""

import math
from collections.abc import Mapping
from typing import Any

from casmas_tf.data.sources import task_title
from casmas_tf.metrics.meteor import REMEDY

_ENOUGH_TO_RANK = 1000
METRIC_NAMES = {
    "bleu4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "meteor": "METEOR",
    "mean": "Mean",
}
NO_METEOR = f"METEOR is unavailable without Java, so the mean is of three metrics. {REMEDY}"


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric)


def score_rows(task: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The scores of one task of a result, each under its heading."""
    metric = task["metric"]
    low, high = task["test_interval"][metric]
    rows = [
        (
            f"Test {metric_name(metric)}",
            f"{task['test'][metric]:.1f} (95% interval {low:.1f} to {high:.1f}, "
            f"{task['examples']['test']:,} examples from {task['origins']['test']})",
        ),
    ]
    trivial, answer = task["majority"][metric], task["majority"]["label"]
    if metric == "cider":
        others = {
            name: task["test"].get(key) for key, name in METRIC_NAMES.items() if key != metric
        }
        rows.append(("Other metrics", ", ".join(f"{n} {score_text(s)}" for n, s in others.items())))
        rows.append(("Constant caption", f'{trivial:.1f} (always "{answer}")'))
    else:
        rows.append(("Majority class", f"{trivial:.1f} (always {answer})"))
    if "validation" in task:
        chosen = f"the best epoch, {task['best_epoch']} of {len(task['history'])}"
        rows.append(("Validation", f"{task['validation'][metric]:.1f} ({chosen})"))
    return rows


def score_text(score: float | None) -> str:
    return "unavailable" if score is None else f"{score:.1f}"


def cautions(task: Mapping[str, Any]) -> list[str]:
    """What a reader should know before trusting the scores."""
    metric, notes = task["metric"], []
    if task["test_interval"][metric][0] <= task["majority"][metric]:
        trivial = "one caption" if metric == "cider" else "the majority class"
        notes.append(f"The model is not clearly better than always answering {trivial}.")
    if metric == "cider" and "meteor" not in task["test"]:
        notes.append(NO_METEOR)
    if task.get("selected_on_test"):
        notes.append("The test split also chose the model (--select_on_dev), so it is optimistic.")
    if task.get("skipped_steps"):
        notes.append(f"{task['skipped_steps']:,} training steps were not finite, and were skipped.")
    return notes


def ranking_cautions(validation_sizes: Mapping[str, int]) -> list[str]:
    """The 95% margin where examples vary by 50 points, as right and wrong answers do at most."""
    return [
        f"The validation split of {name} is too small to rank cells well: {size:,} examples leave "
        f"a score uncertain by about {98 / math.sqrt(size):.0f} points, more than most cells "
        "differ."
        for name, size in validation_sizes.items()
        if size < _ENOUGH_TO_RANK
    ]


def search_cautions(result: Mapping[str, Any]) -> list[str]:
    searches = [result["search"], *result.get("single_task_searches", {}).values()]
    return ranking_cautions(
        {name: size for one in searches for name, size in one["validation_examples"].items()}
    )


def search_text(result: Mapping[str, Any]) -> str:
    search = result["search"]
    rounds, names = search["shortlist"], list(search["validation_examples"])
    ranked = "1 cell" if len(search["ranking"]) == 1 else f"{len(search['ranking'])} cells"
    text = f"{search['strategy']} on {' + '.join(names)}, {ranked} ranked"
    return text + (f", {len(rounds[0]['ranking'])} trained alone" if rounds else "")


def search_curves(search: Mapping[str, Any]) -> dict[str, str]:
    """The logs to draw, with their titles."""
    own = {f"reward/{name}": f"Reward on {name}" for name in search["validation_examples"]}
    entropy = "Entropy of the controller (nats)"
    return {"loss": "Training loss", "reward": "Reward", **own, "entropy": entropy}


def shortlist_rows(search: Mapping[str, Any]) -> list[list[str]]:
    """A heading, then each cell's score in the rounds that it reached, the winner first."""
    rounds = [
        {e["cell"]: f"{e['score']:.1f}" for e in one["ranking"]} for one in search["shortlist"]
    ]
    cells = dict.fromkeys(cell for scores in reversed(rounds) for cell in scores)
    return [
        ["Cell", *(f"Epoch {one['epochs']}" for one in search["shortlist"])],
        *([cell, *(scores.get(cell, "") for scores in rounds)] for cell in cells),
    ]


def matrix_rows(result: Mapping[str, Any]) -> list[list[str]]:
    """A heading, then each step's test score of every task so far."""
    names = list(dict.fromkeys(step["task"] for step in result["step_details"]))
    titles = [task_title(name, result["tasks"][name]["synthetic"]) for name in names]
    rows = [["Test score after", *titles]]
    for number, (step, scores) in enumerate(
        zip(result["step_details"], result["steps"], strict=True)
    ):
        other = f" ({step['method']})" * (step["method"] != result["method"])
        shown = {
            name: "not rescored" if score is None else f"{score:.1f}"
            for name, score in scores.items()
        }
        rows.append([f"{number + 1}  {step['task']}{other}", *(shown.get(n, "") for n in names)])
    return rows


def sequence_rows(result: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The measures of a continual run as a whole."""
    tasks, transfer = result["tasks"], result["backward_transfer"]
    left_out = [name for name, task in tasks.items() if not task["rescored"]]
    without = f" (without {', '.join(left_out)})" * bool(left_out)
    return [
        ("Method", result["method"]),
        ("Final score", f"{result['final_score']:.1f}{without}"),
        (
            "Backward transfer",
            "no earlier task was rescored" if transfer is None else f"{transfer:+.1f}{without}",
        ),
    ]


def size_rows(result: Mapping[str, Any]) -> list[list[str]]:
    """A heading, then each task's latest score and what it takes of the model."""
    rows = [
        ["Task", "Test (95% interval)", "Constant answer", "Units", "New units", "Weights stored"]
    ]
    for name, task in result["tasks"].items():
        metric = task["metric"]
        low, high = task["test_interval"][metric]
        when = f" at step {task['scored_in_step']}" * (not task["rescored"])
        rows.append(
            [
                task_title(name, task["synthetic"]),
                f"{task['test'][metric]:.1f} ({low:.1f} to {high:.1f}){when}",
                f"{task['majority'][metric]:.1f}",
                str(task["units"]),
                f"{task['new_units']} of {task['offered_units']}",
                f"{task['stored_weights']:,}",
            ]
        )
    return rows


def sequence_cautions(result: Mapping[str, Any]) -> list[str]:
    notes: dict[str, list[str]] = {}
    for name, task in result["tasks"].items():
        gone = [] if task["rescored"] else ["Not rescored, since the data was not at hand."]
        for note in (*gone, *cautions(task)):
            notes.setdefault(note, []).append(name)
    lines = [f"{', '.join(names)}: {note}" for note, names in notes.items()]
    if any(step["rescore_cell"] == "latest" for step in result["step_details"]):
        lines.append(
            "Earlier tasks were scored with the latest task's cell (--rescore_cell=latest). "
            "Their exports have their own."
        )
    return lines
