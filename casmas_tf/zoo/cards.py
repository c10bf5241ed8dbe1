"""Completes a version with its card, and checks that its bytes and its answers stay the same."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from casmas_tf import __version__
from casmas_tf.cells.choice import resolve_cell
from casmas_tf.cells.spec import cell_to_json
from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT, file_digests, write_text
from casmas_tf.zoo import wording
from casmas_tf.zoo.entries import PAGE, PICTURE, SPEC, Entry
from casmas_tf.zoo.records import CARD, SPEC_ONLY, ZooCard

_UNSEALED = "0" * 64


def seal(folder: Path, card: ZooCard) -> None:
    """Adds the spec, its picture, the page, and last the card with the checksums of all."""
    write_text(folder / SPEC, cell_to_json(card["cell"]))
    if not isinstance(cell := resolve_cell(card["cell"]), str):
        cell.draw(folder / PICTURE)
    write_text(folder / PAGE, wording.page(folder.parent.name, card))
    checksums = {**file_digests(folder), CARD: _UNSEALED}
    content = _text(
        {"format": FORMAT, "casmas": __version__, **card, "checksums": checksums}
    ).encode()
    before, _, after = content.rpartition(_UNSEALED.encode())
    (folder / CARD).write_bytes(before + hashlib.sha256(content).hexdigest().encode() + after)


def problems_of(entry: Entry) -> list[str]:
    """Returns a sentence for each problem. A model is loaded only if its checksums match."""
    try:
        return changed_files(entry) or _changed_answers(entry)
    except UserError as error:
        return [str(error)]


def changed_files(entry: Entry) -> list[str]:
    """Returns a sentence for each file that is changed, missing or new.

    The card's own checksum is computed over its text with zeros in the place of that checksum.
    """
    expected, found = entry.card.get("checksums"), file_digests(entry.path)
    if not isinstance(expected, dict) or not isinstance(expected.get(CARD), str):
        return [f"{CARD} has lost its checksums."]
    content = (entry.path / CARD).read_bytes().replace(expected[CARD].encode(), _UNSEALED.encode())
    if hashlib.sha256(content).hexdigest() != expected[CARD]:
        return [f"{CARD} has changed: its checksum differs."]
    problems = [f"{name} is missing." for name in expected if name not in found]
    for name, digest in found.items():
        if name not in expected:
            problems.append(f"{name} is not on the card.")
        elif name != CARD and digest != expected[name]:
            problems.append(f"{name} has changed: its checksum differs.")
    return problems


def _changed_answers(entry: Entry) -> list[str]:
    if entry.card["kind"] == SPEC_ONLY:
        return []
    from casmas_tf.zoo import loading, pinning

    signatures = loading.load_model(entry.path).signatures
    return [
        f"{name} no longer gives the pinned {output}, although the files are whole."
        for name, pinned in entry.card["pinned"].items()
        for output in pinning.differing_outputs(
            pinning.answer(signatures[name], pinned["inputs"]), pinned["outputs"]
        )
    ]


def _text(card: Mapping[str, Any]) -> str:
    """Indented, but with each list of numbers on one line."""
    text = json.dumps(card, indent=2)
    return re.sub(r"\[\n[-+\d.e,\s]+\]", lambda row: json.dumps(json.loads(row[0])), text) + "\n"
