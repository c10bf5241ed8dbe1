"""Contenders by their scores, beside what they cost, as a table and as a picture."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from casmas_tf.reports.verdicts import with_interval
from casmas_tf.reports.wording import metric_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = Mapping[str, Any]
_COSTS = {"latency_ms": "Latency (ms)", "weights": "Weights"}


def ranked(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: -row["score"])


def leaderboard_table(rows: Sequence[Row], split: str) -> list[list[str]]:
    """A star marks those that no other beats in both score and latency."""
    score = f"{split.capitalize()} {metric_name(rows[0]['metric'])} (95% interval)"
    return [
        ["", "", score, "Weights", "In the encoder", "Latency", ""],
        *(
            [
                *(str(rank), row["name"], with_interval(row["score"], row["interval"])),
                f"{row['weights']:,}",
                "" if row["encoder_weights"] is None else f"{row['encoder_weights']:,}",
                "" if row["latency_ms"] is None else f"{row['latency_ms']:.2f} ms",
                "*" * (row in _frontier(rows, "latency_ms")),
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
            known = [row[cost] for row in rows if row[cost] is not None]
            if known and max(known) > 5 * min(known):
                axes.set_xscale("log")
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axes.xaxis.set_minor_formatter(NullFormatter())
            elif known:  # From zero, so that nearly equal costs look so.
                axes.set_xlim(0, 1.05 * max(known))
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if cost == "weights" else "{x:g}")
            axes.set_xlabel(title)
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel(f"{split.capitalize()} {metric_name(rows[0]['metric'])}")
        names = [row["name"] for row in ranked(rows)]
        legend = panels[1].legend(
            panels[1].containers, names, title=task, frameon=False, bbox_to_anchor=(1, 1), loc=2
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _frontier(rows: Sequence[Row], cost: str) -> list[Row]:
    """From the cheapest upwards, each that scores more than all before it."""
    best: list[Row] = []
    for row in sorted(
        (row for row in ranked(rows) if row[cost] is not None), key=lambda r: r[cost]
    ):
        if not best or row["score"] > best[-1]["score"]:
            best.append(row)
    return best
