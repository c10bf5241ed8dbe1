"""What `casmas COMMAND --help` says of the flags."""

import dataclasses
import textwrap
from typing import Any

from casmas_tf.runs.flagfiles import DISPLAY_FLAGS
from casmas_tf.settings import Settings, flag_text
from casmas_tf.settings.base import Topic


def flag_help(settings: type[Settings]) -> str:
    """Returns the flags and their help texts, under the heading of each topic."""
    sections = {
        topic.value: [(_usage(field), field.metadata["help"]) for field in fields]
        for topic, fields in fields_by_topic(settings).items()
    }
    sections["Every command"] = [
        *((f"--{name}", help) for name, help in DISPLAY_FLAGS.items()),
        ("--flagfile=FILE", "Read flags from a file, one per line. Later flags win."),
    ]
    return "\n\n".join(
        "\n".join([f"{heading}:", *(_entry(*entry) for entry in entries)])
        for heading, entries in sections.items()
    )


def fields_by_topic(settings: type[Settings]) -> dict[Topic, list[dataclasses.Field[Any]]]:
    """Groups the fields by topic. Required fields come first, among the main flags."""
    groups: dict[Topic, list[dataclasses.Field[Any]]] = {topic: [] for topic in Topic}
    for field in sorted(dataclasses.fields(settings), key=lambda field: not is_required(field)):
        groups[Topic.MAIN if is_required(field) else settings.topic_of(field.name)].append(field)
    return {topic: fields for topic, fields in groups.items() if fields}


def _entry(usage: str, help: str) -> str:
    indent = " " * 6
    return f"  {usage}\n" + textwrap.fill(help, 96, initial_indent=indent, subsequent_indent=indent)


def is_required(field: dataclasses.Field[Any]) -> bool:
    rule = field.metadata["rule"]
    return bool(rule and not rule.holds(field.default))


def _usage(field: dataclasses.Field[Any]) -> str:
    if is_required(field):
        return f"--{field.name}=...  (required)"
    if isinstance(field.default, bool):
        return f"--{field.name}"
    return flag_text(field.name, "..." if field.default in ("", ()) else field.default)
