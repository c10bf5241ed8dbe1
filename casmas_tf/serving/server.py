"""Runs the application on uvicorn, beside a thread that looks for new versions."""

import contextlib
import logging
import socket
import threading
from collections.abc import Mapping

import uvicorn

from casmas_tf import interrupts
from casmas_tf.errors import UserError
from casmas_tf.serving.app import App
from casmas_tf.serving.catalogue import Catalogue
from casmas_tf.serving.wanted import Wanted, wanted_models
from casmas_tf.settings import ServeSettings

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_TO_FINISH = 60

_log = logging.getLogger(__name__)


def serve(wanted: Mapping[str, Wanted], listener: socket.socket, settings: ServeSettings) -> None:
    """Returns after SIGTERM or Ctrl-C, when the running requests have been answered."""
    catalogue, stopped = Catalogue(), threading.Event()
    if errors := catalogue.update(wanted):
        raise UserError(errors[0])
    host, port = listener.getsockname()[:2]
    for name in catalogue.names:
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        _log.info("POST to http://%s/v1/models/%s:predict", address, name)
    config = uvicorn.Config(
        App(catalogue, settings),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    watcher = threading.Thread(target=_watch, args=(catalogue, settings, stopped))
    watcher.start()
    try:
        # uvicorn raises the signal again once it has shut down.
        with contextlib.suppress(interrupts.Interrupted), interrupts.handled():
            uvicorn.Server(config).run([listener])
    finally:
        stopped.set()
        watcher.join()


def _watch(catalogue: Catalogue, settings: ServeSettings, stopped: threading.Event) -> None:
    """What is served stays so while the disk is in a bad state, as in the middle of a copy."""
    told = list[str]()
    while not stopped.wait(_SECONDS_BETWEEN_LOOKS):
        try:
            errors = catalogue.update(wanted_models(settings))
        except Exception as error:
            errors = [str(error)]
        for message in errors if errors != told else ():
            _log.warning("%s. The versions that are loaded go on serving.", message.rstrip("."))
        told = errors
