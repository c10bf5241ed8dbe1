"""What each ensemble of a continual run reused and added, and what it gained by that."""

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from casmas_tf.runs.records import ContinualResult

_ADDED, _REUSED, _LOSS = "#0969da", "#c8d1da", "#cf222e"


def reuse_figure(result: ContinualResult) -> Figure:
    tasks = {name: task for name, task in result["tasks"].items() if "reads" in task}
    figure = Figure(figsize=(8, 1.1 + 0.24 * len(tasks)), layout="constrained")
    sizes, gains = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    places, reused = range(len(tasks)), [task["reused_weights"] for task in tasks.values()]
    sizes.barh(places, reused, color=_REUSED, label="reused")
    added = [task["stored_weights"] for task in tasks.values()]
    sizes.barh(places, added, left=reused, color=_ADDED, label="added")
    sizes.set_yticks(places, list(tasks), parse_math=False)
    sizes.invert_yaxis()
    sizes.set_xlabel("weights")
    sizes.xaxis.set_major_formatter(EngFormatter(sep=""))
    points = [task.get("forward_transfer", 0.0) for task in tasks.values()]
    gains.barh(places, points, color=[_LOSS if one < 0 else _ADDED for one in points])
    gains.axvline(0, color="#555555", linewidth=0.8)
    gains.set_xlabel("forward transfer")
    for axes in (sizes, gains):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper left", ncols=2, frameon=False)
    return figure
