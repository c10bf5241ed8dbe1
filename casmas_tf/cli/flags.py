"""A settings class as absl flags: their definitions, their parsing and their help."""

import dataclasses
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError, suggestion
from casmas_tf.settings import Settings, flag_text

_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: flags.DEFINE_list,
}
_DISPLAY = {
    "json": "Print JSON instead of a table.",
    "verbose": "Show TensorFlow's own log.",
}


def define_flags(settings: type[Settings]) -> flags.FlagValues:
    values = flags.FlagValues()
    for field in dataclasses.fields(settings):
        kind = type(field.default)
        default = list(field.default) if isinstance(field.default, tuple) else field.default
        _DEFINE[kind](field.name, default, field.metadata["help"], flag_values=values)
    for name, help in _DISPLAY.items():
        flags.DEFINE_boolean(name, False, help, flag_values=values)
    return values


def parse_flags(
    command: str, settings: type[Settings], arguments: Sequence[str], positional: str = ""
) -> flags.FlagValues:
    """Arguments that are not flags are added to the list `positional`, if the command has one."""
    values = define_flags(settings)
    see = f"'casmas {command} --help' lists the flags."
    try:
        _, *extra = values([command, *_expanded(arguments)])
    except flags.UnrecognizedFlagError as error:
        close = suggestion(error.flagname, values, prefix="--")
        raise UserError(f"casmas {command} has no flag --{error.flagname}.{close} {see}") from None
    except flags.Error as error:
        raise UserError(f"{str(error).rstrip('.')}. {see}") from None
    if extra and positional:
        values[positional].parse([*values[positional].value, *extra])
    elif extra:
        raise UserError(f"Unexpected argument {extra[0]!r}. Write flags as --name=value. {see}")
    return values


def _expanded(arguments: Iterable[str], within: tuple[Path, ...] = ()) -> Iterator[str]:
    """Puts each flagfile's lines in its place, as absl does, but reads any usual encoding.

    A flagfile that another one names is looked for beside that one first.
    """
    rest = iter(arguments)
    for argument in rest:
        flag, given, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = Path(name if given else next(rest, "")).expanduser()
        if within and (within[-1].parent / path).is_file():
            path = within[-1].parent / path
        if path.resolve() in within:
            raise UserError(f"The flagfile {path} includes itself.")
        lines = (line.strip() for line in read_text(path).split("\n"))
        kept = [line for line in lines if line and not line.startswith(("#", "//"))]
        yield from _expanded(kept, (*within, path.resolve()))


def to_settings(settings: type[Settings], values: flags.FlagValues) -> Settings:
    named = [field.name for field in dataclasses.fields(settings) if values[field.name].present]
    return settings(**{name: values[name].value for name in named})


def flag_help(settings: type[Settings]) -> str:
    """Required flags first, then the others from the data to the search."""
    fields = sorted(dataclasses.fields(settings), key=lambda field: not is_required(field))
    entries = [(_usage(field), field.metadata["help"]) for field in fields]
    entries += [(f"--{name}", help) for name, help in _DISPLAY.items()]
    entries.append(("--flagfile=FILE", "Read flags from a file, one a line. Later flags win."))
    indent = " " * 6
    return "\n".join(
        f"  {usage}\n" + textwrap.fill(help, 96, initial_indent=indent, subsequent_indent=indent)
        for usage, help in entries
    )


def is_required(field: dataclasses.Field[Any]) -> bool:
    rule = field.metadata["rule"]
    return bool(rule and not rule.holds(field.default))


def _usage(field: dataclasses.Field[Any]) -> str:
    if is_required(field):
        return f"--{field.name}=...  (required)"
    if isinstance(field.default, bool):
        return f"--{field.name}"
    return flag_text(field.name, "..." if field.default in ("", ()) else field.default)
