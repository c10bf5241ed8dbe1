"""`casmas export`."""

from collections.abc import Mapping
from typing import Any

from casmas_tf.data.task_lists import single_source
from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT
from casmas_tf.planning.learned_rows import knowing_its_rows
from casmas_tf.planning.model_lookup import find_cell, find_model, holds_only_cells
from casmas_tf.products import frontier_export, portable_export, rebuilding
from casmas_tf.products.handing_on import check_export
from casmas_tf.settings import ExportSettings
from casmas_tf.settings.products import SAVED_MODEL


def run_export(settings: ExportSettings) -> dict[str, Any]:
    """Writes a model or a trained cell for ONNX Runtime or LiteRT, or as a SavedModel.

    The model may be any on the run's frontier. A conversion is checked in its own runtime.

    Returns:
        The `output` folder, its `files`, and what was picked on the `frontier`. After a conversion
        also what was `checked`, the `largest_difference` found there, and for both `saved_model`
        and `converted` the `bytes`, the `latency_ms` and any `score`.

    Raises:
        UserError: The model is missing, may hold words of single training rows or cannot be
            converted, the conversion changes its answers materially, or the folder holds other
            files. Nothing has then been written.
    """
    source = single_source(settings.tasks) if settings.tasks else None
    is_whole = settings.part == "model" or settings.picking_flags
    if settings.part == "cell" or (not is_whole and holds_only_cells(settings)):
        if source:
            raise UserError("--tasks scores a whole model, and a cell by itself has no score.")
        model = find_cell(settings)
    else:
        model = find_model(settings, source.name if source else "")
        source = source or rebuilding.own_source(model)
        check_export(model, keep_rare_words=settings.keep_rare_words)
        model = knowing_its_rows(model)
    picked = frontier_export.pick(model, settings) if settings.picking_flags else None
    if is_copy := settings.format == SAVED_MODEL:
        frontier_export.require_free(model, settings)
    with frontier_export.exported(model, picked, settings) as own:
        written: Mapping[str, Any] = (
            frontier_export.copy(own, settings)
            if is_copy
            else portable_export.export(own, settings, source)
        )
    return {
        "format": FORMAT,
        "command": "export",
        "runtime": settings.format,
        "weights": "int8" if settings.int8 else "float32",
        **({"frontier": picked} if picked else {}),
        **written,
    }
