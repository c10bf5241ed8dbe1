"""Packages that only captions, video files, some pretrained models and other runtimes need."""

import contextlib
import importlib
import importlib.util
import sys
import types
from collections.abc import Iterator
from typing import Any

from casmas_tf.errors import NotInstalled, UserError

_PURPOSES = {
    "captioning": "Caption scores",
    "video": "Video files",
    "pretrained": "Pretrained models outside the BERT family",
    "export": "ONNX and LiteRT",
}


def import_extra(name: str, extra: str = "video") -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise NotInstalled(
            f"{_PURPOSES[extra]} need casmas's `{extra}` extra ({error}). Install casmas again "
            f"with that extra. In a checkout, run: pip install '.[{extra}]'"
        ) from None


def tensorflow_hub(extra: str) -> Any:
    """tensorflow-hub 0.16 wants one function of `pkg_resources`, which setuptools has dropped."""
    if "tensorflow_hub" in sys.modules or importlib.util.find_spec("pkg_resources"):
        return import_extra("tensorflow_hub", extra)
    stand_in = types.ModuleType("pkg_resources")
    vars(stand_in)["parse_version"] = import_extra("packaging.version", extra).parse
    sys.modules["pkg_resources"] = stand_in
    try:
        return import_extra("tensorflow_hub", extra)
    finally:
        del sys.modules["pkg_resources"]


@contextlib.contextmanager
def loading(problem: str, remedy: str) -> Iterator[None]:
    """Turns any error from loading a pretrained model into a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400].rstrip(".")
        raise UserError(f"{problem}: {cause}. {remedy}") from None
