"""What `--cell` names: a spec, a file that holds one, a reference cell or a pretrained model."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from casmas_tf.cells.member_types import (
    ADDED,
    LINEAR_MODEL,
    NAMED_TYPES,
    NETWORK,
    PRETRAINED,
    MemberType,
)
from casmas_tf.cells.spec import ACTIVATIONS, CellSpec, cell_in_json
from casmas_tf.errors import UserError, suggestion
from casmas_tf.files import absolute
from casmas_tf.preprocessing.pretrained.exports import language_export
from casmas_tf.spaces.model_spec import MemberSpec

RECURRENT_CELLS = (
    *("rnn", "lstm", "coupled_lstm", "gru", "awd_lstm", "qrnn"),
    *("relational_memory", "ntm"),
)
LINEAR_TOKENS = 20_000
"""The fewest tokens of a text that the linear model reads."""
UNTRAINED = NEAREST, SLIDING_WINDOW, WORD_OVERLAP = "nearest", "sliding_window", "word_overlap"
"""These stand in results for the cell of a baseline that needs no training, and has no model."""
STORY_NETWORKS = ("memory_network", "mac")
"""Whole networks that answer questions about stories. They have no cell to exchange."""
REFERENCE_CELLS = (*RECURRENT_CELLS, "conv", "transformer")
TRANSFORMER_XL = "transformer_xl"
"""It reads in one direction only, so it can be a language model but not an encoder."""
ATTENTION_CELLS = ("transformer", TRANSFORMER_XL)
_PRESET = "preset:"

Cell = CellSpec | str
"""A spec, one of `cell_names`, or what `pretrained_name` gives."""


def cell_names() -> list[str]:
    return [*REFERENCE_CELLS, TRANSFORMER_XL, *NAMED_TYPES]


def member_type(cell: Cell | int) -> MemberType:
    """Returns the sort of member that a cell, or a spec's "cell", stands for.

    >>> member_type("tanh,0:relu").is_network, member_type("linear").is_network
    (True, False)
    """
    if cell == ADDED.name:
        return ADDED
    return PRETRAINED if is_pretrained(cell) else NAMED_TYPES.get(str(cell), NETWORK)


def resolve_cell(text: str, *, others: Sequence[str] = ()) -> Cell:
    """Reads `--cell`. `others` are further names to suggest if the name is mistyped.

    >>> resolve_cell("AWD-LSTM"), resolve_cell("tanh,0:relu").nodes
    ('awd_lstm', 2)
    """
    name = text.strip().lower()
    if pretrained := pretrained_name(text):
        return pretrained
    if name.endswith(".json") or "/" in name:
        try:
            return _parse(cell_in_json(Path(text).expanduser().read_bytes()))
        except OSError as error:
            raise UserError(f"Cannot read the cell file {text}: {error.strerror}.") from None
        except UserError as error:
            raise UserError(f"{text}: {error}") from None
    return _parse(text, others)


def pretrained_name(text: str) -> str:
    """Returns a pretrained model's name, with any path made absolute, or "" for other cells."""
    text = text.strip()
    place = absolute(text.removeprefix(_PRESET))
    if os.sep in text and os.path.isfile(place / "config.json"):
        return f"{_PRESET}{place}"
    is_a_name = text.lower().replace("-", "_") in ("", *cell_names(), *ACTIVATIONS)
    if not is_a_name and (export := language_export(str(place))):
        return f"{_PRESET}{export}"
    return text if is_pretrained(text) else ""


def tuned_export(cell: Cell | int) -> Path | None:
    """Returns the export of the language model that a resolved `--cell` names, if it names one."""
    return language_export(preset_of(str(cell))) if is_pretrained(cell) else None


def is_pretrained(cell: Cell | int) -> bool:
    return isinstance(cell, str) and cell.startswith(("hf://", "kaggle://", _PRESET))


def has_encoder(cell: Cell | int) -> bool:
    """Returns whether a model with this cell has an encoder that can be exported by itself."""
    return member_type(cell).has_encoder


def is_network(member: Mapping[str, Any]) -> bool:
    """Returns whether the training loop trains a member, given its spec or its trial's record."""
    return member_type(member["cell"]).is_network


def linear_member() -> MemberSpec:
    """Returns the linear model as a member of an ensemble, before it is fitted."""
    return {"cell": LINEAR_MODEL.name, "choices": {}, "weight": 1.0}


def preset_of(cell: str) -> str:
    """Returns the name by which keras-hub loads a pretrained model."""
    return cell.removeprefix(_PRESET)


def require_recurrent(cell: Cell, purpose: str, others: Sequence[str] = ()) -> None:
    """`others` are further cells that will do."""
    if isinstance(cell, str) and cell not in (*RECURRENT_CELLS, *others):
        raise UserError(
            f"{cell} is not recurrent, so it cannot {purpose}. A spec can, and so can "
            f"{', '.join([*RECURRENT_CELLS, *others])}."
        )


def require_papers_cell(cell: Cell, source: str) -> CellSpec:
    """The tasks of a continual run under `--space=cell` share the weights of the paper's nodes."""
    if isinstance(cell, str):
        raise UserError(
            f"{source} has {cell}, which has no edges to share. Take the cell of a search, or a "
            "spec such as tanh,0:relu."
        )
    if cell.equations:
        raise UserError(
            f"{source} has a cell with equations, whose weights tasks cannot share under "
            "--space=cell. Learn the tasks under --space=model, or begin with such a search."
        )
    return cell


def require_from_scratch(cell: Cell) -> Cell:
    if is_pretrained(cell):
        raise UserError(
            f"{cell} is pretrained, and needs settings of its own. Fine-tune it with 'casmas train "
            f"--cell={cell}', and compare the runs."
        )
    return cell


def _parse(text: str, others: Sequence[str] = ()) -> Cell:
    name = text.strip().lower()
    if is_pretrained(text):
        return text
    if name.replace("-", "_") in cell_names():
        return name.replace("-", "_")
    if re.fullmatch(r"[\w.-]+", name) and name not in ACTIVATIONS:
        raise UserError(
            f"Unknown cell {text!r}.{suggestion(name, [*cell_names(), *others])} Give a spec "
            "such as 'tanh,0:relu,0:identity', a cell's .json file, a zoo name, or one of: "
            f"{', '.join(cell_names())}."
        )
    return CellSpec.parse(text)
