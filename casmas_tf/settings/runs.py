"""The settings of the commands that train: `train`, `search`, `continual` and `tune`."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import ClassVar, Self

from casmas_tf.settings.base import (
    REQUIRED,
    Rule,
    Settings,
    SettingsError,
    Topic,
    at_least,
    flag,
    one_of,
)
from casmas_tf.settings.data import TaskList
from casmas_tf.settings.model import AUTO, EMBEDDINGS_HELP, LEARNED
from casmas_tf.settings.search import RIVALS, MethodSettings, ModelSearchSettings, MultiTaskSettings
from casmas_tf.settings.tools import ZooChoice
from casmas_tf.settings.training import (
    BASELINES_HELP,
    BaselineSettings,
    FitSettings,
    TeacherSettings,
)
from casmas_tf.settings.uses import Use

OF_ONE_MACHINE = ("run_dir", "checkpoint_seconds", "zoo", "distribute", "steps_per_call")
"""The settings to leave out of a flagfile that is meant for other machines."""


class FlagfileSettings(Settings):
    """What lets one flagfile serve runs that differ."""

    topic = Topic.FLAGFILES
    use = (Use.ALWAYS,)

    allow_unused: Sequence[str] = flag(
        (),
        "Flags that may have a value although this run does not use them. Any other such flag is "
        "an error. The flagfiles that casmas writes list their own flags here.",
        defining=False,
    )

    def as_replay(self) -> Self:
        """Returns the settings to store in a flagfile, whose values no later run will refuse."""
        changed = [name for name in self.flag_names() if not self.has_default(name)]
        conditional = [name for name in changed if self.use_of(name) != [Use.ALWAYS]]
        return dataclasses.replace(self, allow_unused=conditional)


class RunSettings(FlagfileSettings, ZooChoice, FitSettings, TaskList):
    """What every command with a run folder has in common."""

    use = (Use.ALWAYS,)

    run_dir: str = flag(
        "", "The folder for the run. Repeat the command to resume it.", REQUIRED, defining=False
    )


class FinalSettings(TeacherSettings, BaselineSettings, RunSettings):
    """What `train` and `search` have in common: both end by training and comparing a cell."""


class TrainSettings(FinalSettings):
    """Settings of `casmas train`. Each field is the flag of the same name."""

    use = (Use.ALWAYS,)

    cell: str = flag(
        "",
        "The cell to train from scratch: a spec such as tanh,0:relu, a cell's .json file, a zoo "
        "name, or one of rnn, lstm, coupled_lstm, gru, awd_lstm, qrnn, relational_memory, ntm, "
        "conv, transformer, transformer_xl, memory_network, mac and linear. Or a model to "
        "fine-tune: the run of a language model, or a pretrained transformer as hf://OWNER/NAME, "
        "preset:NAME or a folder. tuned is the same for the encoder of --embeddings. A transformer "
        "has its own defaults for --learning_rate, --batch_size and --retrain_epochs.",
    )
    model_spec: str = flag(
        "",
        "In place of --cell: a whole model to train, as in a run's models/TASK.json.",
        defining=False,
    )

    def _check(self) -> None:
        super()._check()
        if not self.cell and not self.model_spec:
            raise SettingsError(
                "--cell is required. Give a spec such as tanh,0:relu, a cell's .json file, a zoo "
                "name or a reference cell such as lstm. Or give a whole model as --model_spec."
            )
        if self.cell and self.model_spec:
            raise SettingsError("Give either --cell or --model_spec, but not both.")


class SearchSettings(MultiTaskSettings, ModelSearchSettings, FinalSettings):
    """Settings of `casmas search`. Each field is the flag of the same name."""

    use = (Use.ALWAYS,)

    tasks: Sequence[str] = flag(
        (),
        "Your data: a sheet with a text and a label in each row, a folder with a file for each "
        "split, or synthetic/logic to try casmas. NAME=PATH gives a task a name. With several "
        "tasks, one model spec or cell is found for them all.",
        REQUIRED,
        defining=False,
    )
    embeddings: str = flag(
        AUTO,
        f"{EMBEDDINGS_HELP} Under --space=cell the default is learned.",
        Rule("a name or a path", bool),
        use=[Use.KIND, Use.TOKEN_VECTORS],
    )
    baselines: Sequence[str] = flag(
        ("lstm",),
        f"{BASELINES_HELP} Under --space=model the default is linear,frozen, or linear,lstm "
        "without a pretrained encoder.",
    )

    def _check(self) -> None:
        super()._check()
        if self.transfer_table and not self.transfer_to:
            raise SettingsError("--transfer_table needs --transfer_to, the task to train on.")
        if self.standardize_rewards and self.cells_per_update == 1 and self.strategy != "random":
            raise SettingsError(
                "--standardize_rewards needs --cells_per_update of at least 2, to have a spread."
            )
        # The number of tasks in a --task_column is unknown until the sheet has been read.
        unread = self.task_column and not all("#" in task for task in self.tasks)
        counted = unread or len(self.task_weights) == len(self.tasks)
        if self.task_weights and not (counted and all(map(_is_positive, self.task_weights))):
            raise SettingsError(
                f"--task_weights must be a number above 0 for each of the {len(self.tasks)} "
                f"--tasks, in their order, but is {','.join(self.task_weights)!r}."
            )


def _is_positive(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False


class ContinualSettings(MethodSettings, ModelSearchSettings, RunSettings):
    """Settings of `casmas continual`. Each field is the flag of the same name."""

    topic = Topic.CONTINUAL
    use = (Use.ALWAYS,)

    tasks: Sequence[str] = flag(
        (),
        "The tasks, in the order in which to learn them. Each is a folder, a file or "
        "synthetic/logic. NAME=PATH gives a task a name. Required, except with --update, "
        "--relabel or --remove.",
        defining=False,
    )
    embeddings: str = flag(
        AUTO,
        f"{EMBEDDINGS_HELP} Under --space=cell and in joint training the default is learned.",
        Rule("a name or a path", bool),
        use=[Use.KIND, Use.TOKEN_VECTORS],
    )
    from_run: str = flag(
        "",
        "A finished continual, search or train run to add the tasks to. That run is not changed. "
        "Settings that you do not give are taken from it.",
        defining=False,
    )
    update: Sequence[str] = flag(
        (),
        "Tasks of --from_run to learn again. Their data is taken from --tasks, or else from where "
        "it was last read.",
    )
    add_to: Sequence[str] = flag(
        (),
        "Tasks of --from_run that get more rows or classes from --tasks=NAME=PATH. Their earlier "
        "data is not needed.",
    )
    relabel: Sequence[str] = flag(
        (),
        "Classes of --from_run to rename, each as TASK/OLD=NEW. Classes with the same new name are "
        "merged, and TASK/OLD= drops one. TASK/ can be left out if the run has only one task.",
    )
    remove: Sequence[str] = flag(
        (), "Tasks of --from_run to leave out. The weights that only they read are freed."
    )
    cells: str = flag(
        "",
        "Skip the searches, and use the cells of this run or of this folder of TASK.json files.",
        defining=False,
    )

    def _check(self) -> None:
        super()._check()
        if not (self.tasks or self.update or self.relabel or self.remove):
            raise SettingsError("--tasks is required. It lists the tasks in the order to learn.")
        changes = {"update": self.update, "add_to": self.add_to, "remove": self.remove}
        for name, tasks in {**changes, "relabel": self.relabel}.items():
            if tasks and not self.from_run:
                raise SettingsError(f"--{name} needs --from_run, the run that holds the task.")
        for one, other in itertools.combinations(changes, 2):
            if both := sorted({*changes[one]} & {*changes[other]}):
                raise SettingsError(f"--{one} and --{other} both name {both[0]}. Choose one.")


class TunerSettings(Settings):
    """Which flags are tuned, and how trials are picked."""

    topic = Topic.TUNING
    use = (Use.ALWAYS,)

    cell: str = flag(
        "",
        "The cell to tune on a single task: a spec, a cell's .json file, a zoo name or a reference "
        "cell. Without --cell or --cells, a cell is searched first.",
    )
    tuner: str = flag(
        "random",
        "The keras-tuner algorithm that picks the trials: random, hyperband or bayesian.",
        one_of("random", "hyperband", "bayesian"),
    )
    trials: int = flag(
        12,
        "The budget, in full trainings. The first trial uses the settings as given. hyperband "
        "spreads the same number of epochs over more and shorter trials.",
        at_least(2),
    )
    tune: Sequence[str] = flag(
        (),
        "The flags to tune, each as NAME or NAME=LOW:HIGH. The default is learning_rate, units, "
        "dropout and the coefficients of --method, except for flags that you give a value.",
    )


class TuneSettings(TunerSettings, ContinualSettings):
    """Settings of `casmas tune`. Each field is the flag of the same name."""

    use = (Use.ALWAYS,)

    tasks: Sequence[str] = flag(
        (),
        "One task tunes `train`. Several tasks, or --from_run, tune `continual`. Each task is a "
        "folder, a file or synthetic/logic.",
        defining=False,
    )
    embeddings: str = flag(
        LEARNED, EMBEDDINGS_HELP, Rule("a name or a path", bool), use=[Use.KIND, Use.TOKEN_VECTORS]
    )
    # A tuning trains single cells, so these are constants here, and no flags.
    space: ClassVar[str] = "cell"  # type: ignore[misc]
    minutes: ClassVar[float] = 0.0  # type: ignore[misc]
    max_latency_ms: ClassVar[float] = 0.0  # type: ignore[misc]
    max_weights: ClassVar[int] = 0  # type: ignore[misc]
    token_table: ClassVar[str] = ""  # type: ignore[misc]
    keep_rows: ClassVar[int] = 0  # type: ignore[misc]
    pinned: ClassVar[Sequence[str]] = ()  # type: ignore[misc]
    add_to: ClassVar[Sequence[str]] = ()  # type: ignore[misc]
    relabel: ClassVar[Sequence[str]] = ()  # type: ignore[misc]
    remove: ClassVar[Sequence[str]] = ()  # type: ignore[misc]

    def _check(self) -> None:
        if self.method in RIVALS:
            raise SettingsError(f"tune has nothing to tune for --method={self.method}.")
        super()._check()
        if self.distribute == "multi_worker":
            raise SettingsError(
                "tune gives each worker whole trials. Leave out --distribute=multi_worker, and set "
                "KERASTUNER_TUNER_ID, KERASTUNER_ORACLE_IP and KERASTUNER_ORACLE_PORT."
            )


SETTINGS_OF_COMMAND: dict[str, type[RunSettings]] = {
    "search": SearchSettings,
    "continual": ContinualSettings,
    "train": TrainSettings,
    "tune": TuneSettings,
}
