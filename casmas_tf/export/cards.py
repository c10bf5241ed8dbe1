"""The card inside each export, which says what the model is. Reading it needs no TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from casmas_tf.extras import import_extra
from casmas_tf.files import EXPORT_CARD, write_json
from casmas_tf.spaces.model_spec import MemberSpec, ModelSpec

CELL = "cell"
"""The `kind` on the card of a trained cell that is exported without the rest of its model."""

TASKS, ALL_TASKS = "tasks", "all-tasks"
"""The `kind` and the name of the export that serves all tasks of a continual run."""

_OP_PACKAGES = {"tensorflow_text"}


class Card(TypedDict):
    """What every export says about itself. A whole model's card also has its kind's description.

    Attributes:
        digest: A hash that is equal for two exports of one model, although their files differ.
        spec: Missing from exports of casmas 0.1.0 that were made before specs were stored.
        requires: Python packages whose TensorFlow ops the model needs.
        tasks: In a model of several tasks, each one's description and its "signature".
    """

    kind: str
    task: str
    synthetic: bool
    cell: str
    units: int
    digest: NotRequired[str]
    spec: NotRequired[ModelSpec]
    requires: NotRequired[list[str]]
    tasks: NotRequired[dict[str, dict[str, Any]]]


def write_card(model: Path, card: Mapping[str, Any]) -> None:
    write_json(model / EXPORT_CARD, card)


def members_of(card: Mapping[str, Any]) -> list[MemberSpec]:
    """Returns the members of an ensemble from its export's or zoo entry's card, or else none."""
    return list(card.get("spec", {}).get("members", ()))


def import_required(card: Mapping[str, Any]) -> None:
    """Imports the packages whose ops a model needs. A card cannot make us import any other."""
    for package in _OP_PACKAGES.intersection(card.get("requires", ())):
        import_extra(package, "pretrained")
