"""Reads plain text, and splits it into lines, passages and tokens."""

import collections
import dataclasses
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from casmas_tf.data.dataset import Dataset, PublishedSplits
from casmas_tf.data.holdout import SLICE, by_key, complete_splits, content_key
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import find_files, listed, unread_notes
from casmas_tf.data.tables.parallel import parallel_files
from casmas_tf.data.text_files import first_lines, plain_name, read_text
from casmas_tf.errors import UserError
from casmas_tf.files import json_digest
from casmas_tf.settings import DataSettings

END, UNKNOWN = "\n", "<unk>"
SPACES = " \t\u00a0\u3000"
PUNCTUATION = '[.,;:!?()"\u201c\u201d]'

_USUAL_SHARE = 0.8
_SUFFIXES = (".txt", ".tokens", ".raw", ".text", ".md", "")
_PASSAGE_CHARACTERS, _FEWEST_PASSAGES, _FEWEST_LINES = 5000, 20, 3
_MOST_LINES_TOGETHER, _FEWEST_PARAGRAPHS = 30, 10
_PIECE_OF_A_LINE = re.compile(rf".{{1,{_PASSAGE_CHARACTERS}}}(?=\s|$)|.{{1,{_PASSAGE_CHARACTERS}}}")


@dataclasses.dataclass(frozen=True)
class Corpus(Dataset):
    """Each split is a list of lines, in the order of the text."""

    kind = "language"

    splits: Mapping[str, Sequence[str]]

    def content_of(self, example: str) -> str:
        return content_key(example)


def corpus_files(source: Source) -> dict[str, list[Path]]:
    if source.path is None or source.entry or source.part:
        raise UserError(f"A language model learns from a whole file or folder, not {source.name}.")
    return find_files(source.path, data_in=_texts_in)


def looks_plain(path: Path) -> bool:
    """Returns whether a file may be running text, and not a table."""
    is_text = path.is_file() and plain_name(path).suffix.lower() in _SUFFIXES
    if not is_text or parallel_files(path):
        return False
    lines = [line.strip() for line in first_lines(path) if line.strip()]

    def is_usual(mark: bytes, count: int) -> bool:
        return sum(line.count(mark) == count for line in lines) > _USUAL_SHARE * len(lines)

    has_marks = not all(is_usual(mark, 0) for mark in (b"\t", b"|", b'":', b"__label__"))
    has_commas = any(is_usual(mark, count) for mark in (b",", b";") for count in range(1, 10))
    return not (has_marks or has_commas)


def read_files(source: Source, encoding: str) -> PublishedSplits:
    """Returns the lines of each published split. A very long line is cut into several."""
    files, splits = corpus_files(source), {}
    for split, paths in files.items():
        text = "\n".join(read_text(path, encoding).strip("\n") for path in paths)
        if not text.strip():
            raise UserError(f"{paths[0]} is empty.")
        splits[split] = [
            piece for line in text.split("\n") for piece in _PIECE_OF_A_LINE.findall(line) or [""]
        ]
    origins = {split: paths[0].name for split, paths in files.items()}
    notes = unread_notes(source.path, itertools.chain(*files.values()), _texts_in)
    return PublishedSplits(splits, origins, json_digest(splits), notes)


def load_corpus(source: Source, settings: DataSettings) -> Corpus:
    read = read_files(source, settings.encoding)
    if "train" not in (splits := read.splits):
        raise UserError(f"{source.path} has no training file, such as train.txt.")
    if settings.data_version > 1:
        splits = {
            s: [unicodedata.normalize("NFC", one) for one in own] for s, own in splits.items()
        }
    lines, origins = complete_splits(
        splits, read.origins, settings, lambda rows, missing: _assign(rows, missing, settings)
    )
    if len(lines["train"]) < _FEWEST_LINES or not all(lines.values()):
        raise UserError(f"{source.name} has too few lines of text to learn from and to hold out.")
    if settings.data_version == 1:
        origins = {split: own.replace(SLICE, "the end of ") for split, own in origins.items()}
    return Corpus(source, lines, origins, read.fingerprint, reading_notes=read.notes)


def _assign(lines: Sequence[str], missing: Sequence[str], settings: DataSettings) -> list[str]:
    """Holds out paragraphs by their content, so that adding or reordering text moves no other."""
    if settings.data_version == 1:
        size = math.ceil(settings.holdout_share * len(lines))
        held = [split for split in reversed(missing) for _ in range(size)]
        return (["train"] * len(lines) + held)[-len(lines) :]
    keys, copies = list[str](), collections.Counter[str]()
    for paragraph in _paragraphs(lines):
        # Repetition is part of a language, so each copy is drawn by itself.
        copies[content := content_key("".join(paragraph))] += 1
        keys += [f"{copies[content]} {json_digest(content)}"] * len(paragraph)
    return by_key(keys, missing, settings)


def _paragraphs(lines: Sequence[str]) -> list[list[str]]:
    """Cuts after empty lines. A long paragraph, or a text with few, is cut into its lines."""
    paragraphs = list[list[list[str]]]()  # Each line has the empty lines that follow it.
    for at, line in enumerate(lines):
        if at and not line.strip():
            paragraphs[-1][-1].append(line)
        elif at and lines[at - 1].strip():
            paragraphs[-1].append([line])
        else:
            paragraphs.append([[line]])
    most = _MOST_LINES_TOGETHER if len(paragraphs) >= _FEWEST_PARAGRAPHS else 1
    return [
        piece
        for paragraph in paragraphs
        for piece in (paragraph if len(paragraph) > most else [list(itertools.chain(*paragraph))])
    ]


def passages_of(lines: Sequence[str]) -> Iterator[str]:
    """Joins lines into the passages that are scored, each from a fresh state."""
    size = min(_PASSAGE_CHARACTERS, sum(map(len, lines)) // _FEWEST_PASSAGES)
    passage, length = list[str](), 0
    for line in lines:
        passage.append(line)
        if (length := length + len(line)) >= size:
            yield END.join(passage)
            passage, length = [], 0
    if passage:
        yield END.join(passage)


def tokens_of(text: str, unit: str, splits_punctuation: bool) -> list[str]:
    """Splits a text as an export does. `END` follows every line.

    >>> tokens_of("Yes, it is", "words", True), tokens_of("a b", "characters", False)
    (['Yes', ',', 'it', 'is', '\\n'], ['a', ' ', 'b', '\\n'])
    """
    if unit == "characters":
        return [*text, END]
    text = re.sub(PUNCTUATION, r" \g<0> ", text) if splits_punctuation else text
    return [*re.findall(f"{END}|[^{SPACES}{END}]+", text), END]


def _texts_in(folder: Path) -> list[Path]:
    files = (file for file in listed(folder) if file.is_file())
    return [file for file in files if plain_name(file).suffix.lower() in _SUFFIXES]
