"""What `casmas COMMAND --help` and `--helpfull` say of the flags."""

import dataclasses
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from casmas_tf.kinds.registry import KINDS
from casmas_tf.runs.flagfiles import DISPLAY_FLAGS
from casmas_tf.settings import Settings, flag_text
from casmas_tf.settings.base import Topic
from casmas_tf.settings.uses import Use
from casmas_tf.terminal import in_words

Field = dataclasses.Field[Any]

_WIDTH, _INDENT = 96, " " * 6


def short_help(settings: type[Settings], names: Sequence[str]) -> str:
    """Returns these flags, each with as many sentences of its help as fit on two lines."""
    fields = (settings.__dataclass_fields__[name] for name in names)
    return "\n".join(_entry(_usage(field), _opening(field.metadata["help"])) for field in fields)


def full_help(settings: type[Settings]) -> str:
    """Returns all flags and their whole help, by topic and by the kinds of task that use them."""
    sections: dict[str, list[str]] = {}
    for topic, fields in fields_by_topic(settings).items():
        for field in sorted(fields, key=lambda field: kinds_using(settings, field.name)):
            kinds = kinds_using(settings, field.name)
            heading = f"{topic.value}, for {kinds}" if kinds else topic.value
            sections.setdefault(heading, []).append(_entry(_usage(field), field.metadata["help"]))
    sections["Every command"] = [
        *(_entry(f"--{name}", help) for name, help in DISPLAY_FLAGS.items()),
        _entry("--flagfile=FILE", "Read flags from a file, one per line. Later flags win."),
    ]
    return "\n\n".join("\n".join([f"{heading}:", *own]) for heading, own in sections.items())


def fields_by_topic(settings: type[Settings]) -> dict[Topic, list[Field]]:
    """Groups the fields by topic. Required fields come first, among the main flags."""
    groups: dict[Topic, list[Field]] = {topic: [] for topic in Topic}
    for field in sorted(dataclasses.fields(settings), key=lambda field: not is_required(field)):
        groups[Topic.MAIN if is_required(field) else settings.topic_of(field.name)].append(field)
    return {topic: fields for topic, fields in groups.items() if fields}


def kinds_using(settings: type[Settings], name: str) -> str:
    """Names the kinds of task on which a flag acts. It is empty if the kind does not matter."""
    if Use.KIND not in settings.use_of(name):
        return ""
    return in_words(kind.wording.examples for kind in KINDS.values() if name in kind.flags)


def is_required(field: Field) -> bool:
    rule = field.metadata["rule"]
    return bool(rule and not rule.holds(field.default))


def _opening(help: str) -> str:
    text, *sentences = re.split(r"(?<=\.) ", help)
    for sentence in sentences:
        if len(textwrap.wrap(f"{text} {sentence}", _WIDTH - len(_INDENT))) > 2:
            break
        text += f" {sentence}"
    return text


def _entry(usage: str, help: str) -> str:
    lines = textwrap.wrap(help, _WIDTH - len(_INDENT), break_on_hyphens=False)
    return "\n".join([f"  {usage}", *(_INDENT + line for line in lines)])


def _usage(field: Field) -> str:
    if is_required(field):
        return f"--{field.name}=...  (required)"
    if field.default is False:
        return f"--{field.name}"
    return flag_text(field.name, "..." if field.default in ("", ()) else field.default)
