"""report.html: one page that needs no other file."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.cells.drawing import cell_figure, cells_figure
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.sources import task_title
from casmas_tf.files import FORMAT
from casmas_tf.kinds.text.analysis import explaining, findings
from casmas_tf.reports import headlines, verdicts, wording
from casmas_tf.reports.block_picture import blocks_figure
from casmas_tf.reports.plots import curves_figure
from casmas_tf.runs.stored_model import StoredModel


def render_report(
    result: Mapping[str, Any],
    flags: Sequence[str],
    memory: StoredModel | None = None,
    probes: Mapping[str, Any] | None = None,
) -> str:
    """`memory` holds the weights of a continual run, and `probes` the findings on some tasks."""
    page = {"continual": "continual_report", "tune": "tune_report"}.get(result["command"], "report")
    blocks = memory and _data_url(blocks_figure(memory))
    return render_page(page, result=result, flags=flags, blocks=blocks, probes=probes or {})


def render_page(name: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("casmas_tf.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(f"{name}.html.jinja").render(
        **values,
        format=FORMAT,
        wording=wording,
        verdicts=verdicts,
        headlines=headlines,
        explanations=explaining,
        findings=findings,
        title=task_title,
        cell=_cell,
        cells=_cells,
        curves=_curves,
    )


def _cell(text: str) -> str | None:
    cell = resolve_cell(text)
    return None if isinstance(cell, str) else _data_url(cell_figure(cell))


def _cells(tasks: Mapping[str, Mapping[str, Any]]) -> str:
    cells = {name: CellSpec.parse(task["cell"]) for name, task in tasks.items()}
    return _data_url(cells_figure(cells))


def _curves(history: Sequence[Mapping[str, float]], titles: Mapping[str, str], unit: str) -> str:
    return _data_url(curves_figure(history, titles, unit))


def _data_url(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
