"""Reads sentences from CoNLL columns, CoNLL-U, parallel files, and tables with lists."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from casmas_tf.data.tables import Row, Table, read_table
from casmas_tf.data.tables.parallel import parallel_files
from casmas_tf.data.text_files import first_lines, plain_name, read_text
from casmas_tf.errors import UserError

COLUMN_SUFFIXES = (".conll", ".conllu", ".iob", ".iob1", ".iob2", ".bio", ".bioes", ".bmes")
LIST_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".arrow")
TOKEN_KEYS = ("tokens", "words")
_TAG_KEYS = ("tags", "ner_tags", "labels", "slots", "ner", "upos", "pos_tags")
_OF_CONLLU = {"upos": 3, "xpos": 4, "feats": 5, "deprel": 7}
_TOKEN_FILE = re.compile(r"(?<![a-z])(words|tokens|sentences|texts?|in|src)(?![a-z])")
_TAG_FILES = ("tags", "out", "tgt", "slots", "labels")
_COMMENT = re.compile(r"#\s*[\w.: -]+\s=(\s|$)|#\s*new(doc|par)\b")
_USUAL_SHARE, _LONGEST_MEAN = 0.8, 300


class Sentence(NamedTuple):
    """`place` names the file and the line, for an error message."""

    tokens: tuple[str, ...]
    tags: tuple[str, ...]
    place: str


def read_sentences(path: Path, tag_column: str, encoding: str) -> list[Sentence]:
    """Reads a file of any of the formats. `tag_column` is the value of `--label_column`."""
    if tags := tag_file(path):
        sentences = _read_parallel(path, tags, encoding)
    elif plain_name(path).suffix.lower() in LIST_SUFFIXES:
        sentences = _read_lists(read_table(path, TOKEN_KEYS, encoding), tag_column)
    else:
        sentences = read_columns(path, tag_column, encoding)
    if not (found := [one for one in sentences if one.tokens]):
        raise UserError(f"{path} has no sentences.")
    return found


def tag_file(path: Path) -> Path | None:
    """If `path` has a sentence on each line, returns the file with its tags, such as seq.out."""
    if not (words := list(_TOKEN_FILE.finditer(path.name))):
        return None
    before, after = path.name[: words[-1].start()], path.name[words[-1].end() :]
    return next(
        filter(Path.is_file, (path.with_name(before + n + after) for n in _TAG_FILES)), None
    )


def looks_tagged(path: Path) -> bool:
    """Judges by the start of a file. Texts that also have a label each count as classification."""
    if plain_name(path).suffix.lower() in LIST_SUFFIXES:
        start = b" ".join(first_lines(path))
        keys = (b"|".join(key.encode() for key in own) for own in (TOKEN_KEYS, _TAG_KEYS))
        has_lists = all(re.search(rb'"(%b)"\s*:\s*\[' % own, start) for own in keys)
        return has_lists and not re.search(rb'"\w*label"\s*:\s*[^\s\[]', start)
    if not (tags := tag_file(path)):
        return has_columns(path)
    pairs = zip(first_lines(path), first_lines(tags), strict=False)
    agree = [len(one.split()) == len(other.split()) for one, other in pairs if len(one.split()) > 1]
    is_labelled = parallel_files(path).get("label", tags) != tags
    return not is_labelled and sum(agree) > _USUAL_SHARE * len(agree)


def has_columns(path: Path) -> bool:
    """Returns whether a file has a token on each line, and empty lines between sentences."""
    if plain_name(path).suffix.lower() in COLUMN_SUFFIXES:
        return True
    lines = [line.split() for line in first_lines(path) if not line.startswith(b"#")]
    sentences = [len(list(own)) for is_full, own in itertools.groupby(lines, bool) if is_full]
    widths = collections.Counter(len(line) for line in lines if line).most_common(1)
    # A short table with a stray empty line must not count.
    fewest = 2 if any(line[-1].startswith((b"B-", b"I-", b"S-")) for line in lines if line) else 5
    return (
        len(sentences) >= fewest
        and 2 <= sum(sentences) / len(sentences) <= _LONGEST_MEAN
        and widths[0][0] > 1
        and widths[0][1] > _USUAL_SHARE * sum(sentences)
    )


def read_columns(path: Path, tag_column: str, encoding: str) -> list[Sentence]:
    """Reads CoNLL columns or CoNLL-U. With a single column, the tags repeat the tokens."""
    blocks = list(_blocks(read_text(path, encoding)))
    widths = collections.Counter(len(row.values) for block in blocks for row in block)
    width = max(widths, key=lambda own: (widths[own], own), default=0)
    # A token may be "#" too, but its line then has the usual columns.
    blocks = [
        list(itertools.dropwhile(lambda r: r.values[0][:1] == "#" and len(r.values) != width, one))
        for one in blocks
    ]
    firsts = [block[0].values[0] for block in blocks if block]
    is_numbered = width > 2 and all(re.fullmatch(r"[01]([-.]\d+)?", first) for first in firsts)
    is_conllu = is_numbered and width == 10
    column = _tag_column(path, tag_column, width, is_conllu) if firsts else 0
    sentences = []
    for block in blocks:
        for row in [row for row in block if len(row.values) != width]:
            raise UserError(
                f"{path}, line {row.number}: expected a token and its tags in {width} columns, as "
                f"in the other lines, but found {len(row.values)}: {' '.join(row.values)[:80]!r}."
            )
        # In CoNLL-U, 3-4 is a written word that stands for two tokens, and 5.1 an omitted one.
        rows = [row for row in block if not is_conllu or row.values[0].isdecimal()]
        if rows:
            tokens, tags = ([row.values[at] for row in rows] for at in (int(is_numbered), column))
            sentences.append(_checked(tokens, tags, f"{path}, line {rows[0].number}"))
    return sentences


def split_line(line: str) -> list[str]:
    """Splits at ASCII spaces alone, since a token may be another kind of space."""
    return re.findall(r"[^ \t]+", line)


def list_in(table: Table, row: Row, column: int) -> list[str]:
    values = table.value(row, column)
    if not isinstance(values, list) or not all(isinstance(one, str | int) for one in values):
        raise UserError(
            f"{table.place(row)}: {table.columns[column]!r} must be a list of texts, but is "
            f"{str(values)[:60]}."
        )
    return [str(one).encode(errors="replace").decode() for one in values]


def _blocks(text: str) -> Iterator[list[Row]]:
    def is_comment(line: str) -> bool:
        is_plain = has_tabs and line.startswith("#") and "\t" not in line
        return (
            is_plain or line.startswith("-DOCSTART-") or bool(_COMMENT.match(line.split("\t")[0]))
        )

    lines, has_tabs = enumerate(text.split("\n"), start=1), text.count("\t") > text.count("\n") / 2
    for is_full, own in itertools.groupby(lines, lambda line: bool(line[1].strip(" \t"))):
        rows = [
            Row(number, line.rstrip(" \t").split("\t") if "\t" in line else split_line(line))
            for number, line in own
            if not is_comment(line)
        ]
        if is_full and rows:
            yield rows


def _tag_column(path: Path, given: str, width: int, is_conllu: bool) -> int:
    if is_conllu and (given.lower() or "upos") in _OF_CONLLU:
        return _OF_CONLLU[given.lower() or "upos"]
    if given and not (given.isdecimal() and 1 < int(given) <= width):
        names = f", or one of {', '.join(_OF_CONLLU)}" if is_conllu else ""
        raise UserError(
            f"--label_column must be a number from 2 to {width}{names} for {path}, but is "
            f"{given!r}."
        )
    return int(given or width) - 1


def _read_parallel(path: Path, tag_path: Path, encoding: str) -> list[Sentence]:
    tokens, tags = (read_text(one, encoding).rstrip().split("\n") for one in (path, tag_path))
    if len(tokens) != len(tags):
        raise UserError(
            f"{path} has {len(tokens):,} lines, but {tag_path.name} has {len(tags):,}. Both must "
            "have a line for each sentence."
        )
    return [
        _checked(split_line(line), split_line(own), f"{path} and {tag_path.name}, line {number}")
        for number, (line, own) in enumerate(zip(tokens, tags, strict=True), start=1)
    ]


def _read_lists(table: Table, tag_column: str) -> list[Sentence]:
    tag_keys = [tag_column] if tag_column else _TAG_KEYS
    tokens, tags = table.find(TOKEN_KEYS), table.find(tag_keys)
    if tokens is None or tags is None:
        raise UserError(
            f"{table.path} needs a list 'tokens' and a list {tag_keys[0]!r} in each row. "
            f"{table.listing} --label_column names another list of tags."
        )
    return [
        _checked(list_in(table, row, tokens), list_in(table, row, tags), table.place(row))
        for row in table.rows
    ]


def _checked(tokens: Sequence[str], tags: Sequence[str], place: str) -> Sentence:
    if len(tokens) != len(tags):
        raise UserError(
            f"{place}: there are {len(tokens)} tokens but {len(tags)} tags. Each token needs one "
            f"tag. The sentence is {' '.join(tokens)[:80]!r}."
        )
    if not all(stripped := tuple(tag.strip() for tag in tags)):
        raise UserError(f"{place}: the token {tokens[stripped.index('')]!r} has an empty tag.")
    return Sentence(tuple(tokens), stripped, place)


def with_tabs(tokens: Sequence[str]) -> str:
    """Joins tokens into a text that splits into them again at its tabs."""
    return "\t".join(token.replace("\t", " ") or " " for token in tokens)
