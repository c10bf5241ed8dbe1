"""report.html: one page that needs no other file."""

import base64
import hashlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.cells.drawing import cell_figure, cells_figure
from casmas_tf.cells.spec import CellSpec, edge_marks
from casmas_tf.data.sources import task_title
from casmas_tf.files import FORMAT
from casmas_tf.kinds.records import Findings
from casmas_tf.kinds.registry import KINDS, metric_named
from casmas_tf.reports import headlines, models, searches, sequences, trials, verdicts, wording
from casmas_tf.reports.model_pictures import costs_figure, ensemble_figure, progress_figure
from casmas_tf.reports.plots import curves_figure
from casmas_tf.reports.sequence_pictures import blocks_figure, has_blocks, reuse_figure
from casmas_tf.runs.records import RunResult, Timings
from casmas_tf.runs.stored_model import StoredModel


def render_report(
    result: RunResult,
    flags: Sequence[str],
    memory: StoredModel | None = None,
    probes: Mapping[str, Findings] | None = None,
    timings: Timings | None = None,
) -> str:
    """Returns a run's report as HTML.

    Args:
        flags: The run's settings, as lines of a flagfile.
        memory: The weights of a continual run, for the picture of its blocks.
        probes: The findings of `casmas probe`, by task.
        timings: What a model search has measured.
    """
    page = {"continual": "continual_report", "tune": "tune_report"}.get(result["command"], "report")
    blocks = memory and has_blocks(memory) and _data_url(blocks_figure(memory))
    return render_page(
        page,
        result=result,
        flags=flags,
        blocks=blocks,
        probes=probes or {},
        timings=timings or {"trials": []},
    )


def render_page(name: str, **values: Any) -> str:
    """Renders a template. A kind's own templates are found under the prefix `KIND/`."""
    folders = {name: kind.wording.templates for name, kind in KINDS.items()}
    of_kinds = {name: jinja2.FileSystemLoader(path) for name, path in folders.items() if path}
    loaders = [jinja2.PackageLoader("casmas_tf.reports"), jinja2.PrefixLoader(of_kinds)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, undefined=jinja2.StrictUndefined
    )
    script, *_ = loaders[0].get_source(environment, "sorting.js")  # No other script may run.
    environment.globals.update(
        format=FORMAT,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        picture=_data_url,
        kinds=KINDS,
        names={name: kind.wording.template_names for name, kind in KINDS.items()},
        metric=metric_named,
        headlines=headlines,
        searches=searches,
        sequences=sequences,
        trials=trials,
        verdicts=verdicts,
        wording=wording,
        title=task_title,
        cell=_cell,
        cells=_cells,
        curves=lambda *given: _data_url(curves_figure(*given)),
        models=models,
        reuse=lambda result: _data_url(reuse_figure(result)),
        ensemble=lambda members: _data_url(ensemble_figure(members)),
        costs=lambda *given: _data_url(costs_figure(*given)),
        progress=lambda trials: _data_url(progress_figure(trials)),
    )
    return environment.get_template(f"{name}.html.jinja").render(values)


def _cell(text: str) -> str | None:
    cell = resolve_cell(text)
    return None if isinstance(cell, str) else _data_url(cell_figure(cell))


def _cells(cells: Mapping[str, CellSpec]) -> str:
    return _data_url(cells_figure(cells, edge_marks(cells)))


def _data_url(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
