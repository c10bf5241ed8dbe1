"""`casmas doctor`: tries on this machine what casmas's own tests cannot try everywhere."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from casmas_tf import __version__
from casmas_tf.data.sources import LOGIC, Source
from casmas_tf.errors import NotInstalled, UserError
from casmas_tf.files import FORMAT
from casmas_tf.kinds.captions.meteor import REMEDY, meteor
from casmas_tf.kinds.registry import load_data
from casmas_tf.products import model_server
from casmas_tf.running import task_building
from casmas_tf.settings import DoctorSettings, SearchSettings

Finding = tuple[str, str]
"""One of "ok", "absent" and "failed", and a sentence."""
_STEPS, _TOLERANCE = 4, 0.02  # A GPU may multiply in TensorFloat-32.

_log = logging.getLogger(__name__)


def run_doctor(settings: DoctorSettings) -> dict[str, Any]:
    """Tries a GPU, ELMo, Java and TF Serving on this machine.

    Returns:
        The `checks`, each with a `detail` and a `status`: "ok", "failed" or "absent".
    """
    known = {"gpu": _gpu, "elmo": _elmo, "java": _java, "server": _server}
    checks = {}
    for name in dict.fromkeys(settings.checks):
        _log.info("Checking %s.", name)
        status, detail = _tried(known[name], settings)
        checks[name] = {"status": status, "detail": detail}
    return {"format": FORMAT, "command": "doctor", "casmas": __version__, "checks": checks}


def _tried(check: Callable[[DoctorSettings], Finding], settings: DoctorSettings) -> Finding:
    try:
        return check(settings)
    except NotInstalled as error:
        return "absent", str(error)
    except UserError as error:
        return "failed", str(error)
    except Exception as error:  # Finding these is the point, and the other checks are still wanted.
        return "failed", f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"


def _gpu(settings: DoctorSettings) -> Finding:
    import tensorflow as tf

    expected, cpu_time = _search_steps("/CPU:0")
    if not all(map(math.isfinite, expected)):
        return "failed", f"Search steps on the CPU give the losses {expected}."
    if not (gpus := tf.config.get_visible_devices("GPU")):
        built = "sees no GPU" if tf.test.is_built_with_gpu_support() else "is built without GPUs"
        return "absent", (
            f"TensorFlow {tf.__version__} {built}. A search step takes {cpu_time:.0f} ms on the "
            "CPU. For an NVIDIA card: install casmas's gpu extra."
        )
    found, gpu_time = _search_steps("/GPU:0")
    card = tf.config.experimental.get_device_details(gpus[0]).get("device_name", gpus[0].name)
    if not np.allclose(found, expected, rtol=_TOLERANCE):
        return "failed", f"The losses on {card} are {found}, but on the CPU {expected}."
    mixed, mixed_time = _search_steps("/GPU:0", "bfloat16")
    if not np.allclose(mixed, expected, rtol=_TOLERANCE):
        return "failed", f"The losses on {card} are {mixed} in bfloat16, but should be {expected}."
    return "ok", (
        f"A search step takes {gpu_time:.0f} ms on {card}, {mixed_time:.0f} ms in bfloat16, and "
        f"{cpu_time:.0f} ms on the CPU, with the same losses."
    )


def _search_steps(device: str, precision: str = "float32") -> tuple[list[float], float]:
    """The losses of a search's first weight steps, and the last one's milliseconds."""
    import tensorflow as tf

    from casmas_tf.search.enas import Search

    settings = SearchSettings(tasks=LOGIC, run_dir="unused", dropout=0.0, precision=precision)
    data, losses = load_data(Source.parse(LOGIC), settings), []
    with tf.device(device):
        task = task_building.new_task(data, settings.nodes, settings)
        search = Search([task], settings)
        weights, controller = (phase.step for phase in search.loop.phases)
        for number in range(_STEPS):
            began = time.perf_counter()
            losses.append(float(weights(tf.constant(number, tf.int64))["loss"]))
        took = time.perf_counter() - began
        controller(tf.constant(0, tf.int64))
    return losses, 1000 * took


def _elmo(settings: DoctorSettings) -> Finding:
    from casmas_tf.backbone.frozen_encoders import load_encoder

    encoder = load_encoder(settings.elmo)
    tokens = encoder.split(["The bank is steep.", "The bank lends money to farmers."])
    short, long = (encoder.states(tokens)[row].numpy().astype(float) for row in range(2))
    alone = encoder.states(tokens[:1])[0].numpy().astype(float)
    if short.shape[1:] != (3, 1024) or not np.isfinite(long).all():
        return "failed", f"It gives {encoder.layers} layers of {encoder.width}, not 3 of 1024."
    if not np.allclose(alone, short, atol=_TOLERANCE):
        return "failed", "A sentence's vectors depend on the others in its batch."
    if np.allclose(short[1, 1:], long[1, 1:], atol=_TOLERANCE):
        return "failed", "A word's vectors do not depend on its sentence."
    return "ok", f"{settings.elmo} gives 3 layers of 1024, which depend on the sentence alone."


def _java(settings: DoctorSettings) -> Finding:
    score = meteor({0: ["a dog runs"]}, {0: ["a dog runs"]})
    if score is None:
        return "absent", f"Captions get no METEOR. {REMEDY}"
    if not math.isclose(score, 1, abs_tol=0.01):
        return "failed", f"METEOR gives a perfect caption {100 * score:.1f}, not 100."
    return "ok", "METEOR runs, and gives a perfect caption 100."


def _server(settings: DoctorSettings) -> Finding:
    names = model_server.MODELS[:1] if settings.server else model_server.MODELS
    if settings.server:
        problems = model_server.wrong_answers(settings.server, names)
    elif model_server.program() and not settings.start_server:
        return "absent", (
            f"{model_server.PROGRAM} is on PATH, but was not started, because it listens on every "
            "network interface. Allow that with --start_server, or give --server."
        )
    elif model_server.program():
        with model_server.serving(names) as ports:
            problems = model_server.wrong_answers(f"http://127.0.0.1:{ports.rest}", names)
    else:
        return "absent", (
            f"{model_server.PROGRAM} is not on PATH. To check one that runs elsewhere, publish "
            f"{names[0]} to it, and give its address as --server."
        )
    if problems:
        return "failed", " ".join(problems)
    return "ok", f"TF Serving gives the pinned outputs of {', '.join(names)}."
