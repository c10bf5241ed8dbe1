"""Packages that only video files need."""

import importlib
from typing import Any

from casmas_tf.errors import UserError


def import_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(
            f"Video files need casmas's `video` extra ({error}). In the project's folder, run: "
            "pip install '.[video]'"
        ) from None
