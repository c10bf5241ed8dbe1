"""What every run does first: check the input, claim the folder, and see if work is left.

All of that happens before TensorFlow is imported, so a mistake is reported at once.
"""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from casmas_tf import __version__
from casmas_tf.data.pair_task import PairData, load_pairs, warn_of_left_out
from casmas_tf.data.sources import single_source
from casmas_tf.files import read_json, write_json, write_text
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import RunSettings

Result = dict[str, Any]
SomeSettings = TypeVar("SomeSettings", bound=RunSettings)

_log = logging.getLogger(__name__)


def run_in_folder(
    command: str,
    settings: SomeSettings,
    work: Callable[[SomeSettings, PairData, RunFolder], Result],
) -> Result:
    """Calls `work` unless the folder holds its result already, and returns `result.json`."""
    source = single_source(settings.tasks)
    data = load_pairs(source, settings)
    settings = dataclasses.replace(settings, tasks=(str(source),))
    folder = RunFolder(settings.run_dir)
    resumed = folder.identity.exists()
    with folder.claim(command, settings, {source.name: data.fingerprint}) as threads:
        if folder.result.exists():
            _log.info("This run is already finished.")
        else:
            sizes = ", ".join(f"{len(pairs):,} {split}" for split, pairs in data.splits.items())
            _log.info("%s %s: %s.", "Resuming" if resumed else "Starting", source.title, sizes)
            warn_of_left_out(data.files.values())
            _start_tensorflow(threads)
            result = {"command": command, "casmas": __version__, **work(settings, data, folder)}
            _finish(folder, result, settings)
    return read_json(folder.result)


def _start_tensorflow(threads: int) -> None:
    from casmas_tf.training.devices import configure_devices

    configure_devices(threads)


def _finish(folder: RunFolder, result: Result, settings: RunSettings) -> None:
    from casmas_tf.runs.report import render_report

    write_text(folder.report, render_report(result, settings.as_flags()))
    write_json(folder.result, result)  # Last, because it marks the run as finished.
