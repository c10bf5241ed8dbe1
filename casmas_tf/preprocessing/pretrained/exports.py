"""Finds the export of a language model that casmas has trained. This needs no TensorFlow."""

import os
from pathlib import Path
from typing import NotRequired, TypedDict

from casmas_tf.errors import UserError
from casmas_tf.files import EXPORT_CARD, absolute, read_record

_LAYOUTS = (".", "[0-9]*", "export/*/[0-9]*")  # A version, a folder of versions, and a run.


class _Card(TypedDict):
    task: str
    is_encoder: NotRequired[bool]


def export_folders(name: str) -> list[Path]:
    """Returns the exports of any kind in a run or an export folder, the newest versions last."""
    layouts = _LAYOUTS if os.path.isdir(absolute(name)) else ()
    cards = (card for layout in layouts for card in absolute(name).glob(f"{layout}/{EXPORT_CARD}"))
    return sorted((card.parents[1] for card in cards), key=lambda path: path.name.zfill(9))


def language_export(name: str) -> Path | None:
    """Returns the language model in a run or an export folder, if there is one."""
    cards = {path: read_record(path / EXPORT_CARD, _Card) for path in export_folders(name)}
    found = {card["task"]: path for path, card in cards.items() if card.get("is_encoder")}
    if len(found) > 1:
        raise UserError(
            f"{name} has several language models ({', '.join(found)}). Give the folder of one, "
            f"such as {next(iter(found.values())).parent}."
        )
    return next(iter(found.values()), None)
