"""What the contenders of a leaderboard cost to serve, measured on this machine."""

import contextlib
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from casmas_tf.cells.choice import UNTRAINED, member_type
from casmas_tf.export import timing
from casmas_tf.export.cards import import_required, members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.samples import sample_inputs
from casmas_tf.kinds.registry import kind_named
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.products import rebuilding
from casmas_tf.reports.leaderboards import Costs
from casmas_tf.running import outputs
from casmas_tf.runs.comparison import Contender
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import ModelChoice

_TURNS, _SECONDS_A_TURN = 10, 0.1


def measure_costs(contenders: Sequence[Contender], batch_size: int) -> list[Costs]:
    """Counts weights and times requests. The exports take turns, so that noise hits all alike."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        costs, timed = list[Costs](), []
        for number, contender in enumerate(contenders):
            costs.append({"weights": None, "encoder_weights": None, "latency_ms": None})
            if contender.cells[0] in UNTRAINED:
                continue
            model = find_model(ModelChoice(model=str(contender.run), task=contender.task))
            import_required(model.card)
            folder = RunFolder(contender.run)
            if contender.baseline:
                folder = _untrained_copy(model, contender.cells[0], scratch / str(number))
            whole, cell = folder.model_export(contender.task), folder.cell_export(contender.task)
            # An untrained copy lacks the linear model's features, and an ensemble's rare words.
            differs = not member_type(contender.cells[0]).is_network or members_of(model.card)
            stored = contender.weights if contender.baseline and differs else None
            costs[-1]["weights"] = stored or timing.weight_count(whole)
            costs[-1]["encoder_weights"] = timing.weight_count(cell) if cell.exists() else None
            kind = kind_named(model.card["kind"])
            if not (contender.baseline and kind.latency_needs_training):
                served = stack.enter_context(timing.served(whole))
                request = sample_inputs(
                    served.inputs, kind.string_samples, batch_size, kind.typical_steps(model)
                )
                served.seconds(request)  # The warm-up.
                timed.append((costs[-1], served, request))
        turns = [[_turn(served, request) for _, served, request in timed] for _ in range(_TURNS)]
    for (cost, *_), own in zip(timed, zip(*turns, strict=True), strict=True):
        cost["latency_ms"] = 1000 * statistics.median(own)
    return costs


def _turn(served: timing.Served, request: Any) -> float:
    times = [served.seconds(request)]
    while sum(times) < _SECONDS_A_TURN:
        times.append(served.seconds(request))
    return statistics.median(times)


def _untrained_copy(model: ExportedModel, cell: str, path: Path) -> RunFolder:
    """Exports a baseline with fresh weights, which cost as much to run as trained ones."""
    folder = RunFolder(path)
    outputs.export(rebuilding.untrained(model, cell), folder)
    return folder
