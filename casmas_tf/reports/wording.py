"""One task's scores in words, the same in the terminal, in the report and on a zoo card."""

from casmas_tf.cells.choice import is_network
from casmas_tf.kinds.records import TaskScores
from casmas_tf.kinds.registry import kind_named, metric_named
from casmas_tf.runs.records import Trained
from casmas_tf.terminal import Rows


def main_score(task: TaskScores) -> str:
    """Returns the test score by the task's main metric, with its interval."""
    name = task["metric"]
    return metric_named(name).text(task["test"][name], task["test_interval"][name])


def constant_score(task: TaskScores) -> str:
    """Returns the test score of always giving the same answer."""
    return metric_named(task["metric"]).text(task["majority"][task["metric"]])


def score_rows(task: TaskScores | Trained) -> Rows:
    """Returns a task's scores, each as a heading and a text."""
    metric, own = metric_named(task["metric"]), kind_named(task["kind"]).wording
    low, high = map(metric.text, task["test_interval"][metric.name])
    main = (
        f"{metric.text(task['test'][metric.name])} (95% interval {low} to {high}, "
        f"{task['examples']['test']:,} examples from {task['origins']['test']})"
    )
    others = [
        f"{other.title} {other.text(task['test'][name]) if name in task['test'] else 'unavailable'}"
        for name in own.reported_metrics(task)
        if (other := metric_named(name)) != metric
    ]
    constant = own.constant_answer(task)
    always = f" (always {constant.answer})" if constant.answer else ""
    rows = [
        (f"Test {metric.title}", main),
        ("Other metrics", ", ".join(others)),
        *own.score_rows(task),
        (constant.heading, constant_score(task) + always),
        ("Validation", _validation_text(task) if "history" in task else ""),  # type: ignore[arg-type]
        ("Teacher", teacher_text(task)),
    ]
    return [row for row in rows if row[1]]


def answers_table(task: TaskScores) -> Rows:
    """Returns the kind's table about the test answers, such as a confusion matrix."""
    return kind_named(task["kind"]).wording.answers_table(task)


def beats_a_constant(task: TaskScores) -> bool:
    name = task["metric"]
    return metric_named(name).clearly_better(
        task["test_interval"][name], than=task["majority"][name]
    )


def cautions(task: TaskScores | Trained) -> list[str]:
    """Returns what a reader should know before trusting a task's scores."""
    own = kind_named(task["kind"]).wording
    notes = [*task.get("notes", ()), *own.cautions(task)]
    if not beats_a_constant(task):
        constant = own.constant_answer(task).phrase
        notes.append(f"The model is not clearly better than always answering {constant}.")
    if task["selected_on_test"]:
        notes.append(
            "The test rows are the validation rows, which also chose the model, so the score is "
            "optimistic. That is so under --select_on_dev, and in an estimator's fit."
        )
    if skipped := task.get("skipped_steps"):
        notes.append(f"{skipped:,} training steps were not finite, and were skipped.")
    return notes


def training_curves(task: TaskScores) -> dict[str, str]:
    """Returns the title of each training log that is worth drawing, by the log's name."""
    titles = {task["metric"]: metric_named(task["metric"]).title}
    if chooser := kind_named(task["kind"]).wording.epoch_chosen_by:
        titles.update([chooser])
    validation = {f"validation_{name}": f"Validation {title}" for name, title in titles.items()}
    return {
        "loss": "Training loss",
        "validation_loss": "Validation loss",
        **validation,
        "units": "Units",
    }


def chance_levels(task: TaskScores) -> dict[str, float]:
    """Returns what a constant answer scores, under the name of the log to draw it in."""
    return {f"validation_{task['metric']}": task["majority"][task["metric"]]}


def _validation_text(task: Trained) -> str:
    chosen = f"the best epoch, {task['best_epoch']} of {len(task['history'])}"
    if "members" in task or not is_network(task):
        chosen = "optimistic, because this split chose the model"
    elif chooser := kind_named(task["kind"]).wording.epoch_chosen_by:
        chosen += f", by the {chooser[1]}"
    return f"{metric_named(task['metric']).text(task['validation'][task['metric']])} ({chosen})"


def teacher_text(task: TaskScores) -> str:
    if "teacher" not in task:
        return ""
    teacher, metric = task["teacher"], metric_named(task["metric"])
    text = teacher["name"]
    if "test" in teacher:
        text += f", whose test {metric.title} is {metric.text(teacher['test'][metric.name])}"
    if teacher["unlabelled"]:
        text += f", with {teacher['unlabelled']:,} unlabelled examples"
    return text
