"""What every run does first: check the input, claim the folder, and see if work is left.

All of that happens before TensorFlow is imported, so a mistake is reported at once.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from casmas_tf import __version__, cluster, interrupts
from casmas_tf.data.task_lists import single_source
from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError
from casmas_tf.files import read_json, write_json, write_text
from casmas_tf.pipeline import task_building
from casmas_tf.reports import wording
from casmas_tf.runs.folder import RunFolder, differences, identity_of
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import RunSettings

Result = dict[str, Any]
SomeSettings = TypeVar("SomeSettings", bound=RunSettings)

_log = logging.getLogger(__name__)


def load_single(settings: SomeSettings) -> tuple[SomeSettings, task_building.Data]:
    """Reads the one task. The settings then name it the same from any working directory."""
    source = single_source(settings.tasks, settings.task_column)
    return dataclasses.replace(settings, tasks=(str(source),)), task_building.load_data(
        source, settings
    )


def run_in_folder(
    command: str,
    settings: RunSettings,
    tasks: Sequence[task_building.Data],
    work: Callable[[RunFolder], Result],
    inputs: Mapping[str, str] | None = None,
) -> Result:
    """Calls `work` unless the folder holds its result already, and returns `result.json`."""
    folder = RunFolder(settings.run_dir)
    fingerprints = {data.source.name: data.fingerprint for data in tasks}
    among_workers = settings.distribute == "multi_worker"
    with contextlib.ExitStack() as stack:
        if among_workers:  # They must meet first, to hear what the chief finds in the folder.
            stack.enter_context(tensorflow_running(settings, folder))
            _require_one_run(identity_of(command, settings, fingerprints, inputs or {}))
        verb = "Resuming" if cluster.on_chief(folder.identity.exists) else "Starting"
        cluster.on_chief(stack.enter_context, folder.claim(command, settings, fingerprints, inputs))
        if cluster.on_chief(folder.result.exists):
            _log.info("This run is already finished.")
        else:
            _log.info("%s %s.", verb, "; ".join(map(task_building.announce, tasks)))
            if not among_workers:
                stack.enter_context(tensorflow_running(settings, folder))
            result = {"command": command, "casmas": __version__, **work(folder)}
            cluster.on_chief(_finish, folder, result, settings)
        return cluster.on_chief(read_json, folder.result)


def warn_of_small_validation(tasks: Iterable[task_building.Data]) -> None:
    sizes = {data.source.name: task_building.size(data, "validation") for data in tasks}
    for caution in wording.ranking_cautions(sizes):
        _log.warning("%s", caution)


@contextlib.contextmanager
def tensorflow_running(settings: RunSettings, folder: RunFolder) -> Iterator[None]:
    from casmas_tf.training.devices import running

    # In this order, because TensorFlow takes SIGTERM for itself when it joins a cluster.
    with running(settings, folder.threads(settings)), interrupts.handled():
        yield


def _require_one_run(identity: Mapping[str, Any]) -> None:
    chief, *others = cluster.gather(identity)
    for number, other in enumerate(others, start=2):
        if found := differences(other, chief):
            raise UserError(
                f"Worker {number} does not run what the first one does: {'; '.join(found)}. Give "
                "all the same command and data."
            )


def write_report(folder: RunFolder, result: Result) -> None:
    from casmas_tf.reports.report import render_report

    has_blocks = "steps" in result and folder.stored_model.exists()
    memory = StoredModel.load(folder.stored_model) if has_blocks else None
    flags = read_text(folder.flags).splitlines()[1:] if folder.flags.exists() else []
    paths = {name: folder.probes(name) for name in result["tasks"]}
    probes = {name: read_json(path) for name, path in paths.items() if path.exists()}
    write_text(folder.report, render_report(result, flags, memory, probes))


def _finish(folder: RunFolder, result: Result, settings: RunSettings) -> None:
    from casmas_tf.reports.hparams import log_result

    write_report(folder, result)
    log_result(folder.tensorboard / "result", result, settings)
    write_json(folder.result, result)  # Last, because it marks the run as finished.
