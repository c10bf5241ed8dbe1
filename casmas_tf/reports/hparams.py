"""TensorBoard's HParams: a row for each trial and each trained model, and a run's verdict."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from casmas_tf import cluster
from casmas_tf.reports import markdown
from casmas_tf.reports.headlines import headlines
from casmas_tf.reports.models import model_text
from casmas_tf.reports.tensorboard import Board
from casmas_tf.runs.comparison import OWN
from casmas_tf.runs.records import ModelTrial, RunResult
from casmas_tf.settings import FitSettings

Values = dict[str, Any]
_SHOWN = ("units", "learning_rate", "dropout", "batch_size", "retrain_epochs", "embeddings", "seed")


def log_trial(folder: Path, trial: ModelTrial, latency_ms: float | None) -> None:
    """Writes a model search's trial as a run of its own, with its choices and its curves."""
    place = folder / f"trial-{trial['number']}"
    if cluster.is_chief():  # A resumed search shows its earlier trials again.
        shutil.rmtree(place, ignore_errors=True)
    board, about = Board(place), {name: trial.get(name) for name in ("cell", "origin", "outcome")}
    values = {"task": ", ".join(trial["by_task"]), "model": "trial", **about, **trial["choices"]}
    board.hparams(values, str(place))
    for task, training in trial["by_task"].items():
        group = task if len(trial["by_task"]) > 1 else "trial"
        for epoch, logs in enumerate(training["history"], start=1):
            board.scalars({f"{group}/{name}": value for name, value in logs.items()}, epoch)
    totals = {"score/validation": trial["score"], "cost/latency_ms": latency_ms}
    totals["cost/weights"] = trial["weights"]
    board.scalars({name: value for name, value in totals.items() if value is not None}, 0)
    board.flush()


def log_result(folder: Path, result: RunResult, settings: FitSettings) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # A resumed run may have logged this before.
    given = {"method": result["method"], **{name: getattr(settings, name) for name in _SHOWN}}
    for name, values, scores in _models(result):
        board = Board(folder / name)
        board.hparams({**given, **values}, f"{folder.parents[1].name}/{name}")
        board.scalars(scores, 0)
        board.flush()
    board = Board(folder)
    lines = [
        line
        for _, title, details in headlines(result)
        for line in (f"**{markdown.as_text(title)}**", *map(markdown.as_text, details))
    ]
    board.text("verdict", "\n\n".join(lines), 0)
    board.flush()


def _models(result: RunResult) -> Iterator[tuple[str, Values, Values]]:
    """Yields the name, the hyperparameters and the scores of each trained model."""
    if result["command"] == "tune":
        tasks = result["tasks"]
        about = {"task": ", ".join(tasks), "cell": "; ".join(t["cell"] for t in tasks.values())}
        for number, trial in enumerate(result["trials"], start=1):
            values = {
                **about,
                "model": "trial",
                **trial["values"],
                "retrain_epochs": trial["epochs"],
            }
            scores = {} if trial["score"] is None else {"score/validation": trial["score"]}
            yield f"trial-{number}", values, scores
        return
    for name, task in result["tasks"].items():
        by_label: Any = task.get("trainings", {"cell": [task]})
        for label, trainings in by_label.items():
            for one in trainings:
                values = {"task": name, "model": label, "cell": one["cell"]}
                if label == OWN and "members" in task:  # Its cell may not even be a member.
                    values["members"] = model_text(task["members"])
                values |= {key: one[key] for key in ("seed", "units") if key in one}
                scores = {f"score/{s}": one[s][task["metric"]] for s in ("validation", "test")}
                seed = f"-seed-{one['seed']}" if len(trainings) > 1 else ""
                yield f"{name}-{label}{seed}", values, scores
