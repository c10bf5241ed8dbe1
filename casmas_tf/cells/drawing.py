"""Pictures of cells. `CellSpec.draw` calls this module, so it must not import `CellSpec`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

Point = tuple[float, float]

COLORS = {"tanh": "#a6cee3", "relu": "#fdbf6f", "sigmoid": "#b2df8a", "identity": "#e4e4e4"}
COLORS["equations"] = "#cab2d6"
_INK = "#333333"
_COLUMN, _ROW = 1.45, 0.62  # Inches, as are all the coordinates.
_WIDTH, _HEIGHT, _LINE, _LETTER = 1.0, 0.36, 0.2, 0.085
_LEAF, _LEVEL, _SIDE_BY_SIDE = 1.15, 0.75, 3
_EDGES: dict[str, dict[str, Any]] = {
    "kept": {"color": "#1b7837", "linewidth": 2.0, "linestyle": "-"},
    "new": {"color": "#c51b28", "linewidth": 2.0, "linestyle": (0, (2.5, 1.2))},
}


class Tree(Protocol):
    """The parts of a `CellSpec` that a picture shows."""

    @property
    def labels(self) -> Sequence[str]: ...
    @property
    def equation_lines(self) -> Sequence[str]: ...
    @property
    def edges(self) -> Sequence[tuple[int, int]]: ...
    @property
    def leaves(self) -> Sequence[int]: ...
    @property
    def output_nodes(self) -> Sequence[int]: ...
    @property
    def state(self) -> str: ...
    def children(self, node: int) -> list[int]: ...


def cell_figure(spec: Tree) -> Figure:
    """The cell from left to right: input and state, the nodes by depth, then their mean."""
    places = _places(spec)
    rows = len(spec.leaves)
    middle = places[0][1]
    end = (max(x for x, _ in places.values()) + 1.15 * _COLUMN, -(rows - 1) * _ROW / 2)
    starts = {"input": (-_COLUMN, middle + _ROW / 2), "state": (-_COLUMN, middle - _ROW / 2)}

    left, right, bottom, top = -_COLUMN - 0.7, end[0] + 0.7, -(rows - 1) * _ROW - 0.7, 0.7
    under, lines = bottom + 0.05, spec.equation_lines
    bottom -= _LINE * len(lines)
    right = max([right, *(left + 0.4 + _LETTER * len(line) for line in lines)])
    figure = Figure(figsize=(right - left, top - bottom), dpi=110)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()

    for number, line in enumerate(lines):
        axes.text(left + 0.2, under - number * _LINE, line, family="monospace", va="top")
    for label, place in starts.items():
        _box(axes, place, label, "white")
        _arrow(axes, place, places[0])
    for node, place in places.items():
        carried = "\n→ state" if spec.state == "last" and node == len(places) - 1 else ""
        activation = spec.labels[node]
        _box(axes, place, f"{node}  {activation}{carried}", COLORS[activation])
    for node, parent in spec.edges:
        _arrow(axes, places[parent], places[node])
    _box(axes, end, "mean", "white")
    for node in spec.output_nodes:
        # An inner node's line to the mean runs below its descendants, so that it crosses no box.
        x, y = places[node]
        lowest = node
        while children := spec.children(lowest):
            lowest = children[-1]
        lane = y if node == lowest else places[lowest][1] - _ROW / 2
        turn = end[0] - 1.15 * _COLUMN + _WIDTH / 2
        axes.plot([x, x, turn], [y, lane, lane], color=_INK, linewidth=0.9, linestyle=":", zorder=0)
        _arrow(axes, (turn - _WIDTH / 2, lane), end, linestyle=":")
    return figure


def cells_figure(cells: Mapping[str, Tree], marks: Mapping[str, Mapping[int, str]]) -> Figure:
    """Draws tasks' cells side by side, with edges coloured by the `marks` of `edge_marks`."""
    places = {
        name: {
            node: (-y / _ROW * _LEAF, -x / _COLUMN * _LEVEL)
            for node, (x, y) in _places(spec).items()
        }
        for name, spec in cells.items()
    }
    width = max(2.4, max(len(spec.leaves) for spec in cells.values()) * _LEAF + 0.4)
    height = 1.3 - min(y for nodes in places.values() for _, y in nodes.values())
    columns, rows = min(len(cells), _SIDE_BY_SIDE), math.ceil(len(cells) / _SIDE_BY_SIDE)
    right, bottom = columns * width, -rows * height - 0.4
    figure = Figure(figsize=(right, -bottom), dpi=110)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, right), ylim=(bottom, 0))
    axes.set_axis_off()

    for index, (name, spec) in enumerate(cells.items()):
        row, column = divmod(index, _SIDE_BY_SIDE)
        middle, top = (column + 0.5) * width, -row * height - 0.8
        shift = middle - (len(spec.leaves) - 1) * _LEAF / 2
        at = {node: (x + shift, y + top) for node, (x, y) in places[name].items()}
        axes.text(middle, top + 0.5, name, ha="center", va="center", fontsize=12, weight="bold")
        for node, activation in enumerate(spec.labels):
            _box(axes, at[node], f"{node}  {activation}", COLORS[activation])
        for node, parent in spec.edges:
            start = (at[parent][0], at[parent][1] - _HEIGHT / 2)
            end = (at[node][0], at[node][1] + _HEIGHT / 2)
            _link(axes, start, end, **_EDGES.get(marks[name].get(node, ""), {}))
    if len(cells) > 1:
        lines = [Line2D([], [], label=f"{mark} edge", **style) for mark, style in _EDGES.items()]
        axes.legend(handles=lines, loc="lower center", ncols=2, frameon=False)
    return figure


def _places(spec: Tree) -> dict[int, Point]:
    """Each leaf gets a row of its own, and a parent sits level with the middle of its children."""
    places: dict[int, Point] = {}
    free_rows = iter(range(len(spec.labels)))

    def place(node: int, depth: int) -> float:
        heights = [place(child, depth + 1) for child in spec.children(node)]
        height = (heights[0] + heights[-1]) / 2 if heights else -next(free_rows) * _ROW
        places[node] = (depth * _COLUMN, height)
        return height

    place(0, 0)
    return places


def _box(axes: Axes, center: Point, label: str, color: str) -> None:
    corner = (center[0] - _WIDTH / 2, center[1] - _HEIGHT / 2)
    style = "round,pad=0,rounding_size=0.08"
    axes.add_patch(
        FancyBboxPatch(corner, _WIDTH, _HEIGHT, boxstyle=style, facecolor=color, edgecolor=_INK)
    )
    size = 8 if "\n" in label else 10 if label.endswith("equations") else 11
    axes.text(*center, label, ha="center", va="center", fontsize=size)


def _arrow(axes: Axes, source: Point, target: Point, linestyle: str = "-") -> None:
    start, end = (source[0] + _WIDTH / 2, source[1]), (target[0] - _WIDTH / 2, target[1])
    _link(axes, start, end, linestyle=linestyle)


def _link(axes: Axes, start: Point, end: Point, **style: Any) -> None:
    arrow = FancyArrowPatch(start, end, arrowstyle="-|>", mutation_scale=11, shrinkA=0, shrinkB=0)
    arrow.set(**{"color": _INK, "linewidth": 0.9, **style})
    axes.add_patch(arrow)
