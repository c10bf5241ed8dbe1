"""A tuning in words and tables, the same in the terminal and in the report."""

import math

from casmas_tf.kinds.registry import metric_named
from casmas_tf.metrics.metric import Metric, mean_metric
from casmas_tf.runs.records import Trial, TuneResult
from casmas_tf.terminal import Rows


def table(result: TuneResult) -> Rows:
    """Returns a heading, and then every trial, best first."""
    names, metric = list(result["best"]["values"]), _metric(result)

    def merit(entry: tuple[int, Trial]) -> float:
        return -math.inf if entry[1]["score"] is None else metric.oriented(entry[1]["score"])

    return [
        ["Trial", *names, "Epochs", "Validation"],
        *(
            [
                "1 (as given)" if number == 1 else str(number),
                *(f"{trial['values'][name]:g}" for name in names),
                str(trial["epochs"]),
                "diverged" if trial["score"] is None else metric.text(trial["score"]),
            ]
            for number, trial in sorted(enumerate(result["trials"], 1), key=merit, reverse=True)
        ),
    ]


def notes(result: TuneResult) -> list[str]:
    """Returns the verdict, followed by any cautions."""
    best, given, metric = result["best"], result["trials"][0]["score"], _metric(result)
    if best["trial"] == 1:
        found = ["No trial beat the settings as given."]
    else:
        gain = ""
        if given is not None and best["score"] is not None:
            side = "above" if best["score"] >= given else "below"
            gain = f" {metric.text(abs(best['score'] - given))} {side} the settings as given,"
        found = [
            f"Trial {best['trial']} is{gain} the best of {len(result['trials'])}. Part of that is "
            "luck: train with its settings for a test score."
        ]
    if any(task["selected_on_test"] for task in result["tasks"].values()):
        found.append("With --select_on_dev, the split that was tuned on is also the test split.")
    return found


def _metric(result: TuneResult) -> Metric:
    return mean_metric([metric_named(task.get("metric", "")) for task in result["tasks"].values()])
