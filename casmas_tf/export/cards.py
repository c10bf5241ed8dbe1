"""The card inside each export, which says what the model is. It needs no TensorFlow to read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from casmas_tf.files import read_json, write_json

# TensorFlow sets assets.extra aside for files that the graph does not read.
CARD = Path("assets.extra", "casmas.json")


def write_card(model: Path, card: Mapping[str, Any]) -> None:
    write_json(model / CARD, card)


def read_card(model: Path) -> dict[str, Any]:
    return read_json(model / CARD)


def newest_version(folder: Path) -> Path | None:
    """The export at `folder`, or its highest numbered version in TF Serving's layout."""
    if (folder / CARD).exists():
        return folder
    versions = [
        path for path in folder.glob("[0-9]*") if path.name.isdigit() and (path / CARD).exists()
    ]
    return max(versions, key=lambda path: int(path.name), default=None)
