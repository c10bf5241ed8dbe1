"""Settings that say which tasks to read, and how."""

import os
from collections.abc import Sequence
from typing import TypedDict

from casmas_tf.settings.base import (
    POSITIVE,
    REQUIRED,
    SMALL_SHARE,
    Rule,
    Settings,
    SettingsError,
    Topic,
    flag,
    one_of,
)
from casmas_tf.settings.uses import Use

QUESTION_METRICS = ("exact_match", "f1_exact_match")
"""These treat the pairs that have the same first text as the answers to one question."""
CLASS_METRICS = (
    *("accuracy", "balanced_accuracy", "macro_f1", "f1", "matthews", "auc"),
    *("accuracy_f1", "accuracy_macro_f1", *QUESTION_METRICS),
)
MULTI_LABEL_METRICS = ("micro_f1", "macro_f1", "accuracy")
SCORE_METRICS = ("correlation", "pearson", "spearman", "mae", "rmse")
METRIC_RULE = one_of(*dict.fromkeys([*CLASS_METRICS, *MULTI_LABEL_METRICS, *SCORE_METRICS]))
OF_ONE_TASK = (
    *(f"{role}_column" for role in ("first", "second", "text", "label", "group", "task")),
    *("explanation_column", "image_column", "book"),
    *("metric", "positive_label", "label_separator", "numeric_columns", "categorical_columns"),
)
"""The settings that a `task.toml` may give, and that do not carry over to another task."""


def _is_encoding(name: str) -> bool:
    try:
        "".encode(name or "utf-8")
        b"\0\0\0\0".decode(name or "utf-8")
    except (LookupError, ValueError):
        return False
    return True


class TaskList(Settings):
    """Where the tasks are."""

    use = (Use.ALWAYS,)

    # A run identifies its tasks by name and content, so their folders may move.
    tasks: Sequence[str] = flag(
        (),
        "The task: a folder, a file, a catalog name such as glue/rte, synthetic/logic or "
        "synthetic/shapes. NAME=PATH gives it a name.",
        REQUIRED,
        defining=False,
    )
    task_column: str = flag("", "Split a sheet into one task for each value of this column.")


class EncodingSettings(Settings):
    """How the bytes of text files are read."""

    topic = Topic.COLUMNS
    use = (Use.ALWAYS,)

    encoding: str = flag(
        "",
        "The encoding of text files that are not UTF-8 or UTF-16, such as cp1251 or gbk. By "
        "default it is detected.",
        Rule("the name of a text encoding", _is_encoding),
    )


class ColumnSettings(EncodingSettings):
    """Which columns of a sheet hold the texts."""

    topic = Topic.COLUMNS

    first_column: str = flag(
        "", "The name or the number of the column of a pair's first text.", use=[Use.ALWAYS]
    )
    second_column: str = flag(
        "", "The name or the number of the column of a pair's second text.", use=[Use.ALWAYS]
    )
    text_column: str = flag(
        "",
        "The column of the text, if each example is a single text. Give a name, or a number from "
        "1. title+body joins two columns.",
        use=[Use.ALWAYS],
    )
    explanation_column: str = flag(
        "",
        "Multiple choice: a column whose text is read after the question, in training and in "
        "every later use. For CoS-E's files, give explanation or selected.",
        use=[Use.KIND],
    )
    image_column: str = flag(
        "",
        "Single texts: the column that names each row's picture, which the model sees through "
        "--backbones. Beside the columns question and answer, the default is image.",
        use=[Use.KIND],
    )
    book: str = flag(
        "",
        "Multiple choice: a file with one fact on each line. The facts that best match a question "
        "become its passage. By default it is openbook.txt in the task's folder, if that exists.",
        use=[Use.KIND],
    )

    def _check(self) -> None:
        super()._check()
        if self.text_column and (self.first_column or self.second_column):
            raise SettingsError(
                "--text_column is for single texts, and --first_column and --second_column are "
                "for pairs. Give one or the other."
            )


class TaskSettings(ColumnSettings):
    """How labelled rows are read and scored."""

    topic = Topic.COLUMNS

    kind: str = flag(
        "",
        "The kind of task: text, tagging, seq2seq, language, captions or reading. By default the "
        "files decide.",
        use=[Use.ALWAYS],
    )
    label_column: str = flag(
        "",
        "The name or the number of the label's column. a+b+c names columns of 0 and 1, each of "
        "which is a label.",
        use=[Use.ALWAYS],
    )
    merge_labels: bool = flag(
        True,
        "Treat labels as one class if they differ only in case, spaces or a final .0. With "
        "--nomerge_labels, 250 and 250.0 are two classes.",
        use=[Use.KIND],
    )
    unlabelled: Sequence[str] = flag(
        ("-", "-1"),
        "Labels that mark a row as unlabelled. There are two exceptions: - is a class if + is a "
        "class too, and -1 is a class unless the other classes count from 0.",
        use=[Use.KIND],
    )
    metric: str = flag(
        "",
        "The metric that chooses a model of texts and is reported, such as accuracy, or macro_f1 "
        "if rare classes matter. Unless a benchmark has an official metric, the default is the "
        "first of these lists that suits the labels. For classification: "
        f"{', '.join(CLASS_METRICS)}. For several labels a row: {', '.join(MULTI_LABEL_METRICS)}. "
        "For regression: "
        f"{', '.join(SCORE_METRICS)}.",
        Rule(METRIC_RULE.expected, lambda value: not value or METRIC_RULE.holds(value)),
        use=[Use.KIND],
    )
    positive_label: str = flag(
        "",
        "The positive class of f1. The default is 1, true or yes, or else the rarer class.",
        use=[Use.KIND],
    )


class Splitting(TypedDict):
    """The settings that reproduce a task's splits, as a model stores them."""

    holdout_share: float
    split_seed: int
    select_on_dev: bool
    data_version: int


class SplitSettings(Settings):
    """How a missing validation or test split is made."""

    topic = Topic.SPLITS

    holdout_share: float = flag(
        0.1,
        "The share of the training rows to hold out for each missing split.",
        SMALL_SHARE,
        use=[Use.ALWAYS],
    )
    split_seed: int = flag(
        0, "The seed that picks the held-out rows. --seed does not affect them.", use=[Use.ALWAYS]
    )
    group_column: str = flag(
        "", "Rows with the same value in this column are held out together.", use=[Use.KIND]
    )
    select_on_dev: bool = flag(
        False,
        "Follow the paper's protocol for tasks without published test labels: train on all "
        "training rows, and use the dev split both to choose and to report. The reported score is "
        "then optimistic.",
        use=[Use.ALWAYS],
    )
    data_version: int = flag(
        2,
        "The version of the rules that read and split a task. Version 1 repeats a run of casmas "
        "0.2.0 or earlier. Under it, a row's split changes when its sheet grows.",
        Rule("1 or 2", lambda value: value in (1, 2)),
        use=[Use.ALWAYS],
    )

    @property
    def splitting(self) -> Splitting:
        return {
            "holdout_share": self.holdout_share,
            "split_seed": self.split_seed,
            "select_on_dev": self.select_on_dev,
            "data_version": self.data_version,
        }


class BackboneSettings(Settings):
    """How videos and photos become features."""

    topic = Topic.INPUTS
    use = (Use.KIND,)

    backbones: Sequence[str] = flag(
        ("hf://timm/resnet50.a1_in1k",),
        "Videos and pictures: the image models whose outputs are concatenated into the features. "
        "Each is a keras-hub preset, hf://OWNER/NAME, a TF Hub address or a folder.",
        REQUIRED,
    )
    frames_per_second: float = flag(
        2.0, "Video files: how many frames to take from each second.", POSITIVE
    )

    @property
    def absolute_backbones(self) -> list[str]:
        places = map(os.path.expanduser, self.backbones)
        return [os.path.abspath(name) if os.path.isdir(name) else name for name in places]


class DataSettings(BackboneSettings, SplitSettings, TaskSettings):
    """Everything that it takes to turn a task's files into three splits."""

    topic = Topic.COLUMNS
    use = (Use.KIND,)

    label_separator: str = flag(
        "|",
        "What separates the labels of a row that has several, as in billing|refund. By default a "
        "semicolon, a comma or # is found too. With an empty value, every row has one label.",
    )
    numeric_columns: Sequence[str] = flag(
        (), "Texts: columns of numbers, such as an amount, that the model reads beside the text."
    )
    categorical_columns: Sequence[str] = flag(
        (), "Texts: columns of categories, such as a country, that the model reads beside the text."
    )
