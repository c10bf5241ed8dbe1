"""A review in tables and pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from casmas_tf.kinds.text.error_analysis import ClassScores
from casmas_tf.kinds.text.review.record import Review, Threshold
from casmas_tf.terminal import Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLUE = "#0969da"


def threshold_rows(thresholds: Sequence[Threshold]) -> Rows:
    """Returns a heading, and then what it takes to reach each accuracy."""
    return [
        ["Wanted accuracy", "--threshold", "Test rows answered", "Their accuracy"],
        *(
            [
                f"{one['wanted']}%",
                f"{one['threshold']:g}",
                f"{one['answered']:.1f}%",
                f"{one['accuracy']:.1f}%",
            ]
            if "threshold" in one
            else [f"{one['wanted']}%", "not reached", "", ""]
            for one in thresholds
        ),
    ]


def class_rows(classes: Sequence[ClassScores], thresholds: Sequence[float] = ()) -> Rows:
    """Returns a heading, and then each class's scores, worst first."""
    rows = []
    for place, one in sorted(
        enumerate(classes), key=lambda entry: (entry[1]["f1"] is None, entry[1]["f1"])
    ):
        scores = (one["precision"], one["recall"], one["f1"])
        rows.append(
            [
                one["label"],
                f"{one['examples']:,}",
                *("" if x is None else f"{x:.1f}" for x in scores),
            ]
        )
        rows[-1] += [f"{thresholds[place]:.3f}"] if thresholds else []
    return [
        ["Class", "Test rows", "Precision", "Recall", "F1", *(["Threshold"] if thresholds else [])],
        *rows,
    ]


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
    left.set(
        title="Reliability",
        xlabel="Confidence (%)",
        ylabel="Accuracy (%)",
        xlim=(0, 100),
        ylim=(0, 100),
    )

    right.plot(*zip(*review["coverage"], strict=True), color=_BLUE, clip_on=False)
    for one in {
        one["threshold"]: one for one in review["thresholds"] if "threshold" in one
    }.values():
        place = one["answered"], one["accuracy"]
        right.scatter(*place, 24, color="black", zorder=3, clip_on=False)
        right.annotate(
            f"{one['threshold']:g}",
            place,
            (-5, -5),
            textcoords="offset points",
            size=8,
            ha="right",
            va="top",
        )
    right.set(
        title="Answering only the most confident rows",
        xlabel="Rows answered (%)",
        ylabel="Their accuracy (%)",
        xlim=(0, 100),
    )
    right.set_ylim(min(right.get_ylim()[0], 98), min(right.get_ylim()[1], 100))
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
        axes.title.set_fontsize(10)
    return figure
