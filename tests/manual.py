"""The manual's examples, and its page of flags. `python -m tests.manual` writes that page."""

import re
import shlex

from casmas_tf.cli.commands import COMMANDS
from casmas_tf.cli.flag_help import fields_by_topic, is_required
from casmas_tf.runs.flagfiles import DISPLAY_FLAGS
from casmas_tf.settings import flag_text
from casmas_tf.settings.base import Topic
from tests.samples import FLAGS

ROOT = FLAGS.parent
FLAGS_PAGE = """\
# Flags

`casmas COMMAND --helpfull` lists one command's flags. In Python, they are the fields of
[its settings](python.md#commands-as-functions). `--flagfile=FILE` reads flags from a file, one
per line, and later flags win. A flagfile may include another flagfile, which is first looked for in
the same folder. If a path such as `flags/demo.flags` is not in the working folder, casmas takes the
bundled file of that name.

`python -m tests.manual` writes this page from the code.
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_python(page, **names):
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
    """Main flags are listed by command. The other flags are listed by topic, as in `--helpfull`."""
    parts, users = [FLAGS_PAGE, "## Main flags\n"], {topic: {} for topic in Topic}
    for name, command in COMMANDS.items():
        for topic, fields in fields_by_topic(command.settings).items():
            rows = list(map(_row, fields))
            if topic is Topic.MAIN:
                parts.append(f"### {name}\n\n{_table(rows)}")
            for row in rows:
                users[topic].setdefault(row, []).append(name)
    for topic in list(Topic)[1:]:
        rows = [(*row, ", ".join(names)) for row, names in users[topic].items()]
        parts.append(f"## {topic.value}\n\n{_table(rows)}")
    display = [(f"`--{name}`", "false", help) for name, help in DISPLAY_FLAGS.items()]
    return "\n".join([*parts, f"## Every command\n\n{_table(display)}"])


def _row(field):
    default = flag_text(field.name, field.default).partition("=")[2]
    row = f"`--{field.name}`", "required" if is_required(field) else default, field.metadata["help"]
    return tuple(one.replace("|", "&#124;") for one in row)


def _table(rows):
    heading = ["Flag", "Default", "Meaning", "Commands"][: len(rows[0])]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, ["---"] * len(heading), *rows])


if __name__ == "__main__":
    (ROOT / "docs/flags.md").write_text(flags_page())
