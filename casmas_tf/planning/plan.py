"""What a run is going to do. `resolve` decides all of it once, before any training."""

import abc
import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from casmas_tf.cells.choice import member_type
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.dataset import Dataset
from casmas_tf.planning.earlier_run import EarlierRun
from casmas_tf.planning.ranges import Range
from casmas_tf.planning.teachers import Teachers
from casmas_tf.runs.identity import Identity, identity_of
from casmas_tf.runs.records import Removal
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import (
    ContinualSettings,
    RunSettings,
    SearchSettings,
    TrainSettings,
    TuneSettings,
)
from casmas_tf.spaces.model_spec import MemberSpec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan(abc.ABC):
    """The checked input of a run. Each command has a subclass.

    Attributes:
        settings: The settings with every value filled in, such as the space, the budget and the
            baselines. They mean the same from any working directory.
        inputs: The fingerprint of what flags other than `--tasks` point to, by the flag's name.
        notes: What the run says at its start and in its result about how it was planned.
        began: The value of `time.monotonic` from which `--minutes` are counted.
    """

    command: ClassVar[str]

    settings: RunSettings
    inputs: Mapping[str, str]
    notes: Sequence[str] = ()
    began: float = dataclasses.field(default_factory=time.monotonic)

    @property
    @abc.abstractmethod
    def datasets(self) -> Sequence[Dataset]:
        """The tasks that the run learns from."""

    @property
    @abc.abstractmethod
    def trains_ensemble(self) -> bool:
        """Whether the models have members. Otherwise each is built around one cell."""

    @property
    @abc.abstractmethod
    def procedure(self) -> str:
        """Which search it is, as a noun."""

    @property
    def learns_afresh(self) -> bool:
        """Whether the run does more than add rows to tasks, or remove tasks."""
        return True

    @property
    def identity(self) -> Identity:
        """What a run folder stores of the plan, so that only the same plan resumes it."""
        fingerprints = {data.source.name: data.fingerprint for data in self.datasets}
        return identity_of(self.command, self.settings, fingerprints, self.inputs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchPlan(Plan):
    """A model search or a cell search, as `settings.space` says.

    Attributes:
        searched: The tasks that judge the trials.
        unseen: The tasks of `--transfer_to`.
        times_teachers: Whether the teachers' time counts, since the user has given `--minutes`.
    """

    command = "search"

    settings: SearchSettings
    searched: Sequence[Dataset]
    unseen: Sequence[Dataset]
    teachers: Teachers
    times_teachers: bool = False

    @property
    def datasets(self) -> Sequence[Dataset]:
        return [*self.searched, *self.unseen]

    @property
    def procedure(self) -> str:
        return f"{self.settings.space} search"

    @property
    def trains_ensemble(self) -> bool:
        return self.settings.space == "model"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainPlan(Plan):
    """The training of a given model: the `members` of an ensemble, or else `settings.cell`."""

    command = "train"
    procedure = "training of a given model"

    settings: TrainSettings
    data: Dataset
    members: Sequence[MemberSpec]
    teachers: Teachers

    @property
    def datasets(self) -> Sequence[Dataset]:
        return [self.data]

    @property
    def trains_ensemble(self) -> bool:
        return bool(self.members)

    @property
    def trains_network(self) -> bool:
        """Whether the model or a baseline has a network. Any other member fits itself."""
        cells = [member["cell"] for member in self.members] or [self.settings.cell]
        sorts = map(member_type, (*cells, *self.settings.baselines))
        return self.fine_tunes or any(sort.is_network for sort in sorts)

    @property
    def fine_tunes(self) -> bool:
        """Whether `--cell` is the fine-tuned encoder, whose recipe the flags may change."""
        return member_type(self.settings.cell).is_fine_tuned


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinualPlan(Plan):
    """One task after another in one model.

    Attributes:
        origin: The run of `--from_run`, if any.
        new_data: The data of each step to come.
        earlier_data: The data of those tasks of `origin` whose examples can still be found.
        cells: The cell for each task to be learned, if `--cells` gives them.
        kept_flags: For each task to be learned, the settings that it keeps from its last step.
        relabelled: For each task of `--relabel`, the new name of each class that changes.
    """

    command = "continual"
    procedure = "continual run"

    settings: ContinualSettings
    origin: EarlierRun | None
    new_data: list[Dataset]
    earlier_data: dict[str, Dataset]
    cells: dict[str, CellSpec]
    kept_flags: dict[str, dict[str, Any]]
    relabelled: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)

    @property
    def datasets(self) -> Sequence[Dataset]:
        return self.new_data

    @property
    def trains_ensemble(self) -> bool:
        return self.settings.space == "model"

    @property
    def learns_afresh(self) -> bool:
        return any(data.source.name not in self.settings.add_to for data in self.new_data)

    @property
    def start(self) -> StoredModel:
        """The weights to start from, with the present place of each task's data."""
        memory = self.origin.memory if self.origin else StoredModel()
        memory = memory.without(self.settings.remove) if self.settings.remove else memory
        moved = {
            name: dataclasses.replace(memory.tasks[name], source=str(data.source))
            for name, data in self.earlier_data.items()
        }
        return dataclasses.replace(memory, tasks={**memory.tasks, **moved})

    def removal(self, final: StoredModel) -> Removal:
        """Returns what `--remove` has done, given the weights at the end of the run."""
        assert self.origin
        before = self.origin.memory
        left = [name for name in before.tasks if name not in self.settings.remove]
        readers = {
            name: [other for other in left if name in before.tasks_read_by(other)]
            for name in self.settings.remove
        }
        # Tasks that the same run goes on to learn must not hide what was freed.
        after = self.start if self.new_data else final
        return {"tasks": readers, "freed_weights": before.weight_count - after.weight_count}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TunePlan(ContinualPlan):
    """Trials of the same training under other settings.

    Attributes:
        ranges: The flags to tune, and between which values.
        is_sequence: Whether a trial is a whole continual run. Otherwise it is one training.
    """

    command = "tune"
    procedure = "tuning"

    settings: TuneSettings
    ranges: Mapping[str, Range]
    is_sequence: bool
