"""A review in tables and pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from casmas_tf.kinds.text.error_analysis import ClassScores
from casmas_tf.kinds.text.review.record import LearningCurve, Review, Threshold
from casmas_tf.kinds.text.scoring import METRICS
from casmas_tf.terminal import Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLUE = "#0969da"
_BELOW_LEFT: dict[str, Any] = {"textcoords": "offset points", "size": 8, "ha": "right", "va": "top"}


def threshold_rows(thresholds: Sequence[Threshold]) -> Rows:
    """Returns a heading, and then what it takes to reach each accuracy."""
    rows = [["Wanted accuracy", "--threshold", "Test rows answered", "Their accuracy"]]
    for goal in thresholds:
        cells = ["not reached", "", ""]
        if "threshold" in goal:
            shares = (f"{share:.1f}%" for share in (goal["answered"], goal["accuracy"]))
            cells = [f"{goal['threshold']:g}", *shares]
        elif "rows_needed" in goal:
            cells[0] = f"too few rows: about {goal['rows_needed']:,} must be held out"
        rows.append([f"{goal['wanted']}%", *cells])
    return rows


def class_rows(classes: Sequence[ClassScores], thresholds: Sequence[float] = ()) -> Rows:
    """Returns a heading, and then each class's scores, worst first."""
    rows = [["Class", "Test rows", "Precision", "Recall", "F1"]]
    rows[0] += ["Threshold"] if thresholds else []
    f1 = [scores["f1"] for scores in classes]
    for place in sorted(range(len(classes)), key=lambda place: (f1[place] is None, f1[place])):
        scores = classes[place]
        percentages = (scores["precision"], scores["recall"], scores["f1"])
        cells = ["" if percent is None else f"{percent:.1f}" for percent in percentages]
        cells += [f"{thresholds[place]:.3f}"] if thresholds else []
        rows.append([scores["label"], f"{scores['examples']:,}", *cells])
    return rows


def confidence_figure(review: Review) -> "Figure":
    """Draws the reliability plot, and the accuracy against the share of the rows answered."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.4, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    bins = review["reliability"]
    most = max(one["examples"] for one in bins)
    left.plot([0, 100], [0, 100], color="grey", linestyle=":")
    left.scatter(
        [one["confidence"] for one in bins],
        [one["accuracy"] for one in bins],
        [8 + 200 * one["examples"] / most for one in bins],
        color=_BLUE,
        clip_on=False,
    )
    left.set(title="Reliability", xlabel="Confidence (%)", ylabel="Accuracy (%)", ylim=(0, 100))

    right.plot(*zip(*review["coverage"], strict=True), color=_BLUE, clip_on=False)
    reached = {goal["threshold"]: goal for goal in review["thresholds"] if "threshold" in goal}
    for threshold, goal in reached.items():
        place = goal["answered"], goal["accuracy"]
        right.scatter(*place, 24, color="black", zorder=3, clip_on=False)
        right.annotate(f"{threshold:g}", place, (-5, -5), **_BELOW_LEFT)
    right.set_title("Answering only the most confident rows")
    right.set(xlabel="Rows answered (%)", ylabel="Their accuracy (%)")
    right.set_ylim(min(right.get_ylim()[0], 98), min(right.get_ylim()[1], 100))
    for axes in (left, right):
        axes.set_xlim(0, 100)
        axes.spines[["top", "right"]].set_visible(False)
        axes.title.set_fontsize(10)
    return figure


def forecast_text(curve: LearningCurve) -> str:
    return (
        f"With twice the {curve['rows']:,} training labels, the test "
        f"{METRICS[curve['metric']].title} would probably go from {curve['score']:.1f} to about "
        f"{curve['doubled']:.1f}."
    )


def learning_figure(curve: LearningCurve) -> "Figure":
    """Draws the stand-in's curve, and the model's score with its forecast."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes, rows = figure.subplots(), [curve["rows"], 2 * curve["rows"]]
    sizes, scores = zip(*curve["points"], strict=True)
    axes.plot(sizes, scores, "o-", color="grey", label="A quick stand-in")
    axes.plot(rows[0], curve["score"], "o", color=_BLUE, label="This model", zorder=3)
    forecast = [curve["score"], curve["doubled"]]
    axes.plot(rows, forecast, "o:", color=_BLUE, mfc="white", label="Forecast")
    ticks = [size for size in sizes if size < 0.7 * rows[0]] + rows
    axes.set(
        xscale="log", xlabel="Training labels", ylabel=METRICS[curve["metric"]].title.capitalize()
    )
    axes.set_xticks(ticks, [f"{int(size):,}" for size in ticks])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9, loc="lower right")
    return figure
