"""Sets TensorFlow up for a run."""

import logging

import tensorflow as tf

_log = logging.getLogger(__name__)


def configure_devices(threads: int) -> None:
    """Fixes the number of CPU threads, on which the last bits of every sum depend."""
    try:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    except RuntimeError:
        # A program that used TensorFlow before calling us has settled the number already.
        if running := tf.config.threading.get_intra_op_parallelism_threads():
            _log.warning("TensorFlow is already running on %d threads, not %d.", running, threads)
    if gpus := tf.config.get_visible_devices("GPU"):
        _log.info("Running on %s.", gpus[0].name)
