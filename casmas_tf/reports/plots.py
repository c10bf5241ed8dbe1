"""The figures of TensorBoard and the report."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from casmas_tf.cells.spec import ACTIVATIONS


def choices_figure(activations: np.ndarray, parents: np.ndarray) -> Figure:
    """The probability of each node's activation, [nodes, 4], and parent, [nodes, nodes]."""
    nodes = len(activations)
    earlier = np.tri(nodes, k=-1, dtype=bool)
    figure = Figure(figsize=(4.2 + 0.55 * nodes, 1.1 + 0.4 * nodes), dpi=110, layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=[6, nodes])
    contents = (
        ("Activation", activations, ACTIVATIONS),
        ("Parent", np.where(earlier, parents, np.nan), [str(node) for node in range(nodes)]),
    )
    for axes, (title, shares, names) in zip(panels, contents, strict=True):
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_title(title)
        axes.set_xticks(range(len(names)), names)
        for (node, option), share in np.ndenumerate(shares):
            if not np.isnan(share):
                color = "white" if share > 0.6 else "black"
                axes.text(option, node, f"{share:.0%}", ha="center", va="center", color=color)
    panels[0].set_yticks(range(nodes), [f"node {node}" for node in range(nodes)])
    return figure


def curves_figure(
    history: Sequence[Mapping[str, float]], titles: Mapping[str, str], unit: str
) -> Figure:
    """A panel for each log that `titles` names, over the rounds or epochs."""
    shown = [name for name in titles if any(name in logs for logs in history)]
    rows, columns = math.ceil(len(shown) / 3), min(len(shown), 3)
    figure = Figure(figsize=(3.1 * columns, 2.4 * rows), layout="constrained")
    for place, name in enumerate(shown, start=1):
        axes = figure.add_subplot(rows, columns, place)
        values = [logs.get(name, np.nan) for logs in history]
        axes.plot(range(1, len(values) + 1), values, marker=".")
        axes.set_title(titles[name], fontsize=10)
        axes.set_xlabel(unit)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=6))
        axes.spines[["top", "right"]].set_visible(False)
    return figure
