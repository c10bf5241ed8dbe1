"""Pictures of cells."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from casmas_tf.cells.spec import CellSpec

Point = tuple[float, float]

COLORS = {"tanh": "#a6cee3", "relu": "#fdbf6f", "sigmoid": "#b2df8a", "identity": "#e4e4e4"}
_INK = "#333333"
_COLUMN, _ROW = 1.45, 0.62  # Inches, as are all the coordinates.
_WIDTH, _HEIGHT = 1.0, 0.36


def cell_figure(spec: CellSpec) -> Figure:
    """The cell from left to right: input and state, the nodes by depth, then their mean."""
    places = _places(spec)
    rows = len(spec.leaves)
    middle = places[0][1]
    end = (max(x for x, _ in places.values()) + 1.15 * _COLUMN, -(rows - 1) * _ROW / 2)
    starts = {"input": (-_COLUMN, middle + _ROW / 2), "state": (-_COLUMN, middle - _ROW / 2)}

    left, right, bottom, top = -_COLUMN - 0.7, end[0] + 0.7, -(rows - 1) * _ROW - 0.7, 0.7
    figure = Figure(figsize=(right - left, top - bottom), dpi=110)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()

    for label, place in starts.items():
        _box(axes, place, label, "white")
        _arrow(axes, place, places[0])
    for node, place in places.items():
        carried = "\n→ state" if spec.state == "last" and node in spec.state_nodes else ""
        activation = spec.activations[node]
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


def _places(spec: CellSpec) -> dict[int, Point]:
    """Each leaf gets a row of its own, and a parent sits level with the middle of its children."""
    places: dict[int, Point] = {}
    free_rows = iter(range(spec.nodes))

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
    axes.text(*center, label, ha="center", va="center", fontsize=8 if "\n" in label else 11)


def _arrow(axes: Axes, source: Point, target: Point, linestyle: str = "-") -> None:
    start, end = (source[0] + _WIDTH / 2, source[1]), (target[0] - _WIDTH / 2, target[1])
    arrow = FancyArrowPatch(
        start, end, arrowstyle="-|>", mutation_scale=11, shrinkA=0, shrinkB=0, linestyle=linestyle
    )
    arrow.set(color=_INK, linewidth=0.9)
    axes.add_patch(arrow)
