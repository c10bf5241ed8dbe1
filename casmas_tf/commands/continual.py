"""`casmas continual`."""

from typing import Any

from casmas_tf.planning.resolve import resolve
from casmas_tf.running.driver import run
from casmas_tf.settings import ContinualSettings


def run_continual(settings: ContinualSettings, *, export: bool = True) -> dict[str, Any]:
    """Learns one task after another in one model. A repeated call resumes.

    Args:
        export: Whether to write the SavedModels. A study that needs only scores is faster without.

    Returns:
        The contents of `result.json`. `result["steps"]` has every task's score after each step.

    Raises:
        UserError: The data or `from_run` cannot be read, or `run_dir` holds another run.
    """
    return run(resolve(settings), export=export)
