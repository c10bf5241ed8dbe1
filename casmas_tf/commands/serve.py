"""`casmas serve`."""

import socket

from casmas_tf.errors import UserError
from casmas_tf.onednn import turn_off_onednn
from casmas_tf.serving.wanted import wanted_models
from casmas_tf.settings import ServeSettings


def run_serve(settings: ServeSettings) -> None:
    """Answers TF Serving's REST API until the process gets SIGTERM or Ctrl-C.

    Raises:
        UserError: A model is missing or damaged, or the address cannot be had.
    """
    turn_off_onednn()
    wanted = wanted_models(settings)
    with _listener(settings.host, settings.port) as listener:
        from casmas_tf.serving.server import serve

        serve(wanted, listener, settings)


def _listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host} at port {port}: {error.strerror}. Give another --port or "
            "--host."
        ) from None
    # asyncio sets this only on its own sockets. Without it, each answer would wait for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
