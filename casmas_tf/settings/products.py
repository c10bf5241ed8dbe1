"""The commands for what runs leave behind: the zoo, serving, and checks of them."""

import re
from collections.abc import Sequence

from casmas_tf.settings.base import (
    POSITIVE,
    REQUIRED,
    Rule,
    Settings,
    SettingsError,
    at_least,
    flag,
    one_of,
)
from casmas_tf.settings.tools import ModelChoice, ZooChoice

CHECKS = ("gpu", "elmo", "java", "server")
SAVED_MODEL = "saved_model"


class HandingOn(Settings):
    """What a model may hold when it is published, converted or added to a zoo."""

    keep_rare_words: bool = flag(
        False,
        "Hand on a model of casmas 0.2.0 or earlier as it is, although it may hold words of single "
        "training rows, such as a customer's name, or whole training captions.",
    )


class ZooSettings(HandingOn, ZooChoice):
    """Settings of `casmas zoo`."""

    action: str = flag(
        "",
        "list, show, add, build, verify or index. You can leave out --action=.",
        one_of("list", "show", "add", "build", "verify", "index"),
    )
    names: Sequence[str] = flag(
        (), "Entries, each as NAME or NAME/VERSION. You can leave out --names=."
    )
    model: str = flag("", "add: the finished run to take the weights from.")
    task: str = flag("", "add: which of the run's tasks, if it has several.")
    part: str = flag(
        "model",
        "add: the whole model, or its cell with the front end that makes the cell's inputs.",
        one_of("model", "cell"),
    )
    cell: str = flag("", "add: a cell to add without weights, instead of --model.")
    summary: str = flag("", "add: a sentence on what the entry is.")
    credit: str = flag("", "add: who made the data, or the cell.")
    terms: str = flag("", "add: what the data's terms and the features' origin mean for reuse.")
    get_data: str = flag("", "add: how to get the data.")
    data: str = flag(
        "",
        "The folder that data/ stands for in an entry's recipe. The default for build is data. The "
        "default for add is the folder that holds all the run's tasks.",
    )
    run_dir: str = flag("", "build: folder for the run, which resumes. By default runs/zoo/NAME.")

    def _check(self) -> None:
        super()._check()
        several = len(self.names) > 1 and self.action in ("add", "build")
        if several or (not self.names and self.action in ("show", "add", "build")):
            raise SettingsError(f"Name one entry: casmas zoo {self.action} NAME.")
        if self.action == "add" and bool(self.model) == bool(self.cell):
            raise SettingsError("zoo add needs either --model, a run, or --cell, a spec.")


class ServedNames(ModelChoice):
    """Which of a run's models are served, and under which names."""

    task: str = flag("", "Take only this one of the run's tasks.")
    name: str = flag(
        "",
        "The name to serve the model under. The default is its task's name or its zoo name.",
        Rule(
            "made of letters, digits, '_', '-' and '.'",
            lambda value: bool(re.fullmatch(r"(\w[\w.-]*)?", value)),
        ),
    )
    with_cells: bool = flag(False, "Also take each trained cell, as NAME-cell.")


class ServeSettings(ServedNames):
    """Settings of `casmas serve`."""

    model: str = flag(
        "", "A run folder, an exported model's folder, a zoo name or a folder of publish.", REQUIRED
    )
    host: str = flag(
        "127.0.0.1",
        "The address to listen on. 0.0.0.0 lets other machines in, without a password.",
        Rule("an address, such as 127.0.0.1", bool),
    )
    port: int = flag(
        8501,
        "The port to listen on. 0 takes a free one.",
        Rule("from 0 to 65535", lambda value: 0 <= value < 2**16),
    )
    max_body_mb: float = flag(16.0, "A larger request is refused with status 413.", POSITIVE)
    max_rows: int = flag(256, "A request with more rows is refused with status 400.", at_least(1))
    max_queue: int = flag(
        1024,
        "The places for waiting requests. A request takes one, and one more for each 250 kB. "
        "Without a place it is refused with status 503.",
        at_least(1),
    )


class PublishSettings(HandingOn, ServedNames):
    """Settings of `casmas publish`."""

    serving_dir: str = flag("", "The folder that TF Serving reads.", REQUIRED)
    base_path: str = flag(
        "/models",
        "Where the server sees --serving_dir. The default suits a container.",
        Rule("an absolute path", lambda value: value.startswith("/") or "://" in value),
    )


class ExportSettings(HandingOn, ModelChoice):
    """Settings of `casmas export`."""

    format: str = flag(
        "onnx",
        "onnx for ONNX Runtime, litert for LiteRT, formerly TensorFlow Lite, or saved_model for a "
        "SavedModel that every command takes as --model.",
        one_of("onnx", "litert", SAVED_MODEL),
    )
    output: str = flag(
        "",
        "The folder to write, which must be new or empty. A conversion may replace an earlier one.",
        REQUIRED,
    )
    part: str = flag(
        "",
        "model, or cell for the trained cell alone. The default is the model, if there is one.",
        Rule("model or cell", lambda value: value in ("", "model", "cell")),
    )
    int8: bool = flag(False, "Store each large weight in one byte instead of four.")
    tasks: Sequence[str] = flag(
        (), "Data on which to check the conversion and to score it. The default is its run's data."
    )
    frontier: int = flag(
        0,
        "Write the model with this number on the frontier in the run's report. 0 is the run's own "
        "model.",
        at_least(0),
    )
    max_latency_ms: float = flag(
        0.0,
        "Write the frontier's best model that took at most so long for one example when the search "
        "timed it. 0 is no limit.",
        at_least(0),
    )
    max_weights: int = flag(
        0,
        "Write the frontier's best model that has at most so many weights. 0 is no limit.",
        at_least(0),
    )

    @property
    def picking_flags(self) -> list[str]:
        """The flags in use that pick a model on the frontier."""
        names = ("frontier", "max_latency_ms", "max_weights")
        return [name for name in names if getattr(self, name)]

    def _check(self) -> None:
        super()._check()
        if self.picking_flags and self.part == "cell":
            raise SettingsError(
                f"--{self.picking_flags[0]} picks a whole model, so it cannot go with --part=cell."
            )
        for name in ("int8", "tasks") if self.format == SAVED_MODEL else ():
            if getattr(self, name):
                raise SettingsError(f"--{name} is for a conversion to onnx or litert.")


class ReproduceSettings(Settings):
    """Settings of `casmas reproduce`."""

    tables: Sequence[str] = flag(
        (),
        "The paper's tables: 1 to 5, random, timing or all. You can leave out --tables=.",
        REQUIRED,
    )
    data: str = flag(
        "data", "The folder with glue/QNLI, glue/RTE, glue/WNLI, msrvtt, msvd and didemo."
    )
    run_dir: str = flag("runs/paper", "Folder for the runs. The same command resumes them.")
    run: bool = flag(True, "--norun trains nothing, and shows the runs that are finished.")
    changes: str = flag(
        "",
        "Flags that replace the paper's in every run that has them, as in "
        "--changes='--units=64 --embeddings=learned'.",
    )


class DoctorSettings(Settings):
    """Settings of `casmas doctor`."""

    checks: Sequence[str] = flag(
        CHECKS,
        "What to check. elmo downloads the model from TF Hub, once.",
        Rule(f"some of {', '.join(CHECKS)}", lambda value: {*value} <= {*CHECKS} and bool(value)),
    )
    elmo: str = flag("elmo", "A folder that holds ELMo, or its address, instead of TF Hub's.")
    server: str = flag(
        "",
        "The REST address of a running TF Serving, such as http://localhost:8501, to which the "
        "zoo's sick-classifier has been published.",
    )
    start_server: bool = flag(
        False,
        "Start tensorflow_model_server from PATH for the check. While the check runs, that server "
        "accepts requests on every network interface, without a password.",
    )
