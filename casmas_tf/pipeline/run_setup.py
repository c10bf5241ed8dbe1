"""What every run does first: check the input, claim the folder, and see if work is left.

All of that happens before TensorFlow is imported, so a mistake is reported at once.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import threadpoolctl

from casmas_tf import __version__, cluster, interrupts
from casmas_tf.data.task_data import Description, TaskData
from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError
from casmas_tf.files import read_record, write_json, write_text
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.records import Findings
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.onednn import turn_off_onednn
from casmas_tf.reports import searches
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.identity import Identity, differences, identity_of
from casmas_tf.runs.records import RunResult, Timings
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import ModelSearchSettings, RunSettings
from casmas_tf.settings.model import LEARNED
from casmas_tf.settings.search import OF_CELL_SPACE

MOST_LANES = 4
"""How many trials of a model search one process runs side by side, at most."""

_Searching = TypeVar("_Searching", bound=ModelSearchSettings)

_log = logging.getLogger(__name__)


def run_in_folder(
    command: str,
    settings: RunSettings,
    tasks: Sequence[TaskData],
    work: Callable[[RunFolder], RunResult],
    inputs: Mapping[str, str] | None = None,
    *,
    of_ensemble: bool = False,
) -> dict[str, Any]:
    """Calls `work` unless the folder already holds its result, and returns `result.json`.

    Args:
        inputs: The fingerprint of what other flags point to, under each flag's name.
        of_ensemble: Whether the run trains an ensemble. Then `work` has to call `log_notes`.
    """
    folder = RunFolder(settings.run_dir)
    fingerprints = {data.source.name: data.fingerprint for data in tasks}
    among_workers = settings.distribute == "multi_worker"
    with contextlib.ExitStack() as stack:
        if among_workers:  # They must meet first, to hear what the chief finds in the folder.
            stack.enter_context(tensorflow_running(settings, folder, of_ensemble))
            _require_one_run(identity_of(command, settings, fingerprints, inputs or {}))
        verb = "Resuming" if cluster.on_chief(folder.identity.exists) else "Starting"
        cluster.on_chief(stack.enter_context, folder.claim(command, settings, fingerprints, inputs))
        if cluster.on_chief(folder.result.exists):
            _log.info("This run is already finished.")
        else:
            _log.info("%s %s.", verb, "; ".join(map(_announce, tasks)) or "the run")
            if not among_workers:
                stack.enter_context(tensorflow_running(settings, folder, of_ensemble))
            for data in () if of_ensemble else tasks:
                log_notes(data, kind_named(data.kind).describe(data, settings))
            cluster.on_chief(_finish, folder, work(folder), settings)
        return dict(cluster.on_chief(folder.read_result))


def log_notes(data: TaskData, description: Description) -> None:
    """Logs the kind's warnings about how the described model sees the data."""
    for note in kind_named(data.kind).notes(data, description):
        _log.warning("%s: %s", data.source.name, note)


def _announce(data: TaskData) -> str:
    """Logs the kind's warnings about the data, and returns the task's size in words."""
    kind_named(data.kind).warn_about(data)
    return f"{data.source.title}: {', '.join(f'{n:,} {split}' for split, n in data.sizes.items())}"


def with_possible_space(
    settings: _Searching, tasks: Sequence[TaskData], *, together: bool
) -> _Searching:
    """Falls back to the cell search if a kind has no other, or for two kinds `together`.

    A cell search gets its kind's defaults. For a model search, this warns of the flags that are
    ignored, and refuses an impossible size.
    """
    kinds = {kind_named(data.kind) for data in tasks}
    has_models = all(isinstance(kind, SearchesModels) for kind in kinds)
    if settings.space == "model" and ((together and len(kinds) > 1) or not has_models):
        _log.info("For these tasks only the cell is searched, as under --space=cell.")
        settings = dataclasses.replace(settings, space="cell", pinned=())
    if settings.space == "cell":
        usual = kinds.pop().cell_search_defaults if len(kinds) == 1 else {}
        changes: Any = {name: one for name, one in usual.items() if not settings.was_given(name)}
        return dataclasses.replace(settings, **changes)
    for name in OF_CELL_SPACE:
        if getattr(settings, name, None) != getattr(type(settings), name, None):
            _log.warning("--%s acts only under --space=cell.", name)
    sizes = [require(d.kind, SearchesModels, "--space=model").least_weights(d) for d in tasks]
    least = max(sizes, default=0)
    if 0 < settings.max_weights < least:
        raise UserError(
            f"--max_weights={settings.max_weights} cannot be met. The least that is possible is "
            f"{least}, with a tiny linear model."
        )
    return settings


def warn_of_small_validation(tasks: Iterable[TaskData]) -> None:
    for data in tasks:
        size = {data.source.name: data.sizes["validation"]}
        for caution in searches.ranking_cautions(size, data.kind):
            _log.warning("%s", caution)


@contextlib.contextmanager
def tensorflow_running(
    settings: RunSettings, folder: RunFolder, of_ensemble: bool = False
) -> Iterator[None]:
    threads = folder.threads(settings)
    if of_ensemble and settings.embeddings == LEARNED and not getattr(settings, "teacher", ""):
        # Small networks side by side are 1.5 times as fast if each op stays on one core.
        threads = max(threads // MOST_LANES, 1)
        if settings.precision == "float32":
            turn_off_onednn()  # It does not speed them up.
    from casmas_tf.training.devices import running

    blas = threadpoolctl.threadpool_limits(threads if of_ensemble else None)
    # In this order, because TensorFlow takes SIGTERM for itself when it joins a cluster.
    with running(settings, threads), interrupts.handled(), blas:
        yield


def _require_one_run(identity: Identity) -> None:
    chief, *others = cluster.gather(identity)
    for number, other in enumerate(others, start=2):
        if found := differences(other, chief):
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
    timings = read_record(folder.timings, Timings) if folder.timings.exists() else None
    write_text(folder.report, render_report(result, flags, memory, probes, timings))


def _finish(folder: RunFolder, result: RunResult, settings: RunSettings) -> None:
    from casmas_tf.reports.hparams import log_result

    write_report(folder, result)
    log_result(folder.tensorboard / "result", result, settings)
    # This comes last, because it marks the run as finished.
    write_json(folder.result, {"casmas": __version__, **result})
