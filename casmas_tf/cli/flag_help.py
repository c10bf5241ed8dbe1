"""What `casmas COMMAND --help` says of the flags."""

import dataclasses
import textwrap
from typing import Any

from casmas_tf.runs.flagfiles import DISPLAY_FLAGS
from casmas_tf.settings import Settings, flag_text


def flag_help(settings: type[Settings]) -> str:
    """Required flags first, then the others from the data to the search."""
    fields = sorted(dataclasses.fields(settings), key=lambda field: not is_required(field))
    entries = [(_usage(field), field.metadata["help"]) for field in fields]
    entries += [(f"--{name}", help) for name, help in DISPLAY_FLAGS.items()]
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
