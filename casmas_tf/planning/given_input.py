"""Makes a file of `--text` or of `--input=-`, so that every kind reads them as it reads a file."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from casmas_tf.data.columns import USUAL_TEXTS
from casmas_tf.data.tables.plain_text import has_header, undecoded_lines
from casmas_tf.errors import UserError
from casmas_tf.files import replacing, write_text
from casmas_tf.settings.tools import STANDARD_INPUT, InputSettings
from casmas_tf.terminal import in_words

SomeInput = TypeVar("SomeInput", bound=InputSettings)

_COLUMN_FLAGS = {1: ["text_column"], 2: ["first_column", "second_column"]}


@contextlib.contextmanager
def with_input_file(settings: SomeInput, columns: Sequence[str]) -> Iterator[SomeInput]:
    """Yields settings whose `input` is a path. A file that is made for it lasts for the context.

    Args:
        columns: The model's `TrainedModel.text_columns`.
    """
    if settings.input and settings.input != STANDARD_INPUT:
        yield settings
        return
    if not columns:
        raise UserError("This model reads no texts. Give the path of its input as --input.")
    with tempfile.TemporaryDirectory() as folder:
        path, changes = Path(folder, "stdin.txt"), dict[str, Any]()
        if settings.texts:
            path = path.with_name("--text")
            write_text(path, _json_lines(settings.texts, columns))
            changes |= zip(_COLUMN_FLAGS.get(len(columns), ()), columns, strict=False)
        else:
            with replacing(path) as scratch, scratch.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
            if _has_titled_table(path, [*columns, *USUAL_TEXTS]):
                path = path.rename(path.with_suffix(".csv"))
        try:
            yield settings.reading(str(path), **changes)
        except UserError as error:
            raise UserError(str(error).replace(folder + os.sep, "")) from None


def _has_titled_table(path: Path, names: Sequence[str]) -> bool:
    """A `.txt` file is a table only if its header comes first, but piped sheets have titles too."""
    lines = undecoded_lines(path)
    return any(has_header([line], names) and line != names[0] for line in lines[1:])


def _json_lines(texts: Sequence[str], columns: Sequence[str]) -> str:
    if len(texts) % len(columns):
        raise UserError(
            f"This model reads {len(columns)} texts for each answer: {in_words(columns)}. Give "
            "--text once for each, in that order."
        )
    starts = range(0, len(texts), len(columns))
    rows = (dict(zip(columns, texts[start:], strict=False)) for start in starts)
    return "".join(f"{json.dumps(row)}\n" for row in rows)
