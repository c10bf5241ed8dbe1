"""A task whose rows a program holds in memory, in place of files."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypedDict

from casmas_tf.data.tables import Table
from casmas_tf.files import json_digest


class LabelTypes(TypedDict):
    """How a program has given its labels, so that a model can answer in the same types.

    Attributes:
        names, values: The name that a run has for each label, and the label itself.
        dtype: The NumPy type of the labels.
        form: What a row has: a "label", a "list", "tuple" or "set" of them, or its row of a
            "matrix" or a "sparse" matrix.
        matrix_dtype: The NumPy type of that matrix.
    """

    names: list[str]
    values: list[Any]
    dtype: str
    form: str
    matrix_dtype: str


@dataclasses.dataclass(frozen=True)
class GivenRows:
    """Rows of which nothing is guessed. All of them train or validate, so none is left to test.

    Attributes:
        kind: The name of their kind of task.
        tables: The rows of "train", and perhaps of "validation".
        told: What a `task.toml` would say of them, such as their columns and their metric.
    """

    kind: str
    tables: Mapping[str, Table]
    told: Mapping[str, str] = dataclasses.field(default_factory=dict)
    label_types: LabelTypes | None = None

    def fingerprint(self, of_examples: str) -> str:
        """Adds the weights. A file of the same examples is split in another way, so it differs."""
        weights = [table.weights for table in self.tables.values()]
        return json_digest([of_examples, weights])
