"""Joins the cluster that TF_CONFIG describes."""

import contextlib
import functools
import json
import logging
import os
import signal
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.cluster import Cluster
from casmas_tf.errors import UserError

LOST_CONTACT = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)

_EXAMPLE = '{"cluster": {"worker": ["a:7000", "b:7000"]}, "task": {"type": "worker", "index": 0}}'
_FIRST_KEY = 2**30  # The strategy counts its own keys up from 1.

_log = logging.getLogger(__name__)


class Workers(Cluster):
    """Passes messages by TensorFlow's collective ops, between the hosts' CPUs."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.strategy = tf.distribute.MultiWorkerMirroredStrategy()

    def gather(self, message: bytes) -> list[bytes]:
        lengths = np.zeros(self.size, np.int64)
        lengths[self.rank] = len(message)
        ends = np.cumsum(self._sum(lengths, _FIRST_KEY)).tolist()
        starts = [0, *ends[:-1]]
        # TensorFlow remembers each key with its shape, so a few sizes serve all messages.
        power = (ends[-1] // 8).bit_length()
        words = np.zeros(2**power, np.int64)
        words.view(np.uint8)[starts[self.rank] : ends[self.rank]] = np.frombuffer(message, np.uint8)
        received = self._sum(words, _FIRST_KEY + 1 + power).tobytes()
        return [received[start:end] for start, end in zip(starts, ends, strict=True)]

    def wait_before_exit(self) -> None:
        with contextlib.suppress(*LOST_CONTACT):  # A quicker worker has exited already.
            self.gather(b"")

    def _sum(self, values: np.ndarray, key: int) -> np.ndarray:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=values,
                group_size=self.size,
                group_key=_FIRST_KEY,
                instance_key=key,
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            ).numpy()


@functools.cache
def join_workers() -> Workers:
    """Waits until all workers have joined. A process can join a cluster only once."""
    rank, addresses = _read_config(os.environ.get("TF_CONFIG", ""))
    _log.info("This is worker %d of %d. Waiting for the others.", rank + 1, len(addresses))
    # Python's own handler would not run until the wait is over.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        return Workers(rank, len(addresses))
    except RuntimeError:
        raise UserError(
            "--distribute=multi_worker must come before any other use of TensorFlow in the "
            "process. If that was to extract features, they are stored now: start again."
        ) from None
    except tf.errors.OpError as error:
        raise UserError(
            f"Cannot join the cluster as {addresses[rank]}: {error.message.splitlines()[0]}. Check "
            "that the port is free, and that the workers in TF_CONFIG can reach each other."
        ) from None
    finally:
        signal.signal(signal.SIGINT, handler)


def _read_config(text: str) -> tuple[int, list[str]]:
    """This process's rank, and the addresses of all.

    >>> _read_config(_EXAMPLE)
    (0, ['a:7000', 'b:7000'])
    """
    try:
        config: Any = json.loads(text)
        jobs, task = config["cluster"], config["task"]
        members = [
            (job, place) for job in ("chief", "worker") for place in range(len(jobs.get(job, [])))
        ]
        addresses = [jobs[job][place] for job, place in members]
        if all(address.rpartition(":")[2].isdigit() and ":" in address for address in addresses):
            return members.index((task["type"], int(task["index"]))), addresses
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise UserError(
        f"--distribute=multi_worker needs TF_CONFIG to list the workers and name this one, as in "
        f"{_EXAMPLE}, but it is {text or 'not set'}."
    )
