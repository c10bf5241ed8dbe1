"""Configures TensorFlow for a run, and turns device failures into clear errors."""

import contextlib
import logging
import os
from collections.abc import Iterator

import tensorflow as tf

from casmas_tf import cluster
from casmas_tf.allocator import memory_for
from casmas_tf.cells.packing import has_gpu
from casmas_tf.errors import UserError, WorkerLost
from casmas_tf.settings import FitSettings, MachineSettings
from casmas_tf.tracing import old_objects_frozen
from casmas_tf.training import replicas
from casmas_tf.training.workers import LOST_CONTACT, join_workers

_GPU_STEPS_PER_CALL = 20

_log = logging.getLogger(__name__)


def configure_devices(threads: int) -> None:
    """Sets the number of CPU threads, which affects how sums are rounded.

    A GPU's memory is taken as it is needed, so that other programs can use the rest.
    """
    gpus = tf.config.get_visible_devices("GPU")
    try:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        for gpu in gpus if "TF_FORCE_GPU_ALLOW_GROWTH" not in os.environ else ():
            with contextlib.suppress(ValueError):  # The program has given it a fixed size.
                tf.config.experimental.set_memory_growth(gpu, True)
    except RuntimeError:
        # A program that used TensorFlow before calling us has settled these already.
        if (running := tf.config.threading.get_intra_op_parallelism_threads()) not in (0, threads):
            _log.warning("TensorFlow is already running on %d threads, not %d.", running, threads)
    if gpus:
        _log.info("Running on %s.", gpus[0].name)


def steps_per_call(settings: MachineSettings) -> int:
    return settings.steps_per_call or (_GPU_STEPS_PER_CALL if has_gpu() else 1)


def controller_device(name: str) -> str:
    """Returns the device that `--controller_device` means."""
    if name == "gpu" and not has_gpu():
        raise UserError(
            "--controller_device=gpu needs a GPU, but TensorFlow sees none. "
            "'casmas doctor --checks=gpu' says why."
        )
    return f"{name.upper()}:0"


@contextlib.contextmanager
def running(settings: FitSettings, threads: int, *, owns_process: bool = True) -> Iterator[None]:
    """The context in which a run uses TensorFlow. Only a process's owner sets it up."""
    with contextlib.ExitStack() as stack:
        if owns_process:
            method = getattr(settings, "space", ""), getattr(settings, "method", "")
            stack.enter_context(memory_for(settings.units, grows=method == ("cell", "exact")))
            stack.enter_context(old_objects_frozen())
            configure_devices(threads)
        if settings.distribute == "mirrored":
            stack.enter_context(replicas.spread_over(_mirrored()))
        elif settings.distribute == "multi_worker":
            workers = join_workers()
            stack.enter_context(cluster.joined(workers))
            stack.enter_context(replicas.spread_over(workers.strategy))
        try:
            yield
        except (tf.errors.ResourceExhaustedError, MemoryError):
            raise UserError(_out_of_memory(settings)) from None
        except LOST_CONTACT:
            if cluster.current().size == 1:
                raise
            raise WorkerLost(
                "Another worker has stopped, or cannot be reached. Start all of them again, with "
                "the same command, to resume."
            ) from None


def _mirrored() -> tf.distribute.Strategy:
    kind = "GPU" if has_gpu() else "CPU"
    cpu = tf.config.list_physical_devices("CPU")[0]
    if kind == "CPU" and not tf.config.get_logical_device_configuration(cpu):
        with contextlib.suppress(RuntimeError):  # TensorFlow has started, with one.
            halves = [tf.config.LogicalDeviceConfiguration()] * 2
            tf.config.set_logical_device_configuration(cpu, halves)
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    _log.info("Sharing the work among %s.", ", ".join(devices))
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def _out_of_memory(settings: FitSettings) -> str:
    return (
        f"The device has run out of memory. Lower --batch_size={settings.batch_size} or "
        f"--units={settings.units}, or else --max_tokens={settings.max_tokens} for texts and "
        f"--max_frames={settings.max_frames} for clips, in a new --run_dir. This run can go on "
        "if you free the device, or share its batches among more with --distribute."
    )
