"""Reads tagged sentences from a table: a sentence in each row, or a token in each row."""

import itertools
from collections.abc import Iterator

from casmas_tf.data.columns import required_column
from casmas_tf.data.questions import Questions
from casmas_tf.data.tables import Row, Table
from casmas_tf.data.tables.nested_fields import unpacked
from casmas_tf.errors import UserError
from casmas_tf.kinds.tagging.data.schemes import fits_a_scheme
from casmas_tf.kinds.tagging.data.sentences import Sentence, checked, split_line

TOKEN_KEYS = ("tokens", "words")
_TOKENS = (*TOKEN_KEYS, "token", "word")
_TEXTS = ("text", "sentence")
_TAGS = (
    "tags",
    "ner_tags",
    "labels",
    "slots",
    "ner",
    "upos",
    "pos_tags",
    "tag",
    "ner_tag",
    "label",
    "pos",
)
_SENTENCES = ("sentence_id", "sent_id", "sentence_idx", "sentence_number", "sentence", "sent", "id")
_DOCUMENTS = ("document_id", "doc_id", "document")
HEADER_NAMES = (*_TOKENS, *_TEXTS, *_TAGS)


def has_tags(table: Table, tag_column: str) -> bool:
    """Judges by the first rows. Sentences that also have a label each count as classification."""
    tokens, tags = _token_column(table), table.find([tag_column] if tag_column else _TAGS)
    if tokens is None or tags is None or not table.rows:
        return False
    if _has_lists(table, tokens):
        label = [at for at, name in enumerate(table.columns) if name.lower().endswith("label")]
        is_labelled = not tag_column and not all(_has_lists(table, at) for at in label)
        return _has_lists(table, tags) and not is_labelled
    if _sentence_keys(table, tokens):
        return True
    pairs = [[str(table.value(row, at)).split() for at in (tokens, tags)] for row in table.rows]
    aligned = (len(one) == len(own) > 1 and all(map(fits_a_scheme, own)) for one, own in pairs)
    return 2 * sum(aligned) > len(pairs)


def read_sheet(table: Table, tag_column: str, *, needs_tags: bool) -> list[Sentence]:
    """Without a column of tags, the tags repeat the tokens."""
    tokens, tags = _token_column(table), table.find([tag_column] if tag_column else _TAGS)
    if tag_column and needs_tags:
        tags = required_column(table, tag_column, "label")
    if tokens is None or (tags is None and needs_tags):
        raise UserError(
            f"{table.path} needs a list 'tokens' and a list 'tags' in each row, or a 'text' with "
            f"its 'spans', or the columns 'sentence_id', 'token' and 'tag'. {table.listing} "
            "--label_column names another column of tags."
        )
    columns = (tokens, tokens if tags is None else tags)

    def texts(rows: list[Row], column: int) -> list[str]:
        return [table.text(row, column) for row in rows]

    if groups := token_rows(table):
        return [
            checked(texts(rows, columns[0]), texts(rows, columns[1]), table.place(rows[0]))
            for rows in groups
        ]
    return [
        checked(
            list_in(table, row, columns[0]),
            list_in(table, row, columns[1]),
            table.place(row),
            weight,
        )
        for row, weight in table.weighted_rows
    ]


def token_rows(table: Table) -> list[list[Row]]:
    """If the table has a token in each row, returns the rows of each sentence."""
    tokens = _token_column(table)
    if tokens is None or not (keys := _sentence_keys(table, tokens)):
        return []
    groups = itertools.groupby(zip(keys, table.rows, strict=True), lambda one: one[0])
    return [[row for _, row in rows] for _, rows in groups]


def joined(table: Table, groups: list[list[Row]]) -> Questions:
    """Returns a row for each sentence, with its ids and the list of its tokens."""
    tokens, ids = _token_column(table), _id_columns(table)
    assert tokens is not None
    rows = [
        Row(
            own[0].number,
            [*(table.value(own[0], at) for at in ids), [table.text(r, tokens) for r in own]],
        )
        for own in groups
    ]
    return Questions(
        Table(table.path, [*(table.columns[at] for at in ids), "tokens"], rows), len(ids)
    )


def unread_tags(table: Table, tag_column: str) -> list[str]:
    """Returns a note if the table has several columns of tags."""
    named = [table.columns[at] for name in _TAGS for at in table.all_named(name)]
    if tag_column or len(named) < 2:
        return []
    others = " or ".join(map(repr, named[1:]))
    return [f"The tags are read from {named[0]!r}, and not from {others}. --label_column chooses."]


def list_in(table: Table, row: Row, column: int) -> list[str]:
    """Reads a list, or a text that spells one or has spaces between its items."""
    values = unpacked(table.value(row, column))
    if values is None or isinstance(values, str):
        return split_line(table.text(row, column))
    if not isinstance(values, list) or not all(isinstance(one, str | int) for one in values):
        raise UserError(
            f"{table.place(row)}: {table.columns[column]!r} must be a list of texts, but is "
            f"{str(values)[:60]}."
        )
    return [str(one).encode(errors="replace").decode() for one in values]


def _token_column(table: Table) -> int | None:
    return table.find([*_TOKENS, *_TEXTS])


def _has_lists(table: Table, column: int) -> bool:
    return any(isinstance(unpacked(table.value(row, column)), list) for row in table.rows[:5])


def _sentence_keys(table: Table, tokens: int) -> list[object]:
    """Returns what tells each row's sentence from the next. A list of single words has nothing."""
    if table.find(_TOKENS) != tokens or _has_lists(table, tokens):
        return []
    if 2 * sum(" " in str(table.value(row, tokens)).strip() for row in table.rows) > len(
        table.rows
    ):
        return []
    keys: list[object] = list(_keys(table))
    return keys if 1 < len(set(keys)) <= len(keys) / 2 or _has_one_sentence(table, keys) else []


def _has_one_sentence(table: Table, keys: list[object]) -> bool:
    return len(set(keys)) == 1 and table.find(_SENTENCES) is not None


def _id_columns(table: Table) -> list[int]:
    return [at for names in (_DOCUMENTS, _SENTENCES) if (at := table.find(names)) is not None]


def _keys(table: Table) -> Iterator[tuple[str, ...]]:
    """An empty id continues its sentence. Without ids, an empty row or line ends one."""
    if not (columns := _id_columns(table)):
        yield from ((str(row.number - at),) for at, row in enumerate(table.rows))
        return
    key = ("",) * len(columns)
    for row in table.rows:
        yield (
            key := tuple(table.text(row, at) or old for at, old in zip(columns, key, strict=True))
        )
