"""The figures of TensorBoard and the report."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from casmas_tf.spaces.search_space import SearchSpace


def choices_figure(space: SearchSpace, shares: Sequence[np.ndarray]) -> Figure:
    """Draws the probability of each option of each choice, given in the order of the space.

    Choices with the same name share a panel, which has a row for each part of the model.
    """
    parts = list(dict.fromkeys(choice.part for choice in space.choices))
    options = {
        name: list(dict.fromkeys(o for c in space.choices if c.name == name for o in c.options))
        for name in dict.fromkeys(choice.name for choice in space.choices)
    }
    widths = [sum(max(5, len(str(option))) + 1 for option in own) for own in options.values()]
    size = (1.6 + 0.1 * sum(widths), 1.1 + 0.4 * len(parts))
    figure = Figure(figsize=size, dpi=110, layout="constrained")
    (panels,) = figure.subplots(1, len(options), sharey=True, squeeze=False, width_ratios=widths)
    for axes, (name, own) in zip(panels, options.items(), strict=True):
        grid = np.full([len(parts), len(own)], np.nan)
        for index in space.indices_of(name):
            choice = space.choices[index]
            grid[parts.index(choice.part), list(map(own.index, choice.options))] = shares[index]
        axes.imshow(grid, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_title(name.replace("_", " ").capitalize())
        axes.set_xticks(range(len(own)), map(str, own))
        for (row, column), share in np.ndenumerate(grid):
            if not np.isnan(share):
                color = "white" if share > 0.6 else "black"
                axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=color)
    panels[0].set_yticks(range(len(parts)), [part.replace("_", " ") for part in parts])
    return figure


def curves_figure(
    history: Sequence[Mapping[str, float]],
    titles: Mapping[str, str],
    unit: str,
    chance: Mapping[str, float] | None = None,
) -> Figure:
    """Draws each log that `titles` names over the rounds or epochs, with any `chance` level."""
    shown = [name for name in titles if any(name in logs for logs in history)]
    rows, columns = math.ceil(len(shown) / 3), min(len(shown), 3)
    figure = Figure(figsize=(3.1 * columns, 2.4 * rows), layout="constrained")
    for place, name in enumerate(shown, start=1):
        axes = figure.add_subplot(rows, columns, place)
        values = [logs.get(name, np.nan) for logs in history]
        axes.plot(range(1, len(values) + 1), values, marker=".")
        if chance and name in chance:
            axes.axhline(chance[name], color="grey", linestyle=":", label="constant answer")
            axes.legend(frameon=False, fontsize=8)
        axes.set_title(titles[name], fontsize=10)
        axes.set_xlabel(unit)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=6))
        axes.spines[["top", "right"]].set_visible(False)
    return figure
