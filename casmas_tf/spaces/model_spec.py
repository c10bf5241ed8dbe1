"""A model as data, so that it can be built again without the flags of its run."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypeAlias, TypedDict

from casmas_tf.spaces.search_space import Value

Choices: TypeAlias = Mapping[str, Value]


class MemberSpec(TypedDict):
    """One model of an ensemble, whose outputs count `weight` times. Its `cell` may be "linear"."""

    cell: str
    choices: Choices
    weight: float


def member_of(record: Mapping[str, Any], weight: float = 1.0) -> MemberSpec:
    """Returns the member that has the `cell` and the `choices` of a record, such as a trial's."""
    return {"cell": record["cell"], "choices": record["choices"], "weight": weight}


def with_choices(member: MemberSpec, **choices: Value) -> MemberSpec:
    return {**member, "choices": {**member["choices"], **choices}}


class ModelSpec(TypedDict):
    """A cell, and the named choices that shape the model around it.

    For example: {"cell": "tanh,0:relu", "choices": {"units": 64, "input_size": 64, "dropout": 0.2}}

    Attributes:
        cell: A cell spec in text form, or the name of a reference cell or a pretrained model.
        choices: Every kind has "units", "input_size" and "dropout", and may add others.
        members: If the model is an ensemble, its outputs are the weighted sum of these members'.
            `cell` and `choices` then repeat those of the first member, which is the best network.
    """

    cell: str
    choices: Choices
    members: NotRequired[list[MemberSpec]]
