"""The sorts of member that a model can have, as far as they are known without TensorFlow."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class MemberType:
    """What the commands, the search and the reports need to know of a sort of member.

    Attributes:
        name: What `--cell` and a spec's "cell" call it, unless it stands for many cells.
        title: Its name in a sentence, without an article.
        is_network: Whether the training loop trains it, epoch by epoch, under flags such as
            `--units` and `--learning_rate`. Any other member fits itself.
        reads_backbone: Whether it needs the pretrained encoder of `--embeddings`.
        is_fine_tuned: Whether it is a slice of that encoder, which the training loop trains.
        has_encoder: Whether it has an encoder that can be exported by itself.
        member: Its `Member` class, if one class serves every kind whose objective it can feed.
            Otherwise each kind has a class of its own.
    """

    name: str
    title: str
    is_network: bool = False
    reads_backbone: bool = False
    is_fine_tuned: bool = False
    has_encoder: bool = False
    member: Any = None


NETWORK = MemberType("network", "network", is_network=True, has_encoder=True)
"""A network around a searched cell or a reference cell."""

PRETRAINED = MemberType("pretrained", "pretrained model", is_network=True)
PARALLEL = MemberType("parallel", "non-autoregressive network", is_network=True)
LINEAR_MODEL = MemberType("linear", "linear path")
FROZEN_HEAD = MemberType("frozen", "head on the frozen encoder", reads_backbone=True)
FINE_TUNED = MemberType("tuned", "fine-tuned encoder", reads_backbone=True, is_fine_tuned=True)
ADDED = MemberType("added", "head for later rows and classes")
"""It amends the other members, so only `--add_to` and `--relabel` make one."""

NAMED_TYPES = {
    member_type.name: member_type
    for member_type in (
        MemberType("memory_network", "memory network", is_network=True),
        MemberType("mac", "MAC network", is_network=True),
        PARALLEL,
        LINEAR_MODEL,
        FROZEN_HEAD,
        FINE_TUNED,
    )
}
"""The types that `--cell` selects by their own name."""


def register_member(member_type: MemberType) -> None:
    """Makes a sort of member available to `--cell`, `--baselines` and `--model_spec`."""
    if member_type.name in NAMED_TYPES:
        raise ValueError(f"A member called {member_type.name!r} is already registered.")
    NAMED_TYPES[member_type.name] = member_type
