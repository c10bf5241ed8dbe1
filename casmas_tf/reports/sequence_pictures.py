"""Pictures of a continual run: which task reads which weights, and what it gained by that."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from casmas_tf.cells.spec import CellSpec
from casmas_tf.runs.records import ContinualResult
from casmas_tf.runs.stored_model import StoredModel

_CELL = "shared/encoder/forward"
_COLUMNS = 6
_UNREAD = -1
_ADDED, _REUSED, _LOSS = "#0969da", "#c8d1da", "#cf222e"


def has_blocks(memory: StoredModel) -> bool:
    """Returns whether the model has the cell that the picture shows, the encoder's forward cell."""
    return f"{_CELL}/state_kernel" in memory.weights


def kernel_owners(memory: StoredModel) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields the title, the entries' sizes and the entries' owners of each kernel in use.

    An entry's size is the norm of its gate and candidate weights. Its owner is the index of the
    first task that reads it.
    """
    tasks = [  # An ensemble reads no shared weight.
        (CellSpec.parse("tanh"), 0) if task.members else (CellSpec.parse(task.cell), task.units)
        for task in memory.tasks.values()
    ]
    kernels = {"state → 0": (memory.weights[f"{_CELL}/state_kernel"], [*range(len(tasks))])}
    for node, parent in sorted({edge for cell, _ in tasks for edge in cell.edges}):
        readers = [place for place, (cell, _) in enumerate(tasks) if (node, parent) in cell.edges]
        edge = memory.weights[f"{_CELL}/edge_kernels"][node * (node - 1) // 2 + parent]
        kernels[f"{parent} → {node}"] = (edge, readers)
    for title, (kernel, places) in kernels.items():
        sizes = np.linalg.norm(kernel, axis=1)
        owners = np.full(sizes.shape, _UNREAD)
        for place in reversed(places):
            owners[: tasks[place][1], : tasks[place][1]] = place
        yield title, sizes, owners


def blocks_figure(memory: StoredModel) -> Figure:
    kernels = list(kernel_owners(memory))
    columns, rows = min(len(kernels), _COLUMNS), math.ceil(len(kernels) / _COLUMNS)
    figure = Figure(figsize=(max(4, 1.55 * columns), 1.75 * rows + 0.5), layout="constrained")
    colours = colormaps["tab10"](np.arange(len(memory.tasks)) % 10)[:, :3]
    strong = np.quantile(np.concatenate([s[o != _UNREAD] for _, s, o in kernels]), 0.95) or 1.0
    for place, (title, sizes, owners) in enumerate(kernels, start=1):
        ink = np.where(owners == _UNREAD, 0, 0.12 + 0.88 * np.minimum(sizes / strong, 1))
        axes = figure.add_subplot(rows, columns, place)
        axes.imshow(1 - ink[..., None] * (1 - colours[owners]), interpolation="none")
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=10)
        axes.spines[:].set_color("#bbbbbb")
    patches = [Patch(color=colour) for colour in colours]
    names = list(memory.tasks)
    figure.legend(patches, names, loc="outside lower center", ncols=5, frameon=False)
    return figure


def reuse_figure(result: ContinualResult) -> Figure:
    tasks = {name: task for name, task in result["tasks"].items() if "reads" in task}
    figure = Figure(figsize=(8, 1.1 + 0.24 * len(tasks)), layout="constrained")
    widths = [3, 2] if "forward_transfer" in result else [1]
    sizes, *others = figure.subplots(
        1, len(widths), sharey=True, squeeze=False, width_ratios=widths
    )[0]
    places, reused = range(len(tasks)), [task["reused_weights"] for task in tasks.values()]
    sizes.barh(places, reused, color=_REUSED, label="reused")
    added = [task["stored_weights"] for task in tasks.values()]
    sizes.barh(places, added, left=reused, color=_ADDED, label="added")
    sizes.set_yticks(places, list(tasks), parse_math=False)
    sizes.set_ylim(len(tasks) - 0.4, -0.6)
    sizes.set_xlabel("weights")
    sizes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for gains in others:
        points = [task.get("forward_transfer", 0.0) for task in tasks.values()]
        gains.barh(places, points, color=[_LOSS if one < 0 else _ADDED for one in points])
        gains.axvline(0, color="#555555", linewidth=0.8)
        gains.set_xlabel("forward transfer")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper left", ncols=2, frameon=False)
    return figure
