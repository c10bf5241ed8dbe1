"""Keeps TensorFlow's own log off the terminal."""

import contextlib
import faulthandler
import logging
import os
import sys
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def native_log_hidden() -> Iterator[None]:
    """Hides what C++ code writes to stderr, and lets `sys.stderr` through.

    TF_CPP_MIN_LOG_LEVEL is not enough: some messages come before TensorFlow has read it.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for library in ("tensorflow", "absl", "matplotlib"):
        logging.getLogger(library).addFilter(lambda record: record.levelno >= logging.ERROR)
    if sys.stderr is not sys.__stderr__ or sys.stderr is None:  # A caller has redirected it.
        yield
        return
    sys.stderr.flush()
    with (
        open(
            os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="replace"
        ) as visible,
        open(os.devnull, "wb") as nowhere,
        contextlib.redirect_stderr(visible),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        os.dup2(nowhere.fileno(), 2)
        faulthandler.enable(visible)  # A crash must not be silent.
        try:
            yield
        finally:
            faulthandler.disable()
            os.dup2(visible.fileno(), 2)
