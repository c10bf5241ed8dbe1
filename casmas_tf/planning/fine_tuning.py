"""How the pretrained encoder is fine-tuned, in a search and as the `--cell` of `train`."""

import math
from collections.abc import Sequence

from casmas_tf.backbone.files import Architecture, find_backbone
from casmas_tf.backbone.record import Slice
from casmas_tf.cells.choice import member_type
from casmas_tf.cells.member_types import FINE_TUNED
from casmas_tf.data.dataset import Dataset
from casmas_tf.errors import UserError
from casmas_tf.kinds.abilities import ReadsBackbone
from casmas_tf.kinds.registry import require
from casmas_tf.planning.defaults import with_defaults
from casmas_tf.settings import TrainSettings
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

ADVERSARIAL_COST = 1.65
"""The time of an adversarial step, in plain steps."""

_FLAGS = {"learning_rate": "learning_rate", "batch_size": "batch_size", "epochs": "retrain_epochs"}


def tuning_recipe(
    datasets: Sequence[Dataset], architecture: Architecture, part: Slice | None = None
) -> MemberSpec:
    """Returns how these tasks fine-tune a slice, or else the whole encoder, given the time."""
    kind = require(datasets[0].kind, ReadsBackbone, "Fine-tuning")
    choices = {**(part or Slice.whole(architecture)).choices, **kind.tuning_choices(datasets)}
    # A kind's rate suits six layers of 384 units. A larger encoder needs a lower one.
    size = max(architecture["width"] / 384, 1) ** 1.5 * max(architecture["layers"] / 6, 1) ** 0.5
    choices["learning_rate"] = float(f"{float(choices['learning_rate']) / size:.2g}")
    return {"cell": FINE_TUNED.name, "choices": choices, "weight": 1.0}


def without_adversary(member: MemberSpec) -> MemberSpec:
    """Turns adversarial steps off, and adds epochs so that the work is at least the same."""
    if not member["choices"].get("adversarial"):
        return member
    epochs = math.ceil(ADVERSARIAL_COST * int(member["choices"]["epochs"]))
    return with_choices(member, adversarial=0.0, epochs=epochs)


def with_recipe(settings: TrainSettings, data: Dataset) -> tuple[TrainSettings, list[MemberSpec]]:
    """Returns the whole encoder as the only member. Flags that were given change its recipe."""
    if networks := [cell for cell in settings.baselines if member_type(cell).is_network]:
        raise UserError(
            f"--baselines: {networks[0]} needs another learning rate than a fine-tuned encoder. "
            "Train it in a run of its own, and compare the runs."
        )
    files = find_backbone(settings.embeddings)
    assert files
    member = tuning_recipe([data], files.architecture)
    usual = {flag: member["choices"][name] for name, flag in _FLAGS.items()}
    settings = with_defaults(settings, usual)
    chosen = {name: getattr(settings, flag) for name, flag in _FLAGS.items()}
    return settings, [with_choices(member, **chosen)]
