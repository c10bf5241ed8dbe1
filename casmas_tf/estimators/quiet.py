"""What an estimator prints: one progress bar, and none of TensorFlow's messages."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from casmas_tf import bars

_LIBRARIES = ("tensorflow", "absl", "matplotlib.font_manager")
_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_BAR = "{desc} {percentage:3.0f}%|{bar:24}| {elapsed}"
_NEARLY_DONE = 0.99


@contextlib.contextmanager
def messages_dropped() -> Iterator[None]:
    """Drops log messages, unless the program has set up a handler for them."""
    # Without any handler, Python prints warnings, and absl installs a handler for good.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


@contextlib.contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Starts TensorFlow, and hides the libraries' warnings and casmas's own bars meanwhile."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    with messages_dropped(), bars.hidden(), contextlib.ExitStack() as stack:
        _start_tensorflow()
        for logger in map(logging.getLogger, _LIBRARIES):
            logger.addFilter(is_error)
            stack.callback(logger.removeFilter, is_error)
        yield


@contextlib.contextmanager
def progress_bar(title: str, share_done: Callable[[float], float]) -> Iterator[None]:
    """Shows a bar, which a thread keeps up to date.

    Args:
        share_done: Takes the seconds that have passed.
    """
    began, ended = time.monotonic(), threading.Event()
    with bars.Bar(desc=title, total=1.0, bar_format=_BAR, disable=False) as bar:

        def update() -> None:
            while not ended.wait(1 if sys.stderr.isatty() else 3):
                bar.n = min(max(bar.n, share_done(time.monotonic() - began)), _NEARLY_DONE)
                bar.refresh()

        thread = threading.Thread(target=update, name="casmas-progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
        bar.n = 1.0


def _start_tensorflow() -> None:
    """TensorFlow's C++ code reads its log level once, and writes to stderr even before that."""
    if "tensorflow" in sys.modules:
        return
    with contextlib.ExitStack() as stack:
        if _LOG_LEVEL not in os.environ:
            os.environ[_LOG_LEVEL] = "3"  # An op that fails still raises its error.
            stack.callback(os.environ.pop, _LOG_LEVEL)
        with contextlib.suppress(OSError):  # A windowed program has no stderr.
            stack.callback(os.close, visible := os.dup(2))
            stack.callback(os.dup2, visible, 2)
            os.dup2(stack.enter_context(open(os.devnull, "wb")).fileno(), 2)
        import tensorflow as tf

        tf.config.list_physical_devices()
