"""The settings of the commands that use finished runs and data, and train nothing."""

import dataclasses
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, Self

from casmas_tf.settings.base import REQUIRED, Rule, Settings, SettingsError, at_least, flag, one_of
from casmas_tf.settings.data import (
    BackboneSettings,
    ColumnSettings,
    DataSettings,
    EncodingSettings,
    TaskList,
    TaskSettings,
)
from casmas_tf.settings.model import AUTO, TokenSettings
from casmas_tf.settings.uses import Use

STANDARD_INPUT = "-"

_SHEET = Rule(
    "a .csv, .xlsx or .jsonl file",
    lambda value: not value or PurePath(value).suffix.lower() in (".csv", ".xlsx", ".jsonl"),
)


class CompareSettings(Settings):
    """Settings of `casmas compare`."""

    runs: Sequence[str] = flag(
        (),
        "Finished runs. You can leave out --runs=. The first run is compared with each of the "
        "others. R@2 is step 2 of a continual run, R@lstm is a baseline of run R, and R1+R2 treats "
        "two runs as two seeds of one model.",
        REQUIRED,
    )
    task: str = flag("", "The task to compare on. By default, every task that all runs have.")
    split: str = flag(
        "test",
        "test, or validation if you are still choosing between the runs.",
        one_of("test", "validation"),
    )
    samples: int = flag(100_000, "Samples of the paired bootstrap.", at_least(1000))
    seed: int = flag(0, "Seed of the bootstrap, and of a sheet's clips and order.", at_least(0))
    metric: str = flag(
        "", "The metric to compare by, such as rouge_l. The default is the first run's metric."
    )
    sheet: str = flag(
        "",
        "Also write the runs' captions to this CSV file, for people to rate blindly from 1 to 5.",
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
        "Also plot the scores against weights and latency, into this file.",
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


class InspectSettings(TokenSettings, DataSettings, TaskList):
    """Settings of `casmas inspect`."""


class ZooChoice(Settings):
    """Where zoo names are looked up."""

    use = (Use.ALWAYS,)

    zoo: str = flag(
        "",
        "A zoo to search before the bundled one: a folder, a web address or hf://OWNER/NAME. The "
        "default is $CASMAS_ZOO, or else model_zoo in the working folder.",
        defining=False,
    )


class ModelChoice(ZooChoice):
    """Which trained model to use."""

    model: str = flag("", "A run folder, an exported model's folder, or a zoo name.", REQUIRED)
    task: str = flag("", "Which of the run's tasks to use, if it has several.")


class EvaluateSettings(TaskSettings, TaskList, ModelChoice):
    """Settings of `casmas evaluate`."""

    tasks: Sequence[str] = flag(
        (),
        "The data to score, each a folder, a file or synthetic/logic. In a run of several tasks, "
        "its name picks the model: write NAME=PATH, or use --task.",
        REQUIRED,
    )
    output: str = flag(
        "",
        "Also write the mistakes to this CSV, xlsx or JSON Lines file, the most confident first.",
        _SHEET,
    )


class InputSettings(ColumnSettings, ModelChoice):
    """Which new examples to give to which model."""

    input: str = flag(
        "",
        "A sheet, a file with a text on each line, or - for the standard input. A task's folder or "
        "catalog name stands for its test file. For a captioner: a video, a photo, a .npy, .npz or "
        "HDF5 file of features, or a folder of them.",
    )
    text: Sequence[str] = flag(
        (),
        "A text to answer, in place of --input. Repeat it for more texts. A model of pairs takes "
        "them two at a time, and a reader takes a passage and then its question.",
        repeated=True,
    )
    id_columns: Sequence[str] = flag(
        (), "Columns to copy into the answers. By default, columns named like an id or index."
    )

    @property
    def texts(self) -> Sequence[str]:
        """The texts that are given in place of a file."""
        return self.text

    def reading(self, path: str, **changes: Any) -> Self:
        """Returns the same settings, with this file as their only input."""
        return dataclasses.replace(self, input=path, text=(), **changes)

    def _check(self) -> None:
        super()._check()
        if bool(self.input) == bool(self.texts):
            raise SettingsError("Give either a file as --input, or texts as --text.")


class ExplainSettings(InputSettings):
    """Settings of `casmas explain`."""

    first: str = flag("", "In place of --text: the first or only text of a single example.")
    second: str = flag("", "That example's second text.")
    rows: int = flag(20, "How many rows or clips to explain. 0 explains all.", at_least(0))
    html: str = flag("", "Also write the explanations to this file, as a page in colour.")

    @property
    def texts(self) -> Sequence[str]:
        named = [self.first, self.second] if self.second else [self.first] if self.first else []
        return [*named, *self.text]

    def reading(self, path: str, **changes: Any) -> Self:
        return super().reading(path, first="", second="", **changes)


class ProbeSettings(ModelChoice):
    """Settings of `casmas probe`."""

    tasks: Sequence[str] = flag((), "The data to probe on. The default is the run's data.")
    twins: str = flag(
        "", "Labelled pairs to look for twins in, such as glue/wnli. By default, the test split."
    )
    filler: str = flag(
        "indeed",
        "A word that adds nothing to a text's meaning.",
        Rule("a word", lambda value: bool(value.strip())),
    )
    train_second_alone: bool = flag(
        True, "Train the model again without the first text. This takes as long as its training."
    )
    seed: int = flag(0, "Seed of the shuffled word order.")


class PredictSettings(InputSettings):
    """Settings of `casmas predict`."""

    submission: str = flag(
        "", "Also write the predictions into this folder, for the server of GLUE or SuperGLUE."
    )
    output: str = flag(
        "",
        "Write a CSV, xlsx or JSON Lines file with all of the input's columns and then the "
        "answers, instead of printing them.",
        _SHEET,
    )
    top_k: int = flag(
        1,
        "How many classes or targets to give for each row. 3 adds two runners-up, such as label_2 "
        "and label_3.",
        at_least(1),
    )
    threshold: float = flag(
        0.0,
        "Mark the rows whose confidence is below this as unsure. The run's report suggests values.",
        Rule("from 0 to 1, such as 0.8", lambda value: 0 <= value <= 1),
    )

    def _check(self) -> None:
        super()._check()
        if self.output and self.submission:
            raise SettingsError("Give either --output or --submission.")


class SuggestSettings(ColumnSettings, ModelChoice):
    """Settings of `casmas suggest`."""

    input: str = flag("", "A sheet of texts, or a file with a text on each line.", REQUIRED)
    rows: int = flag(
        200,
        "How many rows to suggest.",
        Rule("from 1 to 5000", lambda value: 1 <= value <= 5000),
    )
    output: str = flag(
        "",
        "The .csv, .xlsx or .jsonl file to write. For spans, .jsonl is for doccano and .json for "
        "Label Studio.",
        REQUIRED,
    )
    model: str = flag(
        "", "A run, an export or a zoo name. The rows that it is unsure of are suggested."
    )
    labelled: Sequence[str] = flag(
        (),
        "Earlier sheets. Their labelled rows are skipped, and copied to the end of the output.",
    )
    label_column: str = flag(
        "", "The column of any labels that the input has. The default is label, or the model's."
    )
    random_share: float = flag(
        0.15,
        "The share of the rows to draw at random. A search scores its model on those.",
        Rule("from 0 to 1", lambda value: 0 <= value <= 1),
    )
    kind: str = flag("", "text, or tagging for spans. The default is the model's, or else text.")
    embeddings: str = flag(
        AUTO,
        "The encoder that compares the texts: auto, hf://OWNER/NAME or a folder. learned downloads "
        "nothing, and compares their spelling.",
    )
    seed: int = flag(
        0,
        "Seed of the random rows and of the clusters.",
        Rule("from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32),
    )


class ScoreSettings(EncodingSettings):
    """Settings of `casmas score`."""

    predictions: str = flag(
        "", "One caption per clip: COCO's result format, predict's output, or a table.", REQUIRED
    )
    references: str = flag("", "The true captions, in any layout that a task may have.", REQUIRED)


class ExtractSettings(BackboneSettings):
    """Settings of `casmas extract`."""

    videos: str = flag("", "A video or a photo, or a folder with those at any depth.", REQUIRED)
    output: str = flag("", "Folder for the features. The same command resumes.", REQUIRED)
