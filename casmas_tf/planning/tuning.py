"""Plans a tuning: what a trial trains, and which flags change from trial to trial."""

import dataclasses
from collections.abc import Sequence

from casmas_tf.cells.choice import member_type, require_from_scratch
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.planning.baselines import require_supported
from casmas_tf.planning.continual import plan_continual
from casmas_tf.planning.plan import TunePlan
from casmas_tf.planning.ranges import choose_ranges, range_text
from casmas_tf.settings import TuneSettings
from casmas_tf.zoo.entries import Zoo


def plan_tuning(settings: TuneSettings, sources: Sequence[Source]) -> TunePlan:
    is_sequence = len(sources) > 1 or bool(settings.from_run)
    if settings.cell and (is_sequence or settings.cells):
        raise UserError(
            "--cell is for a single task, without --from_run or --cells. Give a sequence its "
            "cells with --cells, or leave both out to have them searched."
        )
    if not is_sequence and not settings.has_default("method"):
        raise UserError("--method needs a sequence to tune: several --tasks, or --from_run.")
    steps = plan_continual(settings, sources)
    assert isinstance(steps.settings, TuneSettings)
    ranges = choose_ranges(settings, steps.settings.method if is_sequence else "")
    cell = settings.cell and str(require_from_scratch(Zoo(settings.zoo).cell(settings.cell)))
    if not member_type(cell).is_network:
        raise UserError(f"tune has nothing to tune for --cell={cell}, which fits itself.")
    require_supported(steps.new_data, [cell] if cell else [])
    tuned = [range_text(name, bounds) for name, bounds in ranges.items()]
    settings = dataclasses.replace(steps.settings, cell=cell, tune=tuned)
    fields = {**vars(steps), "settings": settings}
    return TunePlan(**fields, ranges=ranges, is_sequence=is_sequence)
