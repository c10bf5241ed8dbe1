"""Which files of a task's folder hold which split, and what its `task.toml` says."""

import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from casmas_tf.data.tables import SUFFIXES, Row, Table
from casmas_tf.data.tables.parallel import class_files, parallel_files
from casmas_tf.data.tables.passages import race_files
from casmas_tf.data.text_files import plain_name, read_text
from casmas_tf.errors import UserError, abridged, suggestion
from casmas_tf.settings.data import OF_ONE_TASK

SPLITS = ("train", "validation", "test")
TEXT_KEYS = (*SPLITS, *OF_ONE_TASK)
EXPLANATION_FILES = "cose_*.jsonl"
"""CoS-E's files, which add to the questions of CommonsenseQA, and are no split themselves."""

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "validate", "valid", "val", "dev", "trial"},
    "test": {"test", "testing"},
}
_NOT_DATA = (".", "~", "readme", "licen", "dataset_info", "dataset_dict", "state.json")
_SHARD = re.compile(r"-\d+-of-(\d+)(-[0-9a-f]+)?(?=\.)")
_PUBLISHED_TEST_FILES = ("TREC_10.label",)


def tables_in(folder: Path) -> list[Path]:
    columns = {file: parallel_files(file) for file in listed(folder)}
    labels = {own["label"] for own in columns.values() if "label" in own}
    return [
        file
        for file in columns
        if (suffix := plain_name(file).suffix.lower()) in SUFFIXES
        or split_named(suffix[1:])  # As in stsa.binary.train.
        or columns[file]
        if file not in labels and not (file.match(EXPLANATION_FILES) and len(columns) > 1)
    ]


def listed(folder: Path) -> list[Path]:
    """Returns what a folder holds, except hidden files and notes such as a README."""
    try:
        return [
            one for one in sorted(folder.iterdir()) if not one.name.lower().startswith(_NOT_DATA)
        ]
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}.") from None


def splits_in_name(file: Path) -> list[str]:
    named = set(map(split_named, [*_words(file), plain_name(file).suffix[1:]]))
    if file.name in _PUBLISHED_TEST_FILES:
        return ["test"]
    return [split for split in SPLITS if split in named]


def find_files(
    path: Path,
    preferred: str = "",
    *,
    data_in: Callable[[Path], list[Path]] = tables_in,
    splits_of: Callable[[Path], list[str]] = splits_in_name,
    joined: Callable[[list[Path]], bool] = lambda files: False,
) -> dict[str, list[Path]]:
    """The file of each published split, or its shards. A single file counts as "train".

    Args:
        preferred: A word that picks among a split's files, as "matched" does in MNLI.
        data_in: Lists the files of a folder that may hold a split.
        splits_of: Returns the splits that a file's name mentions.
        joined: Whether several files that are not shards make up one split.
    """
    if not path.is_dir():
        return {"train": [path]}
    told = read_task_file(path, TEXT_KEYS)
    files = {split: [path / told[split]] for split in SPLITS if split in told}
    tables = [file for file in data_in(path) if [file] not in files.values()]
    folders = [inner for inner in sorted(path.glob("[!.]*")) if inner.is_dir()]
    if not files and not tables and len(folders) == 1 and not split_named(folders[0].name):
        tables = data_in(folders[0])  # As data/ in a Hugging Face repository.
    for split in [split for split in SPLITS if split not in files]:
        named = [file for file in tables if splits_of(file) == [split]]
        if split == "test" and "train" in files:  # As Prodigy and spaCy call held-out rows.
            named = named or [file for file in tables if _is_for_evaluation(file, splits_of)]
        own = [one for one in folders if split_named(one.name) == split]
        inner = [
            f
            for one in own
            for f in ([one] if class_files(one) or race_files(one) else data_in(one))
        ]
        if found := named or inner:
            chosen = [file for file in found if preferred in _words(file)]
            files[split] = found if joined(found) else _one_or_shards(split, chosen or found)
    if not files and len(tables) == 1 and not _has_classes(path, tables):
        files["train"] = tables
    if not files and race_files(path):
        files["train"] = [path]
    if not files and (texts := class_files(path)) and not any(map(_is_split_file, texts)):
        files["train"] = [path]
    if not files:
        held = ", ".join(file.name for file in sorted(path.iterdir())[:10]) or "nothing"
        raise UserError(
            f"{path} has no files named for a split, such as train.tsv, dev.csv or test.jsonl. "
            f'It holds {held}. Rename them, or write train = "FILE" in a task.toml there.'
        )
    return {split: files[split] for split in SPLITS if split in files}


def unread_notes(
    path: Path | None,
    read: Iterable[Path],
    data_in: Callable[[Path], list[Path]] = tables_in,
    partner_of: Callable[[Path], Path | None] = lambda file: None,
) -> list[str]:
    """Returns a note if a task's folder holds files that look like data, but were not `read`.

    Args:
        partner_of: Returns a further file that is read together with a file.
    """
    if path is None or not path.is_dir():
        return []
    read = set(read)
    partners = {one for file in read for one in (partner_of(file), *parallel_files(file).values())}
    named = [file for file in listed(path) if file.is_file() and splits_in_name(file)]
    unused = {*data_in(path), *named} - read - partners
    unread = sorted(file.name for file in unused if not file.match(EXPLANATION_FILES))
    if not unread or read == {path}:
        return []
    return [
        f"These files are not read: {abridged(unread, 10)}. To "
        f'use one as a split, write for example test = "{unread[0]}" in a task.toml there.'
    ]


def _has_classes(folder: Path, tables: Sequence[Path]) -> bool:
    """A lone text file beside a folder for each class is a note, and not the data."""
    return tables[0].suffix == ".txt" and bool(class_files(folder))


def _is_for_evaluation(file: Path, splits_of: Callable[[Path], list[str]]) -> bool:
    return not splits_of(file) and bool({"eval", "evaluation"} & {*map(str.lower, _words(file))})


def _is_split_file(file: Path) -> bool:
    return bool(split_named(file.stem))


def split_named(word: str) -> str:
    """Returns the split that a word stands for, or "".

    >>> split_named("Dev"), split_named("other")
    ('validation', '')
    """
    return next((name for name, usual in _SPLIT_WORDS.items() if word.lower() in usual), "")


def split_of_row(table: Table, row: Row, column: int | None) -> str:
    """The split that a row's `split` column gives it, if any."""
    word = "" if column is None else table.text(row, column)
    if word and not split_named(word):
        raise UserError(
            f"{table.place(row)}: the split must be train, validation or test, but is {word!r}."
        )
    return split_named(word)


def _words(file: Path) -> list[str]:
    return re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", plain_name(file).stem)


def _one_or_shards(split: str, files: list[Path]) -> list[Path]:
    folder, shard = files[0].parent, _SHARD.search(files[0].name)
    if len({_SHARD.sub("", file.name) for file in files}) > 1:
        raise UserError(
            f"{folder} has several files that could be the {split} split: "
            f"{', '.join(file.name for file in files)}. Choose one in a task.toml there, "
            f'as in {split} = "{files[0].name}".'
        )
    if shard and int(shard[1]) != len(files):
        raise UserError(
            f"{folder} has {len(files)} files of the {split} split, but {files[0].name} is one of "
            f"{int(shard[1])}. Add the others, or name one in a task.toml there."
        )
    return files


def read_task_file(folder: Path, keys: Sequence[str] | None) -> dict[str, str]:
    """Reads the folder's `task.toml`. If `keys` is given, any other key is an error."""
    path = folder / "task.toml"
    if not path.exists():
        return {}
    try:
        told = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f'{path}: {error}. Expected lines like label_column = "verdict".') from None
    for key, value in told.items():
        if keys and key not in keys:
            raise UserError(
                f"{path}: unknown key {key!r}.{suggestion(key, keys)} "
                f"The keys are {', '.join(keys)}."
            )
        if not isinstance(value, str):
            raise UserError(f"{path}: {key} must be text in quotes, but is {value!r}.")
    return told
