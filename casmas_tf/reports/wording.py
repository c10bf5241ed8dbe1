"""A result in words, the same in the terminal and in the report."""

import math
from collections.abc import Mapping
from typing import Any

from casmas_tf.data.sources import task_title
from casmas_tf.kinds.captions.meteor import REMEDY
from casmas_tf.settings.tasks import SCORE_METRICS

_ENOUGH_TO_RANK = 1000
_LOPSIDED_SHARE, _LOPSIDED_RATIO = 0.75, 10
_CLASSES_IN_A_MATRIX = 12
_TEXT_METRIC_NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
    "f1": "F1",
    "matthews": "Matthews correlation",
    "auc": "AUC",
    "accuracy_f1": "mean of accuracy and F1",
    "accuracy_macro_f1": "mean of accuracy and macro-F1",
    "correlation": "mean correlation",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "gender_parity": "gender parity",
}
METRIC_NAMES = {
    "bleu4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "meteor": "METEOR",
    "mean": "Mean",
}
NO_METEOR = f"METEOR is unavailable without Java, so the mean is of three metrics. {REMEDY}"


def metric_name(metric: str) -> str:
    return {**METRIC_NAMES, **_TEXT_METRIC_NAMES}.get(metric, metric)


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
    trivial, answer = task["majority"][metric], task["majority"].get("label")
    keys = METRIC_NAMES if metric == "cider" else task["test"]
    others = [f"{metric_name(k)} {score_text(task['test'].get(k))}" for k in keys if k != metric]
    rows += [("Other metrics", ", ".join(others))] * bool(others)
    rows += [("Positive class", task.get("positive", ""))] * ("f1" in task["test"])
    always = f'"{answer}"' if metric == "cider" else answer
    rows.append(
        (_trivial_answer(metric)[0], f"{trivial:.1f}" + f" (always {always})" * bool(answer))
    )
    if "validation" in task:
        chosen = f"the best epoch, {task['best_epoch']} of {len(task['history'])}"
        chosen += ", by the mean of the metrics" * (metric == "cider")
        rows.append(("Validation", f"{task['validation'][metric]:.1f} ({chosen})"))
    return [*rows, ("Teacher", teacher_text(task))] if "teacher" in task else rows


def teacher_text(task: Mapping[str, Any]) -> str:
    teacher, metric = task["teacher"], task["metric"]
    text = teacher["name"]
    if "test" in teacher:
        text += f", whose test {metric_name(metric)} is {teacher['test'][metric]:.1f}"
    return text + f", with {teacher['unlabelled']:,} unlabelled examples" * bool(
        teacher["unlabelled"]
    )


def _trivial_answer(metric: str) -> tuple[str, str]:
    """As a heading, and in a sentence."""
    if metric == "cider":
        return "Constant caption", "one caption"
    if metric in SCORE_METRICS:
        return "Constant score", "one score"
    return "Majority class", "the majority class"


def confusion_rows(task: Mapping[str, Any]) -> list[list[str]]:
    """The test split's confusion matrix, or of many classes its commonest mistakes."""
    counts = {(one["label"], one["predicted"]): one["count"] for one in task.get("confusion", ())}
    classes = list(dict.fromkeys(name for side in zip(*counts, strict=True) for name in side))
    if len(classes) > _CLASSES_IN_A_MATRIX:
        mistakes = sorted((cell for cell in counts if cell[0] != cell[1]), key=lambda c: -counts[c])
        listed = [[*cell, f"{counts[cell]:,}"] for cell in mistakes[:_CLASSES_IN_A_MATRIX]]
        return [["Label", "Mistaken for", "Examples"], *listed]
    rows = []
    for label in classes:
        row = [counts.get((label, guess), 0) for guess in classes]
        recall = f"{100 * counts.get((label, label), 0) / sum(row):.1f}" if sum(row) else ""
        rows.append([label, *(f"{count:,}" for count in row), recall])
    return [["Label \\ predicted", *classes, "Recall"], *rows] if rows else []


def lopsided_cautions(metric: str, sizes: Mapping[str, int]) -> list[str]:
    """From the number of training examples in each class."""
    if metric != "accuracy" or not sizes:
        return []
    common, rare = max(sizes, key=sizes.__getitem__), min(sizes, key=sizes.__getitem__)
    most, least = (sizes[name] / sum(sizes.values()) for name in (common, rare))
    if most < _LOPSIDED_SHARE and most < _LOPSIDED_RATIO * least:
        return []
    return [
        f"Accuracy can mislead here: {most:.1%} of the training examples are {common}, and "
        f"{least:.1%} are {rare}. Try --metric=macro_f1 with --class_weights=balanced."
    ]


def score_text(score: float | None) -> str:
    return "unavailable" if score is None else f"{score:.1f}"


def beats_a_constant(task: Mapping[str, Any]) -> bool:
    return task["test_interval"][task["metric"]][0] > task["majority"][task["metric"]]


def cautions(task: Mapping[str, Any]) -> list[str]:
    """What a reader should know before trusting the scores."""
    metric = task["metric"]
    notes = lopsided_cautions(metric, task.get("class_sizes", {}))
    if not beats_a_constant(task):
        trivial = _trivial_answer(metric)[1]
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


def origin_text(result: Mapping[str, Any], name: str) -> str:
    """How the task came by its cell and its weights."""
    if "steps" in result:
        order = " → ".join(step["task"] for step in result["step_details"])
        step = result["tasks"][name]["learned_in_step"]
        return f"Continual search under {result['method']}, step {step} of {order}"
    found = f"Search by {search_text(result)}" if "search" in result else "A given cell"
    taught = ", with a teacher" * ("teacher" in result["tasks"][name])
    return f"{found}; then trained on {name} from scratch{taught}"


def training_curves(metric: str) -> dict[str, str]:
    """The logs to draw where a training has them, with their titles."""
    return {
        "loss": "Training loss",
        f"validation_{metric}": f"Validation {metric_name(metric)}",
        "validation_mean": "Validation mean of the metrics",
        "units": "Units",
    }


def search_curves(search: Mapping[str, Any]) -> dict[str, str]:
    """The logs to draw, with their titles."""
    own = {f"reward/{name}": f"Reward on {name}" for name in search["validation_examples"]}
    entropy = "Entropy of the controller (nats)"
    return {"loss": "Training loss", "reward": "Reward", **own, "entropy": entropy}


def ranking_rows(search: Mapping[str, Any]) -> list[list[str]]:
    """A heading, then the best cells under shared weights."""
    ranking = search["ranking"]
    return [
        [f"Best of {len(ranking)} distinct cells", "Validation, shared weights"],
        *([entry["cell"], f"{entry['shared_weight_score']:.1f}"] for entry in ranking[:5]),
    ]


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
        [
            *("Task", "Metric", "Test (95% interval)", "Constant answer"),
            *("Units", "New units", "Weights stored"),
        ]
    ]
    for name, task in result["tasks"].items():
        metric = task["metric"]
        low, high = task["test_interval"][metric]
        when = f" at step {task['scored_in_step']}" * (not task["rescored"])
        rows.append(
            [
                task_title(name, task["synthetic"]),
                metric_name(metric),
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
