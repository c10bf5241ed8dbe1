"""Pictures of a model search: the ensemble that it found, and the costs of its trials."""

import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from casmas_tf.cells.choice import is_network
from casmas_tf.reports import models
from casmas_tf.runs.records import SearchRecord
from casmas_tf.spaces.model_spec import MemberSpec

_COLUMN = 1.9  # Inches.
_LETTERS = 24
_STYLES = {
    "chosen": {"color": "#0969da", "marker": "o"},
    "finished": {"color": "#818b98", "marker": "o"},
    "stopped": {"color": "#818b98", "marker": "x"},
}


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

    for x, member in enumerate(used):
        axes.plot([middle, x, x, middle], [0.95, 0.85, 0.15, 0.05], color="#333333", linewidth=0.9)
        cell = textwrap.wrap(f"cell {member['cell']}", _LETTERS) if is_network(member) else []
        lines = [models.member_name(member), "", *cell, *models.shown_choices(member["choices"])]
        box(x, 0.52, "\n".join(lines), "#a6cee3" if cell else "#fdbf6f")
        box(x, 0.17, f"\u00d7 {member['weight']:.2f}", "white")
    box(middle, 0.95, "raw input", "white")
    box(middle, 0.05, "sum", "white")
    return figure


def trials_figure(search: SearchRecord, latencies: Sequence[float | None]) -> Figure:
    """Plots each trial's validation score against its latency, and against its size."""
    costs = {
        "Latency for one example (ms)": latencies,
        "Weights": [one["weights"] for one in search["trials"]],
    }
    figure = Figure(figsize=(8.4, 3.2), layout="constrained")
    panels = figure.subplots(1, len(costs), sharey=True)
    for axes, (title, values) in zip(panels, costs.items(), strict=True):
        labelled = set()
        for trial, cost in zip(search["trials"], values, strict=False):
            if trial["score"] is None or not cost:
                continue
            status = "chosen" if trial["number"] in search["chosen"] else trial["outcome"]
            label = None if status in labelled else status
            axes.scatter(cost, trial["score"], 22, label=label, **_STYLES[status])
            name = str(trial["number"] or "linear")
            axes.annotate(name, (cost, trial["score"]), (4, 2), textcoords="offset points", size=8)
            labelled.add(status)
        axes.set_xlabel(title)
        axes.margins(0.1)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Validation score, alone")
    panels[1].xaxis.set_major_formatter(EngFormatter())
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
