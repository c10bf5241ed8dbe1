"""The records that a run stores, from those of its stages up to `result.json`.

The manual's reference shows these docstrings. A change to a record needs a step in `migrations`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from casmas_tf.kinds.records import Added, TaskScores
from casmas_tf.metrics.metric import Interval
from casmas_tf.spaces.model_spec import Choices, MemberSpec

History: TypeAlias = list[dict[str, float]]
"""The logs of each epoch of a training, or of each round of a search."""


class MemberRecord(MemberSpec):
    """A member, with its validation score `alone` and that of the others `without` it.

    A model that has taken later rows or other classes has neither.
    """

    alone: float | None
    without: float | None


class Training(TypedDict):
    """How one training went. An ensemble lists its `members`, and has the logs of the first."""

    best_epoch: int
    skipped_steps: int
    history: History
    members: NotRequired[list[MemberRecord]]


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


class TrialOnTask(Training):
    """A trial's training on one task. Its `choices` include what the data or a limit decided."""

    choices: Choices


FINAL = "final"
"""The origin of the trial with which a search for one network ends."""


class ModelTrial(TypedDict):
    """One model that a model search has tried. Trial 0 is the linear path.

    Attributes:
        origin: What proposed the model: "portfolio", a strategy's name, "linear", "pretrained",
            or in a continual run "earlier" for a model that reads an earlier task.
        outcome: "finished", "stopped" if it lost the race, "diverged", or "too large" or "too
            slow" if a limit kept it from being trained.
        frozen_weights: Those of its `weights` that are the pretrained encoder's, and so are shared.
        score: The model's own validation score, as a mean over the tasks, if it has one.
        loss: The geometric mean over the tasks of its validation loss. That of a network or a
            fine-tuned slice is the loss of its blend with the members that came before it.
    """

    number: int
    origin: str
    cell: str
    choices: Choices
    outcome: str
    weights: int
    frozen_weights: NotRequired[int]
    score: float | None
    loss: float | None
    by_task: dict[str, TrialOnTask]


class FrontierModel(TypedDict):
    """A model on the frontier of validation `score`, latency and size.

    Attributes:
        trials: The numbers of the trials that are its members.
        exported: Whether it is the run's own model.
    """

    trials: list[int]
    score: float
    latency_ms: float
    weights: int
    exported: bool


class Timings(TypedDict):
    """`timings.json`. It is kept out of the result, which is the same every time.

    Attributes:
        trials: The latency of each trial's model in milliseconds, if it was measured.
        exported: The latency of each task's exported model.
        frontier: Each task's frontier, the fastest model first. They are numbered from 1.
    """

    trials: list[float | None]
    exported: NotRequired[dict[str, float]]
    frontier: NotRequired[dict[str, list[FrontierModel]]]


class SearchRecord(TypedDict):
    """How a search found its `cell`. Both rankings have the best cell first.

    A model search has `trials` in place of rankings, and its `history` has an entry for each.
    `chosen` has the numbers of the trials that make up the ensemble.
    """

    cell: str
    strategy: str
    validation_examples: dict[str, int]
    ranking: list[SharedWeightRank]
    shortlist: list[ShortlistRound]
    skipped_steps: int
    history: History
    trials: NotRequired[list[ModelTrial]]
    chosen: NotRequired[list[int]]


class Scored(TaskScores):
    """A trained model's validation and test scores. `synthetic` marks generated data."""

    synthetic: bool
    validation: dict[str, float]


class EncoderRecord(TypedDict):
    """A model's pretrained encoder, with the hash of its weights. A folder has no `revision`."""

    name: str
    revision: str
    sha256: str


class Outputs(TypedDict, total=False):
    """The size and the folders of a task's exports, a few of its test answers, and its review."""

    weights: int
    exports: dict[str, str]
    samples: list[dict[str, Any]]
    review: dict[str, Any]
    encoder: EncoderRecord


class Trained(Scored, Training, Outputs):
    """One trained model, with its scores. An ensemble's `cell` is that of its best network."""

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
    weights: NotRequired[int]


class Lead(TypedDict):
    """How much better the first contender is than another. A negative `value` means worse."""

    value: float
    interval: Interval
    p_value: float
    unadjusted_p_value: float
    significant: bool
    identical: bool


class ComparisonRow(TypedDict):
    """One contender's mean score over its seeds. Every row but the first has a `lead`.

    Attributes:
        own_examples: The size of its split, if only the `examples` that all share were compared.
    """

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
    own_examples: NotRequired[int]


class ComparedTask(Trained):
    """A task in the result of `search` or `train`, with every training of every contender.

    The run's own model is the contender "cell". A kind adds keys, such as a classifier's
    `confusion`, `class_sizes` and `calibration_error`, a reader's `groups`, and a captioner's
    `variety`. The `kind` of any task of texts is "pairs".
    """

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
        alone: Under `--space=model`, the test score of the model that the step found without
            reading another task.
        added: What `--add_to` has brought.
        relabelled: The new name of each class that `--relabel` has changed, or "" if it is dropped.
        retrained: The members of the earlier tasks that the step has trained again.
    """

    task: str
    method: str
    cell: str
    search: SearchRecord | None
    training: Training
    rescore_cell: str
    scores: dict[str, Scored | None]
    update: NotRequired[Update]
    alone: NotRequired[float]
    added: NotRequired[Added]
    relabelled: NotRequired[dict[str, str]]
    retrained: NotRequired[dict[str, list[MemberRecord]]]


class TaskOutputs(Outputs):
    """A continual task's exports, and what it added to the model and reused.

    Attributes:
        stored_weights, reused_weights: The weights that no task before it reads, and the others.
        reads: The tasks that taught the weights which it reuses.
        forward_transfer: Its test score when it was learned, less its step's `alone`.
    """

    stored_weights: int
    reused_weights: NotRequired[int]
    reads: NotRequired[list[str]]
    forward_transfer: NotRequired[float]


class ContinualTask(Trained, TaskOutputs, Widths):
    """A task in the result of `continual`, with its latest scores."""

    learned_in_step: int
    scored_in_step: int
    rescored: bool


class Removal(TypedDict):
    """The `tasks` of `--remove`, each with the remaining tasks that read what it taught."""

    tasks: dict[str, list[str]]
    freed_weights: int


class JointExport(TypedDict):
    """The folder of the model that serves all tasks, and its number of weights."""

    path: str
    weights: int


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
    """`result.json` of `search` or `train`. The `method` is "enas", "mas" or "given_cell".

    `--transfer_table` adds `single_task_searches`.
    """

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
    forward_transfer: NotRequired[float]
    joint_export: NotRequired[JointExport]
    removed: NotRequired[Removal]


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
