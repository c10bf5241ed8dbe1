"""The manual's examples, and its page of flags. `python -m tests.manual` writes that page."""

import dataclasses
import re
import shlex

from casmas_tf.cli.flag_help import is_required
from casmas_tf.cli.main import COMMANDS
from casmas_tf.runs.flagfiles import DISPLAY_FLAGS
from casmas_tf.settings import flag_text
from tests.samples import FLAGS

ROOT = FLAGS.parent
FLAGS_PAGE = """\
# Flags

`casmas COMMAND --help` lists one command's flags. In Python, they are the fields of
[its settings](python.md#commands-as-functions). `--flagfile=FILE` reads flags from a file, one a
line, and later flags win. A flagfile may name another, which is looked for beside it first. One
under `flags/` that is not in the working folder is taken from those that come with casmas.

`python -m tests.manual` writes this page from the code.
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_python(page):
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)
    return names


def commands(page):
    """The words after `casmas` of each command, with the page's own variables filled in."""
    text = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    for name, value in re.findall(r'^(\w+)="?(.*?)"?$', text, re.MULTILINE):
        text = re.sub(rf"\$\{{{name}\}}|\${name}\b", value, text)
    lines = (shlex.split(line, comments=True) for line in text.splitlines())
    return [words[1:] for words in lines if words[:1] == ["casmas"]]


def flags_page():
    """Flags are grouped by the commands that have them."""
    users = {(f"--{name}", "", help): list(COMMANDS) for name, help in DISPLAY_FLAGS.items()}
    for name, command in COMMANDS.items():
        for field in dataclasses.fields(command.settings):
            default = flag_text(field.name, field.default).partition("=")[2]
            row = (f"--{field.name}", "required" if is_required(field) else default)
            users.setdefault((*row, field.metadata["help"]), []).append(name)
    groups = {}
    for (flag, default, help), names in users.items():
        row = f"| `{flag}` | {default} | {help.replace('|', '&#124;')} |"
        groups.setdefault(tuple(names), []).append(row)
    order, parts = list(COMMANDS), [FLAGS_PAGE]
    for names in sorted(groups, key=lambda names: (order.index(names[0]), -len(names))):
        title = "Every command" if len(names) == len(order) else ", ".join(names)
        rows = ["| Flag | Default | Meaning |", "|---|---|---|", *groups[names]]
        parts.append(f"## {title}\n\n" + "\n".join(rows) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    (ROOT / "docs/flags.md").write_text(flags_page())
