"""`card.json`: what a zoo entry says about itself."""

from typing import Any, NotRequired, TypedDict

from casmas_tf.kinds.records import TaskScores
from casmas_tf.runs.records import ComparisonRow
from casmas_tf.spaces.model_spec import ModelSpec

CARD = "card.json"
SPEC_ONLY = "spec"
"""The `kind` of an entry that has a cell but no weights."""


class CardScores(TaskScores):
    """The test scores of the entry's run, and its comparison with the baselines if it had any."""

    comparison: NotRequired[list[ComparisonRow]]


class RecipeRecord(TypedDict):
    """The `command` that `recipe.flags` is for, and the fingerprint of each task's `data`."""

    command: str
    data: dict[str, str]


class TrainedFacts(TypedDict, total=False):
    """The fields of an entry that has weights. Version 0.1.0 did not store the `spec`.

    Attributes:
        encoder: The pretrained encoder whose weights the entry holds, with terms of its own.
        signatures: The types and shapes of each signature's inputs and outputs.
        pinned: Each signature's outputs for sample inputs, which `zoo verify` checks.
    """

    task: str
    synthetic: bool
    spec: ModelSpec
    classes: list[str]
    features: str
    encoder: str
    made_by: str
    recipe: RecipeRecord
    scores: CardScores
    units: int
    input_size: int
    weights: int
    requires: list[str]
    signatures: dict[str, dict[str, dict[str, str]]]
    pinned: dict[str, dict[str, Any]]


class ZooCard(TrainedFacts):
    """A whole card.

    Attributes:
        kind: "spec", "cell", or what a kind calls its whole model, such as "classifier".
        checksums: The SHA-256 of each file. `cards.changed_files` checks this field itself.
    """

    kind: str
    cell: str
    summary: str
    credit: str
    terms: str
    get_data: NotRequired[str]
    checksums: NotRequired[Any]
