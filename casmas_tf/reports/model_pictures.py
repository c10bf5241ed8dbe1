"""Pictures of a model search: the ensemble that it found, and the costs of its trials."""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from casmas_tf.cells.choice import is_network, member_type
from casmas_tf.reports import models
from casmas_tf.runs.records import FrontierModel, ModelTrial
from casmas_tf.spaces.model_spec import MemberSpec

_COLUMN = 1.9  # Inches.
_LETTERS = 24
_BLUE, _GREEN, _GREY = "#0969da", "#1a7f37", "#818b98"
_MARKERS = {"linear": "s", "frozen": "^", "tuned": "D"}
_IN_A_DOT: dict[str, Any] = {"color": "white", "size": 8, "ha": "center", "va": "center_baseline"}


def ensemble_figure(members: Sequence[MemberSpec]) -> Figure:
    """Draws each member from the text at the top, through its choices, to the weighted sum."""
    used = [member for member in members if member["weight"]]
    width, middle = max(len(used), 2), (len(used) - 1) / 2
    figure = Figure(figsize=(width * _COLUMN, 4.2))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(middle - width / 2, middle + width / 2), ylim=(0, 1))
    axes.set_axis_off()

    def box(x: float, y: float, text: str, color: str) -> None:
        style = {"boxstyle": "round,pad=0.5", "facecolor": color, "edgecolor": "#333333"}
        axes.text(x, y, text, ha="center", va="center", fontsize=8.5, bbox=style, parse_math=False)

    def reads_encoder(member: MemberSpec) -> bool:
        return member_type(member["cell"]).reads_backbone or models.reads_states(member)

    used.sort(key=lambda member: (not reads_encoder(member), not is_network(member)))
    if readers := sum(map(reads_encoder, used)):
        axes.barh(0.83, readers - 0.1, 0.06, -0.45, color="#eaeef2", edgecolor="#333333", zorder=3)
        axes.text((readers - 1) / 2, 0.83, "pretrained encoder", ha="center", va="center", size=8.5)
    for x, member in enumerate(used):
        axes.plot([middle, x, x, middle], [0.96, 0.88, 0.15, 0.05], color="#333333", linewidth=0.9)
        text = f"cell {member['cell']}".replace(";", "; ") if is_network(member) else ""
        cell = textwrap.wrap(text, _LETTERS, break_on_hyphens=False)
        lines = [models.member_title(member), "", *cell, *models.member_details(member)]
        color = "#b2df8a" if member_type(member["cell"]).reads_backbone else "#fdbf6f"
        box(x, 0.5, "\n".join(lines).strip(), "#a6cee3" if cell else color)
        box(x, 0.17, f"\u00d7 {member['weight']:.2f}", "white")
    box(middle, 0.96, "raw input", "white")
    box(middle, 0.05, "sum", "white")
    return figure


def progress_figure(trials: Sequence[ModelTrial]) -> Figure:
    """Plots the validation score of each finished trial, in the order in which they began."""
    figure = Figure(figsize=(8.4, 3), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "Trial", "ylabel": "Validation score"})
    finished = [trial for trial in trials if trial["outcome"] == "finished"]
    for origin in dict.fromkeys(trial["origin"] for trial in finished):
        points = [(one["number"], one["score"]) for one in finished if one["origin"] == origin]
        axes.scatter(*zip(*points, strict=True), label=origin)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=8.5)
    return figure


def costs_figure(
    trials: Sequence[ModelTrial],
    latencies: Sequence[float | None],
    frontier: Sequence[FrontierModel] = (),
) -> Figure:
    """Plots validation score against latency and size: each trial, and the numbered frontier."""
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for trial, latency in zip_longest(trials, latencies[: len(trials)]):
        if trial["score"] is None or [trial["number"]] in [one["trials"] for one in frontier]:
            continue
        label, marker = member_type(trial["cell"]).title, _MARKERS.get(trial["cell"], "o")
        for axes, cost in zip(panels, (latency, trial["weights"]), strict=True):
            if cost:
                axes.scatter(cost, trial["score"], 18, _GREY, marker=marker, label=label)
    for number, one in enumerate(frontier, start=1):
        label, color = ("exported", _GREEN) if one["exported"] else ("on the frontier", _BLUE)
        layer = 2 * (len(frontier) + 1 if one["exported"] else number)
        for axes, cost in zip(panels, (one["latency_ms"], one["weights"]), strict=True):
            place = cost, one["score"]
            axes.scatter(*place, 150, color, edgecolors="white", label=label, zorder=layer)
            axes.text(*place, str(number), zorder=layer + 1, **_IN_A_DOT)
    for axes, title in zip(panels, ("Latency for one example (ms)", "Weights"), strict=True):
        axes.set(xlabel=title, xscale="log")
        axes.margins(0.1)
        axes.spines[["top", "right"]].set_visible(False)
        low, high = axes.get_xlim()
        steps = (1,) if high > 100 * low else (1, 2, 5) if high > 4 * low else range(1, 10)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
        axes.xaxis.set_minor_formatter(NullFormatter())
    panels[0].set_ylabel("Validation score")
    panels[0].xaxis.set_major_formatter("{x:g}")
    panels[1].xaxis.set_major_formatter(EngFormatter())
    handles, labels = panels[1].get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=6, frameon=False, fontsize=8.5
    )
    return figure
