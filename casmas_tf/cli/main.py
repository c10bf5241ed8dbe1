"""`casmas COMMAND --flag=value ...`"""

import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import casmas_tf
from casmas_tf import settings
from casmas_tf.cli import analysis, captions, printing, products
from casmas_tf.cli.flag_help import flag_help
from casmas_tf.cli.noise import native_log_hidden
from casmas_tf.errors import UserError, WorkerLost, suggestion
from casmas_tf.files import json_text
from casmas_tf.interrupts import Interrupted
from casmas_tf.runs.flagfiles import parse_flags, to_settings
from casmas_tf.terminal import printable


class Command(NamedTuple):
    """The command NAME runs `casmas_tf.run_NAME`, and prints the lines that `show` makes of it."""

    settings: type[settings.Settings]
    show: Callable[[Any, Any], Iterator[str]]
    summary: str
    example: str
    positional: Sequence[str] = ()
    failed: Callable[[Any], bool] = lambda result: False


COMMANDS = {
    "search": Command(
        settings.SearchSettings,
        printing.summary,
        "Search a cell for one task or several, train it, compare it with an LSTM and export it.",
        "--tasks=synthetic/logic --run_dir=runs/logic",
    ),
    "continual": Command(
        settings.ContinualSettings,
        printing.sequence,
        "Search and learn task after task in one model, without forgetting the earlier ones.",
        "--tasks=data/sick,data/snli --run_dir=runs/both",
    ),
    "train": Command(
        settings.TrainSettings,
        printing.summary,
        "Train a given cell, score it and export it.",
        "--tasks=synthetic/logic --cell=lstm --run_dir=runs/lstm",
    ),
    "tune": Command(
        settings.TuneSettings,
        printing.tuning,
        "Find the learning rate, width, dropout or continual coefficients, on validation only.",
        "--tasks=synthetic/logic --cell=lstm --run_dir=runs/tuned",
    ),
    "compare": Command(
        settings.CompareSettings,
        printing.comparison,
        "Say whether runs differ significantly, by a paired bootstrap of their stored answers.",
        "runs/logic runs/lstm",
        positional=["runs"],
    ),
    "evaluate": Command(
        settings.EvaluateSettings,
        printing.summary,
        "Score a trained model on a task.",
        "--model=runs/logic --tasks=synthetic/logic",
    ),
    "predict": Command(
        settings.PredictSettings,
        printing.predictions,
        "Label each row of a file, or caption each clip, as JSON lines or as a sheet.",
        "--model=runs/logic --input=pairs.tsv --output=answers.xlsx",
    ),
    "explain": Command(
        settings.ExplainSettings,
        analysis.explanation,
        "Show which tokens drove each answer, or which frames each word of a caption attended to.",
        "--model=runs/logic --input=pairs.tsv --html=why.html",
    ),
    "probe": Command(
        settings.ProbeSettings,
        analysis.probes,
        "Find out whether a model of texts leans on shallow cues, and say so in its report.",
        "--model=runs/logic",
    ),
    "inspect": Command(
        settings.InspectSettings,
        analysis.inspection,
        "Show what is read from a task: columns, splits, labels, lengths and rows left out.",
        "--tasks=data/sick",
    ),
    "score": Command(
        settings.ScoreSettings,
        captions.scores,
        "Score captions against references: BLEU-4, ROUGE-L, CIDEr and METEOR.",
        "--predictions=captions.json --references=data/msvd/sents_test_lc_nopunc.txt",
    ),
    "extract": Command(
        settings.ExtractSettings,
        captions.extraction,
        "Turn videos or photos into features, with pretrained image models.",
        "--videos=data/clips/videos --output=data/clips/features",
    ),
    "zoo": Command(
        settings.ZooSettings,
        products.zoo,
        "List, show, add, build or verify the entries of the model zoo.",
        "add my-cell --model=runs/logic --part=cell --zoo=my_zoo",
        positional=["action", "names"],
    ),
    "publish": Command(
        settings.PublishSettings,
        products.publication,
        "Put a run's changed models into a folder for TF Serving, as new versions.",
        "--model=runs/logic --serving_dir=serving",
    ),
    "export": Command(
        settings.ExportSettings,
        products.conversion,
        "Write a model or a cell for ONNX Runtime or LiteRT, or any model on a search's frontier.",
        "--model=runs/logic --format=onnx --output=logic_onnx",
    ),
    "reproduce": Command(
        settings.ReproduceSettings,
        products.paper_tables,
        "Run tables of the paper on your copy of its data, and set its figures beside ours.",
        "1 random --data=data --run_dir=runs/paper",
        positional=["tables"],
    ),
    "doctor": Command(
        settings.DoctorSettings,
        products.findings,
        "Try a GPU, ELMo, Java and TF Serving on this machine.",
        "--checks=gpu,java",
        failed=products.has_failed,
    ),
}
_HELP = {"--help", "-help", "-h", "--helpfull", "--helpshort"}


class _CheckFailed(Exception):
    """Raised when all has been printed."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 for a failed check or a lost worker, 2 for a user's mistake, or 128 + a signal."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        for line in _output(arguments):
            _print(printable(line) + "\n")
        _print("", flush=True)
    except _CheckFailed:
        return 1
    except (UserError, settings.SettingsError) as error:
        print(f"casmas: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except WorkerLost as error:
        print(f"\ncasmas: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("\ncasmas: interrupted. The same command resumes a run.", file=sys.stderr)
        return 128 + (stop.number if isinstance(stop, Interrupted) else signal.SIGINT)
    except BrokenPipeError:  # As in `casmas predict ... | head`.
        pass
    return 0


def _print(text: str, *, flush: bool = False) -> None:
    try:
        print(text, end="", flush=flush)
    except OSError as error:
        # Python would otherwise try to write the rest again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise UserError(f"Cannot write the output: {error.strerror}.") from None


def _output(arguments: Sequence[str]) -> Iterator[str]:
    name, *rest = arguments or ["--help"]
    if name in _HELP or name == "help":
        yield "casmas designs recurrent cells.\n\nUsage: casmas COMMAND --flag=value ...\n"
        yield from (f"  {known:<11}{command.summary}" for known, command in COMMANDS.items())
        yield "\n'casmas COMMAND --help' lists a command's flags."
    elif name == "--version":
        yield f"casmas {casmas_tf.__version__}"
    elif name not in COMMANDS:
        raise UserError(
            f"Unknown command {name!r}.{suggestion(name, COMMANDS)} "
            f"The commands are {', '.join(COMMANDS)}."
        )
    elif _HELP.intersection(rest):
        command = COMMANDS[name]
        yield f"{command.summary}\n\nExample: casmas {name} {command.example}\n"
        yield flag_help(command.settings)
    else:
        yield from _run(name, rest)


def _run(name: str, arguments: Sequence[str]) -> Iterator[str]:
    command = COMMANDS[name]
    flags = parse_flags(name, command.settings, arguments, command.positional)
    chosen = to_settings(command.settings, flags)
    with contextlib.ExitStack() as stack:
        if not flags.verbose:
            stack.enter_context(native_log_hidden())
        stack.enter_context(_messages_shown())
        result = getattr(casmas_tf, f"run_{name}")(chosen)
    if flags.json and isinstance(result, dict):
        yield json_text(result, indent=2)
    else:
        yield from command.show(result, chosen)
    if command.failed(result):
        raise _CheckFailed


@contextlib.contextmanager
def _messages_shown() -> Iterator[None]:
    logger, handler = logging.getLogger("casmas_tf"), logging.StreamHandler(sys.stderr)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
