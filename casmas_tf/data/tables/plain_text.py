"""Tells by its first lines whether a text file is a table, or has one text on each line."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from casmas_tf.data.tables.headers import known_names
from casmas_tf.data.tables.json_records import is_json
from casmas_tf.data.tables.published import read_published
from casmas_tf.data.tables.table import HEADER_WITHIN
from casmas_tf.data.text_files import first_lines


def starts_table(
    path: Path, lines: Sequence[str], names: Sequence[str], layouts: Collection[str] = ()
) -> bool:
    """A table has a header, JSON, tabs on every line, or labels as in fastText or `layouts`."""
    if not lines or has_header(lines, names) or is_json(path, "".join(lines[:2])):
        return bool(lines)
    layout = published.layout if (published := read_published(path, lines)) else None
    return layout in ("fastText", *layouts) or all("\t" in line for line in lines)


def has_header(lines: Sequence[str], names: Sequence[str], least: int = 1) -> bool:
    """A header is `names[0]` alone, or fields with `least` names: two if it is spaced as prose."""
    first = "".join(lines[:1])
    fields, is_prose = re.split(r"[\t,;|]", first), re.search("[,;|] ", first) and "\t" not in first
    known = known_names(fields, [*names, "id", "label"])
    return known >= (2 if is_prose else least) and (len(fields) > 1 or first == names[0])


def undecoded_lines(path: Path) -> list[str]:
    """Returns the first lines that are not empty. Only ASCII is right in every encoding."""
    lines = (line.decode("utf-8-sig", "ignore").strip() for line in first_lines(path))
    return list(filter(None, lines))[:HEADER_WITHIN]
