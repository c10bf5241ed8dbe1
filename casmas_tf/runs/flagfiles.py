"""A settings class as absl flags, read from a command line and its flagfiles."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError, suggestion
from casmas_tf.files import bundled
from casmas_tf.runs.migrations import upgraded_flags
from casmas_tf.settings import Settings

SomeSettings = TypeVar("SomeSettings", bound=Settings)


class _ListParser(flags.ListParser):
    """Splits at commas, unless the whole value is an existing file such as "Reviews, final.csv"."""

    def parse(self, argument: Any) -> list[str]:
        places = (argument, argument.partition("=")[2]) if isinstance(argument, str) else ()
        if any("," in place and os.path.exists(os.path.expanduser(place)) for place in places):
            return [argument]
        return super().parse(argument)


_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: functools.partial(flags.DEFINE, _ListParser()),
}
DISPLAY_FLAGS = {"json": "Print JSON instead of a table.", "verbose": "Show TensorFlow's own log."}


def define_flags(settings: type[Settings]) -> flags.FlagValues:
    values = flags.FlagValues()
    for field in dataclasses.fields(settings):
        kind = type(field.default)
        default = list(field.default) if isinstance(field.default, tuple) else field.default
        define = flags.DEFINE_multi_string if field.metadata["repeated"] else _DEFINE[kind]
        define(field.name, default, field.metadata["help"], flag_values=values)
    for name, help in DISPLAY_FLAGS.items():
        flags.DEFINE_boolean(name, False, help, flag_values=values)
    return values


def parse_flags(
    command: str, settings: type[Settings], arguments: Sequence[str], positional: Sequence[str] = ()
) -> flags.FlagValues:
    """Arguments that are not flags go to those named in `positional`. A list takes all the rest."""
    values = define_flags(settings)
    see = f"'casmas {command} --helpfull' lists the flags."
    try:
        _, *extra = values([command, *expanded(arguments)])
    except flags.UnrecognizedFlagError as error:
        close = suggestion(error.flagname, values, prefix="--")
        raise UserError(f"casmas {command} has no flag --{error.flagname}.{close} {see}") from None
    except flags.Error as error:
        raise UserError(f"{str(error).rstrip('.')}. {see}") from None
    for flag in (values[name] for name in positional):
        if extra and isinstance(flag.value, list):
            flag.parse([*flag.value, *extra])
            extra = []
        elif extra and not flag.present:
            flag.parse(extra.pop(0))
    if extra:
        raise UserError(f"Unexpected argument {extra[0]!r}. Write flags as --name=value. {see}")
    return values


def expanded(arguments: Iterable[str], within: tuple[Path, ...] = ()) -> Iterator[str]:
    """Replaces each `--flagfile` argument with the lines of that file.

    absl's own reader is not used, because it differs in three ways. This one reads any usual
    encoding, and not only the locale's. It looks for a nested flagfile beside the file that names
    it, and for a missing `flags/NAME` among the bundled files. And it refuses a circular include.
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
        elif path.parts[:1] == ("flags",) and not path.exists():
            ours = bundled("flags").parent / path
            path = ours if ours.is_file() else path
        if path.resolve() in within:
            raise UserError(f"The flagfile {path} includes itself.")
        lines = upgraded_flags([line.strip() for line in read_text(path).split("\n")])
        kept = [line for line in lines if line and not line.startswith(("#", "//"))]
        yield from expanded(kept, (*within, path.resolve()))


def to_settings(settings: type[SomeSettings], values: flags.FlagValues) -> SomeSettings:
    named = [field.name for field in dataclasses.fields(settings) if values[field.name].present]
    return settings(**{name: values[name].value for name in named})
