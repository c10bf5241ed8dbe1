"""What every run does around its work: claim the folder, set up TensorFlow, write the result."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict

import threadpoolctl

from casmas_tf import __version__, cluster, interrupts
from casmas_tf.data.dataset import Dataset, Description
from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError
from casmas_tf.files import read_record, write_json, write_text
from casmas_tf.kinds.records import Findings
from casmas_tf.kinds.registry import kind_named
from casmas_tf.onednn import turn_off_onednn
from casmas_tf.planning.plan import Plan
from casmas_tf.planning.summary import budget_of, summary_of
from casmas_tf.reports import searches
from casmas_tf.running.task_building import describe_single
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.identity import Identity, differences
from casmas_tf.runs.records import RunResult
from casmas_tf.runs.stage_records import remembered
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import RunSettings

MOST_LANES = 4
"""How many trials of a model search one process runs side by side, at most."""

_log = logging.getLogger(__name__)


def run_in_folder(
    plan: Plan, work: Callable[[RunFolder], RunResult], *, owns_process: bool
) -> dict[str, Any]:
    """Calls `work` unless the folder already holds its result, and returns `result.json`.

    If the plan trains an ensemble, `work` has to call `log_notes`.
    """
    settings, tasks = plan.settings, plan.datasets
    folder, identity = RunFolder(settings.run_dir), plan.identity
    identity["plan"] = {"procedure": plan.procedure, "budget": budget_of(plan)}
    running = tensorflow_running(plan, folder, owns_process=owns_process)
    among_workers = settings.distribute == "multi_worker"
    with contextlib.ExitStack() as stack:
        if among_workers:  # They must meet first, to hear what the chief finds in the folder.
            stack.enter_context(running)
            _require_one_run(identity)
        has_begun = cluster.on_chief(folder.identity.exists)
        cluster.on_chief(stack.enter_context, folder.claim(identity, settings))
        if cluster.on_chief(folder.result.exists):
            _log.info("This run is already finished.")
        else:
            notes = _kept_notes(plan, folder)
            _log.info("%s%s", summary_of(plan), " Resuming it." if has_begun else "")
            for note in notes:
                _log.warning("%s", note)
            for data in tasks:
                kind_named(data.kind).warn_about(data)
            if not among_workers:
                stack.enter_context(running)
            for data in () if plan.trains_ensemble else tasks:
                log_notes(data, describe_single(data, settings, getattr(settings, "cell", "")))
            result: Any = work(folder)
            for task in result["tasks"].values() if notes else ():
                task["notes"] = [*notes, *task.get("notes", ())]
            cluster.on_chief(_finish, folder, result, settings)
        finished = dict(cluster.on_chief(folder.read_result))
        cluster.current().wait_before_exit()
        return finished


class _Notes(TypedDict):
    notes: list[str]


def _kept_notes(plan: Plan, folder: RunFolder) -> list[str]:
    """A resumed run does not plan again what it has decided, so it reads its first notes."""
    path = folder.checkpoints() / "notes.json"
    if not cluster.on_chief(path.exists) and not plan.notes:
        return []
    return remembered(path, _Notes, lambda: _Notes(notes=list(plan.notes)))["notes"]


def log_notes(data: Dataset, description: Description) -> None:
    """Logs the kind's warnings about how the described model sees the data."""
    for note in kind_named(data.kind).notes(data, description):
        _log.warning("%s: %s", data.source.name, note)


def warn_of_small_validation(tasks: Iterable[Dataset]) -> None:
    for data in tasks:
        size = {data.source.name: data.sizes["validation"]}
        for caution in searches.ranking_cautions(size, data.kind):
            _log.warning("%s", caution)


@contextlib.contextmanager
def tensorflow_running(plan: Plan, folder: RunFolder, *, owns_process: bool) -> Iterator[None]:
    settings, of_ensemble = plan.settings, plan.trains_ensemble
    threads = folder.threads(settings)
    if of_ensemble and not settings.names_pretrained and not getattr(settings, "teacher", ""):
        # Small networks side by side are 1.5 times as fast if each op stays on one core.
        threads = max(threads // MOST_LANES, 1)
        if settings.precision == "float32" and owns_process:
            turn_off_onednn()  # It does not speed them up.
    from casmas_tf.training.devices import running

    blas = threadpoolctl.threadpool_limits(threads if of_ensemble else None)
    signals = interrupts.handled() if owns_process else contextlib.nullcontext()
    # In this order, because TensorFlow takes SIGTERM for itself when it joins a cluster.
    with running(settings, threads, owns_process=owns_process), signals, blas:
        yield


def _require_one_run(identity: Identity) -> None:
    chief, *others = cluster.gather(identity)
    for number, other in enumerate(others, start=2):
        if found := differences(other, chief):
            cluster.current().wait_before_exit()
            raise UserError(
                f"Worker {number} does not run what the first one does: {'; '.join(found)}. Give "
                "all the same command and data."
            )


def write_report(folder: RunFolder, result: RunResult) -> None:
    from casmas_tf.reports.report import render_report

    has_blocks = "steps" in result and folder.stored_model.exists()
    memory = StoredModel.load(folder.stored_model) if has_blocks else None
    flags = read_text(folder.flags).splitlines()[1:] if folder.flags.exists() else []
    paths = {name: folder.probes(name) for name in result["tasks"]}
    probes = {name: read_record(path, Findings) for name, path in paths.items() if path.exists()}
    page = render_report(result, flags, memory, probes, folder.read_timings())
    write_text(folder.report, page)


def _finish(folder: RunFolder, result: RunResult, settings: RunSettings) -> None:
    from casmas_tf.reports.hparams import log_result

    write_report(folder, result)
    log_result(folder.tensorboard / "result", result, settings)
    # This comes last, because it marks the run as finished.
    write_json(folder.result, {"casmas": __version__, **result})
