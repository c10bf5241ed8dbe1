"""`casmas train`."""

from typing import Any

from casmas_tf.planning.resolve import resolve
from casmas_tf.running.driver import run
from casmas_tf.settings import TrainSettings


def run_train(settings: TrainSettings) -> dict[str, Any]:
    """Trains a given cell from scratch, scores it and exports it. A repeated call resumes.

    Returns:
        The contents of `result.json`. `result["tasks"][NAME]["test"]` has the test scores.

    Raises:
        UserError: The data or the cell cannot be read, or `run_dir` holds another run.
    """
    return run(resolve(settings))
