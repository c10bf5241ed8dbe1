"""`casmas tune`."""

from typing import Any

from casmas_tf.planning.resolve import resolve
from casmas_tf.running.driver import run
from casmas_tf.settings import TuneSettings


def run_tune(settings: TuneSettings) -> dict[str, Any]:
    """Tunes settings on the validation split, and writes the best ones to `best.flags`.

    Returns:
        The contents of `result.json`, with all `trials` and the `best`. A keras-tuner worker
        returns only its number of `trials_run`.

    Raises:
        UserError: The data cannot be read, every trial diverges, or `run_dir` holds another run.
    """
    return run(resolve(settings))
