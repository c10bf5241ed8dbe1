"""`casmas COMMAND --flag=value ...`"""

import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence

import casmas_tf
from casmas_tf import restarts, settings
from casmas_tf.cli.commands import COMMANDS, GROUPS
from casmas_tf.cli.flag_help import full_help, short_help
from casmas_tf.cli.noise import native_log_hidden
from casmas_tf.errors import UserError, WorkerLost, suggestion
from casmas_tf.files import json_text
from casmas_tf.interrupts import Interrupted
from casmas_tf.runs.flagfiles import parse_flags, to_settings
from casmas_tf.terminal import printable

_HELP = {"--help", "-help", "-h", "--helpfull", "--helpshort"}


class _CheckFailed(Exception):
    """Raised when all has been printed."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 for a failed check or a lost worker, 2 for a user's mistake, or 128 + a signal."""
    if arguments is None:
        with restarts.allowed():
            return main(sys.argv[1:])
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
        yield from _overview()
    elif name == "--version":
        yield f"casmas {casmas_tf.__version__}"
    elif name not in COMMANDS:
        raise UserError(
            f"Unknown command {name!r}.{suggestion(name, COMMANDS)} "
            f"The commands are {', '.join(COMMANDS)}."
        )
    elif _HELP.intersection(rest):
        yield from _help_of(name, is_full="--helpfull" in rest)
    else:
        yield from _run(name, rest)


def _overview() -> Iterator[str]:
    yield "casmas finds a small model for your labelled texts, and grows it class by class and task"
    yield "by task. It also tags sentences, answers questions about passages and captions videos.\n"
    for name in ("search", "predict"):
        yield f"  casmas {name} {COMMANDS[name].example}"
    for heading, commands in GROUPS.items():
        yield f"\n{heading}:"
        yield from (f"  {name:<11}{command.summary}" for name, command in commands.items())
    yield "\n'casmas COMMAND --help' shows a command's usual flags, and --helpfull shows all."


def _help_of(name: str, *, is_full: bool) -> Iterator[str]:
    command = COMMANDS[name]
    yield f"{command.summary}\n\nExample: casmas {name} {command.example}\n"
    if is_full:
        yield full_help(command.settings)
    else:
        yield short_help(command.settings, command.usual_flags.split())
        yield f"\n'casmas {name} --helpfull' shows all flags, with all of their help."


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
