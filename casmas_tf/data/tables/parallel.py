"""Examples that are spread over several files: a file for each column, or for each example."""

import re
from collections.abc import Mapping
from pathlib import Path

from casmas_tf.data.tables.plain_text import starts_table, undecoded_lines
from casmas_tf.data.tables.table import Row, Table
from casmas_tf.data.text_files import plain_name, read_text
from casmas_tf.errors import UserError

SUFFIX = ".sequence_1"
_TEXTS = re.compile(r"(?<![a-z])(texts?|sentences|seq\.in)(?![a-z])")
_UNLABELLED_FOLDER = "unsup"  # As in the IMDB reviews.


def parallel_files(path: Path) -> dict[str, Path]:
    """If `path` has one text per line and a file of labels beside it, returns each column's file.

    The pairs of names are like train_text.txt and train_labels.txt, or seq.in and label. The
    paper's authors use train.sequence_1, train.sequence_2 and train.labels.
    """
    if plain_name(path).suffix.lower() == SUFFIX:
        suffixes = {"sentence1": SUFFIX, "sentence2": ".sequence_2", "label": ".labels"}
        files = {name: path.with_name(path.name.replace(SUFFIX, s)) for name, s in suffixes.items()}
        return {name: file for name, file in files.items() if name != "label" or file.exists()}
    if _TEXTS.search(path.name) and plain_name(path).suffix in ("", ".txt", ".text", ".in"):
        for word in ("labels", "label"):
            labels = path.with_name(_TEXTS.sub(word, path.name))
            if labels.is_file() and not starts_table(path, undecoded_lines(path), ["label"]):
                return {"text": path, "label": labels}
    return {}


def read_parallel(path: Path, encoding: str) -> Table:
    return read_columns(parallel_files(path), encoding)


def read_columns(files: Mapping[str, Path], encoding: str) -> Table:
    """Reads a file for each named column. The table has the path of the first."""
    path = next(iter(files.values()))
    columns = [read_text(file, encoding).rstrip().split("\n") for file in files.values()]
    if len(set(map(len, columns))) > 1:
        counts = zip(files.values(), map(len, columns), strict=True)
        raise UserError(
            f"{path.parent}: these files must have a line for each example, but "
            f"{', '.join(f'{file.name} has {count:,}' for file, count in counts)}."
        )
    rows = [Row(*row) for row in enumerate(zip(*columns, strict=True), start=1)]
    return Table(path, list(files), rows)


def class_files(folder: Path) -> list[Path]:
    """Returns the examples' files, if `folder` has a subfolder of text files for each class."""
    files = [
        file
        for file in sorted(folder.glob("[!.]*/[!.]*"))
        if re.fullmatch(r"(\.txt|\.\d+)?", file.suffix.lower()) and file.is_file()
    ]
    return files if len({file.parent for file in files}) > 1 else []


def read_class_folders(folder: Path, encoding: str) -> Table:
    """Reads each file as one text, whose label is the name of its folder."""
    rows = []
    for number, file in enumerate(class_files(folder), start=1):
        label = "" if file.parent.name == _UNLABELLED_FOLDER else file.parent.name
        name = file.relative_to(folder).as_posix()
        rows.append(Row(number, [name, read_text(file, encoding), label]))
    if not rows:
        raise UserError(f"{folder} is a folder, and has no subfolder of text files for each class.")
    return Table(folder, ["id", "text", "label"], rows, "file")
