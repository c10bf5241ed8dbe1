"""What each command can be told. A field here is a flag of the same name on the command line."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self


class SettingsError(ValueError):
    """A setting is missing or out of range."""


class Rule(NamedTuple):
    expected: str
    holds: Callable[[Any], bool]


def _at_least(bound: int) -> Rule:
    return Rule(f"at least {bound}", lambda value: bound <= value < math.inf)


def _one_of(*choices: str) -> Rule:
    return Rule(" or ".join(choices), lambda value: value in choices)


_POSITIVE = Rule("above 0", lambda value: 0 < value < math.inf)
_SHARE = Rule("at least 0 and below 1", lambda value: 0 <= value < 1)
_SMALL_SHARE = Rule("above 0 and below 0.5", lambda value: 0 < value < 0.5)
_REQUIRED = Rule("given", bool)


def _flag(default: Any, help: str, rule: Rule | None = None, *, defining: bool = True) -> Any:
    """A field. One that is not `defining` may change when a run is resumed."""
    metadata = {"help": help, "rule": rule, "defining": defining}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    def __new__(cls, **given: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_given", frozenset(given))
        return self

    def was_given(self, name: str) -> bool:
        """Whether the setting was named, even if with its default value."""
        return name in vars(self)["_given"]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _converted(field, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
            rule = field.metadata["rule"]
            if rule is _REQUIRED and not value:
                raise SettingsError(f"--{field.name} is required. {field.metadata['help']}")
            if rule and not rule.holds(value):
                raise SettingsError(f"--{field.name} must be {rule.expected}, but is {value!r}.")

    def defining_values(self) -> dict[str, Any]:
        """The settings that a result depends on."""
        fields = dataclasses.fields(self)
        return {f.name: getattr(self, f.name) for f in fields if f.metadata["defining"]}

    def as_flags(self) -> list[str]:
        """The lines of an absl flagfile that gives these settings."""
        return [flag_text(name, value) for name, value in dataclasses.asdict(self).items()]


def flag_text(name: str, value: Any) -> str:
    """
    >>> flag_text("units", 64), flag_text("tasks", ("a", "b,c")), flag_text("verbose", True)
    ('--units=64', '--tasks=a,"b,c"', '--verbose=true')
    """
    if isinstance(value, tuple | list):
        # absl reads a list as one line of CSV.
        value = ",".join(
            '"' + item.replace('"', '""') + '"' if "," in item or '"' in item else item
            for item in value
        )
    return f"--{name}={str(value).lower() if isinstance(value, bool) else value}"


def _converted(field: dataclasses.Field[Any], value: Any) -> Any:
    """Takes paths and specs for text, one task for a list of them, and integers for floats."""
    kind: Any = type(field.default)
    if kind is tuple:
        return tuple(map(str, [value] if isinstance(value, str | os.PathLike) else value))
    if kind is str and value is not None:
        return str(value)
    if isinstance(value, numbers.Real) and math.isfinite(value) and kind(value) == value:
        return kind(value)
    expected = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
    raise SettingsError(f"--{field.name} must be {expected[kind]}, but is {value!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ColumnSettings(Settings):
    first_column: str = _flag("", "Column of the first text, if its name is not a usual one.")
    second_column: str = _flag("", "Column of the second text, if its name is not a usual one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskSettings(ColumnSettings):
    # A run knows its tasks by name and content, so their folders may move.
    tasks: Sequence[str] = _flag(
        (),
        "The task: a folder, a file or synthetic/logic. NAME=PATH gives it a name.",
        _REQUIRED,
        defining=False,
    )
    label_column: str = _flag("", "Column of the label, if its name is not a usual one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings(TaskSettings):
    holdout_share: float = _flag(
        0.1, "Share of the training rows held out for a split that the task lacks.", _SMALL_SHARE
    )
    split_seed: int = _flag(0, "Picks the held-out rows. --seed leaves them as they are.")
    select_on_dev: bool = _flag(
        False,
        "The paper's protocol where test labels are unpublished: train on all training rows, and "
        "both choose and report on dev. The reported score is then optimistic.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextSettings(DataSettings):
    max_tokens: int = _flag(50, "Texts are cut after this many tokens.", _at_least(1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings(TextSettings):
    units: int = _flag(64, "Width of the cell in each direction.", _at_least(1))
    embeddings: str = _flag("learned", "Where token vectors come from.", _one_of("learned"))
    vocabulary_size: int = _flag(
        30000, "Most words to learn a vector for. Rarer ones count as unknown.", _at_least(1)
    )
    separate_encoders: bool = _flag(False, "Give each text of a pair its own encoder.")
    dropout: float = _flag(0.2, "Dropout on the token vectors and before the head.", _SHARE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(ModelSettings):
    run_dir: str = _flag(
        "", "Folder for the run. The same command resumes it.", _REQUIRED, defining=False
    )
    seed: int = _flag(0, "Seed of the initial weights, batches, dropout and sampled cells.")
    batch_size: int = _flag(64, "Examples in a batch.", _at_least(1))
    learning_rate: float = _flag(0.003, "Adam's step size for the model's weights.", _POSITIVE)
    gradient_norm: float = _flag(1.0, "Gradients are scaled down to this global norm.", _POSITIVE)
    retrain_epochs: int = _flag(
        12, "Epochs of training from scratch. The best on validation is kept.", _at_least(1)
    )
    checkpoint_seconds: float = _flag(
        30.0, "Seconds between checkpoints.", _at_least(0), defining=False
    )
    threads: int = _flag(
        0,
        "CPU threads. 0 takes the number the run began with, or else all cores. Results repeat "
        "to the bit only at the same number.",
        _at_least(0),
        defining=False,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings):
    """Settings of `casmas train`."""

    cell: str = _flag(
        "", "The cell: a spec such as tanh,0:relu, a cell's .json file, lstm or gru.", _REQUIRED
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchSettings(RunSettings):
    """Settings of `casmas search`."""

    nodes: int = _flag(6, "Nodes in the cell.", _at_least(1))
    cell_output: str = _flag(
        "leaves", "Which nodes are averaged into the output.", _one_of("leaves", "all")
    )
    cell_state: str = _flag(
        "output", "Carry the output to the next step, or the last node.", _one_of("output", "last")
    )
    search_rounds: int = _flag(20, "Rounds of weight steps, then controller steps.", _at_least(1))
    weight_steps: int = _flag(100, "Batches a round, each with a new cell.", _at_least(1))
    controller_steps: int = _flag(30, "Updates of the controller a round.", _at_least(0))
    cells_per_update: int = _flag(
        8, "Cells scored on one validation batch for each update of the controller.", _at_least(1)
    )
    controller_learning_rate: float = _flag(
        0.0035, "Adam's step size for the controller.", _POSITIVE
    )
    entropy_weight: float = _flag(
        0.001,
        "Bonus for each nat of the controller's entropy, on a reward of 0 to 1.",
        _at_least(0),
    )
    temperature: float = _flag(1.0, "The controller's logits are divided by this.", _POSITIVE)
    derive_samples: int = _flag(
        100, "Cells sampled at the end and ranked on the whole validation split.", _at_least(1)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cell_output == "all" and self.nodes == 1:
            raise SettingsError("--cell_output=all needs --nodes of at least 2.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinualSettings(SearchSettings):
    """Settings of `casmas continual`."""

    tasks: Sequence[str] = _flag(
        (),
        "The tasks in the order to learn them, each a folder, a file or synthetic/logic. "
        "NAME=PATH gives one a name. Required, unless --update is given.",
        defining=False,
    )
    method: str = _flag(
        "exact",
        "exact freezes what earlier tasks read. penalty is the paper's conditions, l2 a plain pull "
        "towards the old weights, and none plain fine-tuning.",
        _one_of("exact", "penalty", "l2", "none"),
    )
    from_run: str = _flag(
        "",
        "A finished continual, search or train run to add the tasks to. It is left as it is, and "
        "gives the value of each setting that you do not name.",
        defining=False,
    )
    update: Sequence[str] = _flag(
        (),
        "Tasks of --from_run to learn again, from their data in --tasks or else where it was.",
    )
    cells: str = _flag(
        "",
        "A run, or a folder with a TASK.json for each task, whose cells replace the searches.",
        defining=False,
    )
    unit_cost: float = _flag(
        0.005,
        "exact: a new unit is kept if it saves about this share of the loss that training saves. "
        "More gives a narrower model, and 0 keeps every unit.",
        _at_least(0),
    )
    max_task_units: int = _flag(
        0,
        "exact: the new units that a task is offered, and so the most it can take. 0 offers the "
        "free ones, but at least half of --units.",
        _at_least(0),
    )
    sparsity_weight: float = _flag(
        0.001, "penalty: condition 1, on the row norms of the first step's weights.", _at_least(0)
    )
    change_sparsity_weight: float = _flag(
        0.001, "penalty: condition 2.1, on the row norms of a later step's change.", _at_least(0)
    )
    orthogonality_weight: float = _flag(
        0.001, "penalty: condition 2.2, on the old weights times their change.", _at_least(0)
    )
    l2_weight: float = _flag(0.01, "l2: on the sum of the squared changes.", _at_least(0))
    rescore_cell: str = _flag(
        "own",
        "Score earlier tasks with their own cell, or, as an ablation, with the latest task's.",
        _one_of("own", "latest"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tasks and not self.update:
            raise SettingsError("--tasks is required. It lists the tasks in the order to learn.")
        if self.update and not self.from_run:
            raise SettingsError("--update needs --from_run, the run that holds the task.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class InspectSettings(TextSettings):
    """Settings of `casmas inspect`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelChoice(Settings):
    model: str = _flag("", "A run folder, or a model exported by one.", _REQUIRED)
    task: str = _flag("", "Which of the run's tasks to use, if it has several.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateSettings(TaskSettings, ModelChoice):
    """Settings of `casmas evaluate`."""

    tasks: Sequence[str] = _flag(
        (),
        "The data to score, each a folder, a file or synthetic/logic. In a run of several tasks, "
        "its name picks the model: write NAME=PATH, or use --task.",
        _REQUIRED,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictSettings(ColumnSettings, ModelChoice):
    """Settings of `casmas predict`."""

    input: str = _flag("", "A TSV, CSV, JSON or JSON Lines file of pairs.", _REQUIRED)
