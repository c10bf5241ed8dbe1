"""Tries zoo entries in a real TF Serving."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import requests

from casmas_tf.errors import UserError
from casmas_tf.export.serving_folder import BATCHING, MODELS_CONFIG
from casmas_tf.files import bundled
from casmas_tf.products.publishing import publish
from casmas_tf.settings import PublishSettings
from casmas_tf.zoo.entries import Entry, Zoo

PROGRAM = "tensorflow_model_server"
MODELS = ("sick-classifier", "msrvtt-captioner", "sick-cell")
_PATIENCE = 120


class Ports(NamedTuple):
    grpc: int
    rest: int


def program() -> str | None:
    return shutil.which(PROGRAM)


@contextlib.contextmanager
def serving(names: Sequence[str]) -> Iterator[Ports]:
    """Publishes the entries to a scratch folder, and runs the server on it with batching."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        for name in names:
            model = str(_entry(name).path)
            publish(PublishSettings(model=model, serving_dir=scratch, base_path=scratch))
        ports = _free_ports()
        command = [
            *(program() or PROGRAM, f"--port={ports.grpc}", f"--rest_api_port={ports.rest}"),
            f"--model_config_file={Path(scratch, MODELS_CONFIG)}",
            *("--enable_batching", f"--batching_parameters_file={Path(scratch, BATCHING)}"),
        ]
        with subprocess.Popen(command, stdout=log, stderr=log) as server:
            try:
                if not _came_up(server, ports.rest):
                    log.seek(0)
                    ending = log.read().decode(errors="replace")[-600:].strip()
                    raise UserError(f"{PROGRAM} did not start. Its log ends: {ending}")
                yield ports
            finally:
                server.kill()


def wrong_answers(address: str, names: Sequence[str]) -> list[str]:
    """Sends each signature's pinned inputs. Returns a sentence for each output that differs."""
    from casmas_tf.zoo.pinning import differing_outputs

    problems = []
    for name in names:
        for signature, pinned in _entry(name).card["pinned"].items():
            request = {"signature_name": signature, "inputs": pinned["inputs"]}
            outputs = _post(f"{address.rstrip('/')}/v1/models/{name}:predict", request)
            if len(pinned["outputs"]) == 1:  # The server leaves a lone output's name out.
                outputs = dict.fromkeys(pinned["outputs"], outputs)
            wrong = differing_outputs(outputs, pinned["outputs"])
            problems += [f"{name}'s {signature} gives another {output}." for output in wrong]
    return problems


def _entry(name: str) -> Entry:
    return Zoo().get(bundled("model_zoo") / name)


def _post(address: str, request: object) -> dict[str, object]:
    try:
        response = requests.post(address, json=request, timeout=_PATIENCE)
    except requests.RequestException as error:
        raise UserError(f"Nothing answers at {address} ({type(error).__name__}).") from None
    if not response.ok:
        raise UserError(f"{address} answers {response.status_code}: {response.text[:300].strip()}")
    return response.json()["outputs"]


def _free_ports() -> Ports:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return Ports(one.getsockname()[1], two.getsockname()[1])


def _came_up(server: "subprocess.Popen[bytes]", port: int) -> bool:
    """The server opens its ports when it has loaded and warmed up every model."""
    deadline = time.monotonic() + _PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return True
        time.sleep(0.2)
    return False
