"""The records that a run stores, from those of its stages up to `result.json`.

docs/runs.md describes each key for users. A change to a record needs a step in `migrations`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from casmas_tf.kinds.records import TaskScores
from casmas_tf.metrics.metric import Interval

History: TypeAlias = list[dict[str, float]]
"""The logs of each epoch of a training, or of each round of a search."""


class Training(TypedDict):
    """How one training went."""

    best_epoch: int
    skipped_steps: int
    history: History


class SharedWeightRank(TypedDict):
    """A cell's validation score under the shared weights, combined and for each task."""

    cell: str
    shared_weight_score: float
    by_task: dict[str, float]


class ShortlistRank(TypedDict):
    """A cell's best validation score when trained alone, combined and for each task."""

    cell: str
    score: float
    by_task: dict[str, float]


class ShortlistRound(TypedDict):
    epochs: int
    ranking: list[ShortlistRank]


class SearchRecord(TypedDict):
    """How a search found its `cell`. Both rankings have the best cell first."""

    cell: str
    strategy: str
    validation_examples: dict[str, int]
    ranking: list[SharedWeightRank]
    shortlist: list[ShortlistRound]
    skipped_steps: int
    history: History


class Scored(TaskScores):
    """A trained model's validation and test scores."""

    synthetic: bool
    validation: dict[str, float]


class Outputs(TypedDict, total=False):
    """The size and the folders of a task's exports, and a few of its test answers."""

    weights: int
    exports: dict[str, str]
    samples: list[dict[str, Any]]


class Trained(Scored, Training, Outputs):
    """One trained cell, with its scores."""

    cell: str


class SeedRecord(TypedDict):
    """One training of a cell or a baseline. `examples` is the path of its per-example results."""

    seed: int
    cell: str
    validation: dict[str, float]
    test: dict[str, float]
    best_epoch: int
    skipped_steps: int
    examples: str


class Lead(TypedDict):
    """How much better the first contender is than another. A negative `value` means worse."""

    value: float
    interval: Interval
    p_value: float
    unadjusted_p_value: float
    significant: bool
    identical: bool


class ComparisonRow(TypedDict):
    """One contender's mean score over its seeds. Every row but the first has a `lead`."""

    name: str
    cell: str | None
    nonlinear_nodes: int | None
    metric: str
    examples: int
    score: float
    interval: Interval
    by_seed: list[float]
    spread: float | None
    lead: NotRequired[Lead]


class ComparedTask(Trained):
    """A task in the result of `search` or `train`, with every training of every contender."""

    trainings: dict[str, list[SeedRecord]]
    comparison: list[ComparisonRow]


class Widths(TypedDict):
    """A task reads `units` units. It kept `new_units` of the `offered_units` for itself."""

    units: int
    new_units: int
    offered_units: int


class Update(TypedDict):
    """What changed when a task was learned again.

    Attributes:
        lost: The answers, such as classes, that the task's model can no longer give.
        same_test: Whether the test examples and the metric are the same as before.
    """

    lost: list[str]
    same_test: bool


class Step(Widths):
    """One step of a continual run, which learned `task`.

    Attributes:
        search: None if the cell was given.
        scores: The scores of every task so far. A task whose data was missing has None.
    """

    task: str
    method: str
    cell: str
    search: SearchRecord | None
    training: Training
    rescore_cell: str
    scores: dict[str, Scored | None]
    update: NotRequired[Update]


class ContinualTask(Trained, Widths):
    """A task in the result of `continual`, with its latest scores."""

    learned_in_step: int
    scored_in_step: int
    rescored: bool
    stored_weights: int


class Trial(TypedDict):
    """One trial of a tuning. Its `score` is None if the training diverged."""

    values: dict[str, float]
    epochs: int
    score: float | None


class BestTrial(Trial):
    trial: int


class TunedTask(TypedDict):
    """A task in the result of `tune`. Version 0.1.0 did not store its `metric`."""

    cell: str
    metric: NotRequired[str]
    synthetic: bool
    examples: dict[str, int]
    selected_on_test: bool


class TrainResult(TypedDict):
    """`result.json` of `search` or `train`."""

    command: Literal["search", "train"]
    method: str
    tasks: dict[str, ComparedTask]
    search: NotRequired[SearchRecord]
    single_task_searches: NotRequired[dict[str, SearchRecord]]


class ContinualResult(TypedDict):
    """`result.json` of `continual`. `steps` has the test score of each task after each step."""

    command: Literal["continual"]
    method: str
    tasks: dict[str, ContinualTask]
    steps: Sequence[Mapping[str, float | None]]
    final_score: float
    backward_transfer: float | None
    step_details: list[Step]


class TuneResult(TypedDict):
    """`result.json` of `tune`. `use` is the command that takes the best settings."""

    command: Literal["tune"]
    method: str
    tasks: dict[str, TunedTask]
    trials: list[Trial]
    best: BestTrial
    use: list[str]


RunResult: TypeAlias = TrainResult | ContinualResult | TuneResult
RESULT_OF_COMMAND: dict[str, Any] = {
    "search": TrainResult,
    "train": TrainResult,
    "continual": ContinualResult,
    "tune": TuneResult,
}
