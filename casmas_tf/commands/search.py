"""`casmas search`."""

from typing import Any

from casmas_tf.planning.resolve import resolve
from casmas_tf.running.driver import run
from casmas_tf.settings import SearchSettings


def run_search(settings: SearchSettings) -> dict[str, Any]:
    """Searches a model or a cell, trains it, scores it and exports it. A repeated call resumes.

    Returns:
        The contents of `result.json`. `result["tasks"][NAME]` has the `cell` and its `test` scores.

    Raises:
        UserError: The data cannot be read, training diverges, or `run_dir` holds another run.
    """
    return run(resolve(settings))
