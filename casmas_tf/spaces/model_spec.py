"""A model as data, so that it can be built again without the flags of its run."""

from collections.abc import Mapping
from typing import TypeAlias, TypedDict

from casmas_tf.spaces.search_space import Value

Choices: TypeAlias = Mapping[str, Value]


class ModelSpec(TypedDict):
    """A cell, and the named choices that shape the model around it.

    For example: {"cell": "tanh,0:relu", "choices": {"units": 64, "input_size": 64, "dropout": 0.2}}

    Attributes:
        cell: A cell spec in text form, or the name of a reference cell or a pretrained model.
        choices: Every kind has "units", "input_size" and "dropout", and may add others.
    """

    cell: str
    choices: Choices
