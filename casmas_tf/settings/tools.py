"""The commands that train nothing."""

import dataclasses
from collections.abc import Sequence

from casmas_tf.settings.base import (
    REQUIRED,
    Rule,
    Settings,
    SettingsError,
    at_least,
    flag,
    one_of,
)
from casmas_tf.settings.data import (
    BackboneSettings,
    ColumnSettings,
    DataSettings,
    TaskList,
    TaskSettings,
)
from casmas_tf.settings.model import TokenSettings

_INPUT = (
    "A file of texts, or a task's folder or catalog name for its test file. For a captioner: a "
    "video, a .npy, .npz or HDF5 file of features, or a folder of either."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings):
    """Settings of `casmas compare`."""

    runs: Sequence[str] = flag(
        (),
        "Finished runs, also written without --runs=. The first is compared with each other. R@2 "
        "is a step of a continual run, R@lstm a baseline, and R1+R2 pools runs as seeds.",
        REQUIRED,
    )
    task: str = flag("", "The task to compare on. By default, every one that all runs have.")
    split: str = flag(
        "test",
        "test, or validation if you are still choosing between the runs.",
        one_of("test", "validation"),
    )
    samples: int = flag(100_000, "Samples of the paired bootstrap.", at_least(1000))
    seed: int = flag(0, "Seed of the bootstrap, and of a sheet's clips and order.", at_least(0))
    metric: str = flag(
        "", "The score to compare by, if not the first run's own. For captions: rouge_l."
    )
    sheet: str = flag(
        "",
        "Also write this CSV file: the runs' captions, shuffled and unnamed, to rate from 1 to 5.",
    )
    sheet_clips: int = flag(100, "How many clips the sheet has.", at_least(1))
    ratings: Sequence[str] = flag(
        (), "Filled-in sheets, one for each rater. The runs are then compared by their ratings."
    )
    leaderboard: bool = flag(
        False, "Rank the runs, with their weights and their exports' latency on this machine."
    )
    plot: str = flag(
        "",
        "Also draw the leaderboard's scores against those costs, into this file.",
        Rule(
            "a .svg, .png or .pdf file",
            lambda value: not value or value.lower().endswith((".svg", ".png", ".pdf")),
        ),
    )
    latency_batch: int = flag(1, "Rows in each request that the leaderboard times.", at_least(1))

    def _check(self) -> None:
        super()._check()
        if self.ratings and (self.sheet or self.metric):
            raise SettingsError("--ratings cannot be given together with --sheet or --metric.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class InspectSettings(TokenSettings, DataSettings, TaskList):
    """Settings of `casmas inspect`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ZooChoice(Settings):
    zoo: str = flag(
        "",
        "Your own zoo, which is looked in before the one that comes with casmas. By default "
        "CASMAS_ZOO, or else model_zoo in the working folder.",
        defining=False,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelChoice(ZooChoice):
    model: str = flag("", "A run folder, a model exported by one, or a zoo name.", REQUIRED)
    task: str = flag("", "Which of the run's tasks to use, if it has several.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateSettings(TaskSettings, TaskList, ModelChoice):
    """Settings of `casmas evaluate`."""

    tasks: Sequence[str] = flag(
        (),
        "The data to score, each a folder, a file or synthetic/logic. In a run of several tasks, "
        "its name picks the model: write NAME=PATH, or use --task.",
        REQUIRED,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class InputSettings(ColumnSettings, ModelChoice):
    input: str = flag("", _INPUT, REQUIRED)
    id_columns: Sequence[str] = flag(
        (), "Columns to carry into the answers. By default, those named like an id or an index."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplainSettings(InputSettings):
    """Settings of `casmas explain`."""

    input: str = flag("", _INPUT)
    first: str = flag("", "Instead of --input: the first text of one example, or its only one.")
    second: str = flag("", "That example's second text.")
    rows: int = flag(20, "The first so many rows or clips are explained. 0 takes all.", at_least(0))
    html: str = flag("", "Also write the explanations to this file, as a page in colour.")

    def _check(self) -> None:
        super()._check()
        if bool(self.input) == bool(self.first or self.second):
            raise SettingsError("Give either --input, or one example as --first and --second.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeSettings(ModelChoice):
    """Settings of `casmas probe`."""

    tasks: Sequence[str] = flag((), "The data to probe on. By default, that of the model's run.")
    twins: str = flag(
        "",
        "Labelled pairs to look for twins in, such as glue/wnli. By default, the test split.",
    )
    filler: str = flag(
        "indeed",
        "A word that adds nothing to a text's meaning.",
        Rule("a word", lambda value: bool(value.strip())),
    )
    train_second_alone: bool = flag(
        True, "Train the model again without the first text. That takes as long as it did."
    )
    seed: int = flag(0, "Seed of the shuffled word order.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictSettings(InputSettings):
    """Settings of `casmas predict`."""

    submission: str = flag(
        "", "Also write the predictions into this folder, as the file that GLUE's server takes."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreSettings(Settings):
    """Settings of `casmas score`."""

    predictions: str = flag(
        "", "One caption a clip: COCO's result format, predict's output, or a table.", REQUIRED
    )
    references: str = flag("", "The true captions, in any layout that a task may have.", REQUIRED)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtractSettings(BackboneSettings):
    """Settings of `casmas extract`."""

    videos: str = flag("", "A folder of video files, at any depth, or a single one.", REQUIRED)
    output: str = flag("", "Folder for the features. The same command resumes.", REQUIRED)
