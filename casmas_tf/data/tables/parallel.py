"""The paper authors' layout: SPLIT.sequence_1, SPLIT.sequence_2 and SPLIT.labels, line by line."""

from pathlib import Path

from casmas_tf.data.tables.table import Row, Table
from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError

SUFFIX = ".sequence_1"
_COLUMNS = {SUFFIX: "sentence1", ".sequence_2": "sentence2", ".labels": "label"}


def read_parallel(path: Path) -> Table:
    files = {
        name: path.with_name(path.name.replace(SUFFIX, suffix)) for suffix, name in _COLUMNS.items()
    }
    if not files["label"].exists():
        del files["label"]
    columns = [read_text(file).rstrip().split("\n") for file in files.values()]
    if len(set(map(len, columns))) > 1:
        counts = zip(files.values(), map(len, columns), strict=True)
        raise UserError(
            f"{path.parent}: these files must have a line for each example, but "
            f"{', '.join(f'{file.name} has {count:,}' for file, count in counts)}."
        )
    rows = [Row(*row) for row in enumerate(zip(*columns, strict=True), start=1)]
    return Table(path, list(files), rows)
