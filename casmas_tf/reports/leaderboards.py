"""Contenders by their scores, beside what they cost, as a table and as a picture."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

from casmas_tf.kinds.registry import metric_named
from casmas_tf.runs.records import ComparisonRow
from casmas_tf.terminal import Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Cost = Literal["latency_ms", "weights"]
_COSTS: dict[_Cost, str] = {"latency_ms": "Latency (ms)", "weights": "Weights"}


class Costs(TypedDict):
    """What a model costs to serve. A figure that cannot be measured is None."""

    weights: int | None
    encoder_weights: int | None
    latency_ms: float | None


class Row(ComparisonRow, Costs):
    """A contender's score and costs."""


def ranked(rows: Sequence[Row]) -> list[Row]:
    """Sorts contenders from best to worst."""
    return sorted(rows, key=lambda row: -metric_named(row["metric"]).oriented(row["score"]))


def leaderboard_table(rows: Sequence[Row], split: str) -> Rows:
    """Returns the table. A star marks a contender that none beats in both score and latency."""
    metric = metric_named(rows[0]["metric"])
    score = f"{split.capitalize()} {metric.title} (95% interval)"
    return [
        ["", "", score, "Weights", "In the encoder", "Latency", ""],
        *(
            [
                *(str(rank), row["name"], metric.text(row["score"], row["interval"])),
                "" if row["weights"] is None else f"{row['weights']:,}",
                "" if row["encoder_weights"] is None else f"{row['encoder_weights']:,}",
                "" if row["latency_ms"] is None else f"{row['latency_ms']:.2f} ms",
                "*" if row in _frontier(rows, "latency_ms") else "",
            ]
            for rank, row in enumerate(ranked(rows), start=1)
        ),
    ]


def leaderboard_figure(tasks: Mapping[str, Sequence[Row]], split: str) -> "Figure":
    """For each task, the scores with their intervals against each cost."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

    figure = Figure(figsize=(10, 3.9 * len(tasks)), layout="constrained")
    for panels, (task, rows) in zip(
        figure.subplots(len(tasks), 2, sharey="row", squeeze=False), tasks.items(), strict=True
    ):
        for axes, (cost, title) in zip(panels, _COSTS.items(), strict=True):
            best = _frontier(rows, cost)
            steps = [row[cost] for row in best], [row["score"] for row in best]
            axes.step(*steps, where="post", color="0.8", zorder=0)
            for row, marker in zip(ranked(rows), itertools.cycle("osD^vP"), strict=False):
                axes.errorbar(
                    float("nan") if row[cost] is None else row[cost],
                    row["score"],
                    [[abs(row["score"] - end)] for end in row["interval"]],
                    fmt=marker,
                    elinewidth=0.8,
                )
            known = [amount for row in rows if (amount := row[cost]) is not None]
            if known and max(known) > 5 * min(known):
                axes.set_xscale("log")
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axes.xaxis.set_minor_formatter(NullFormatter())
            elif known:  # From zero, so that nearly equal costs look so.
                axes.set_xlim(0, 1.05 * max(known))
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if cost == "weights" else "{x:g}")
            axes.set_xlabel(title)
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel(f"{split.capitalize()} {metric_named(rows[0]['metric']).title}")
        names = [row["name"] for row in ranked(rows)]
        legend = panels[1].legend(
            panels[1].containers, names, title=task, frameon=False, bbox_to_anchor=(1, 1), loc=2
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _frontier(rows: Sequence[Row], cost: _Cost) -> list[Row]:
    """Returns, cheapest first, each contender that scores better than all cheaper ones."""
    metric, best = metric_named(rows[0]["metric"]), list[Row]()
    measured = [row for row in ranked(rows) if row[cost] is not None]
    for row in sorted(measured, key=lambda row: row[cost] or 0):
        if not best or metric.gain(row["score"], over=best[-1]["score"]) > 0:
            best.append(row)
    return best
