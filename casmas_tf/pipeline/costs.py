"""What the contenders of a leaderboard cost to serve, measured on this machine."""

import contextlib
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from casmas_tf.cells.choice import resolve_cell
from casmas_tf.export import timing
from casmas_tf.export.cards import import_required
from casmas_tf.export.samples import sample_inputs
from casmas_tf.pipeline import outputs, rebuilding
from casmas_tf.pipeline.contenders import Contender
from casmas_tf.pipeline.model_lookup import ExportedModel, find_model
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import ModelChoice

_TURNS, _SECONDS_A_TURN = 10, 0.1


def measure_costs(contenders: Sequence[Contender], batch_size: int) -> list[dict[str, Any]]:
    """The exports take turns, so that all meet the same noise."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        costs, timed = [], []
        for number, contender in enumerate(contenders):
            model = find_model(ModelChoice(model=str(contender.run), task=contender.task))
            import_required(model.card)
            folder = RunFolder(contender.run)
            if contender.baseline:
                folder = _untrained_copy(model, contender.cells[0], scratch / str(number))
            whole, cell = folder.model_export(contender.task), folder.cell_export(contender.task)
            costs.append(
                {
                    "weights": timing.weight_count(whole),
                    "encoder_weights": timing.weight_count(cell) if cell.exists() else None,
                    "latency_ms": None,
                }
            )
            # How long a captioner takes depends on what it has learned to write.
            if not (contender.baseline and model.card["kind"] == "captions"):
                served = stack.enter_context(timing.served(whole))
                request = sample_inputs(served.inputs, batch_size, model.card.get("max_frames"))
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
    """A baseline has no export. One with fresh weights does the same work."""
    folder = RunFolder(path)
    outputs.export(rebuilding.untrained(model, cell), resolve_cell(cell), folder)
    return folder
