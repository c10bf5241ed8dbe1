"""Processes that start with TensorFlow imported, which would otherwise be most of their time.

They are forked from a server that has imported it and run nothing, so each still sets up its own
devices and cluster. A test of what happens before that import needs `subprocess`.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
import time

# Seconds after which a command counts as hung. The longest takes 85 on two fast, idle cores.
LIMIT = 900

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tensorflow", "keras", "matplotlib.figure"])


def _run(module, arguments, environment, logs):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


class Process:
    """`python -m module arguments`, with these further environment variables."""

    def __init__(self, module, arguments, **environment):
        self._logs = [tempfile.NamedTemporaryFile("r") for _ in range(2)]  # noqa: SIM115
        given = (module, list(map(str, arguments)), os.environ | environment)
        self._process = _FORKS.Process(target=_run, args=(*given, [log.name for log in self._logs]))
        self._process.start()
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def printed(self):
        """Returns its stdout and its stderr so far."""
        for log in self._logs:
            log.seek(0)
        return [log.read() for log in self._logs]

    def ended(self, status=0):
        """Waits for it to end with this status, and returns what it has printed."""
        self._process.join(LIMIT)
        output, messages = self.printed()
        assert self._process.exitcode == status and "Traceback" not in messages, messages
        return output, messages

    def wait_until(self, condition):
        deadline = time.monotonic() + LIMIT
        while not condition():
            assert self._process.is_alive() and time.monotonic() < deadline, self.printed()
            time.sleep(0.01)

    def close(self):
        self._process.kill()
        self._process.join()
        for log in self._logs:
            log.close()
