"""Reads texts with character spans, as doccano, Label Studio and Prodigy export them."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from casmas_tf.data.questions import Questions
from casmas_tf.data.suggestions import GUESS, RANDOM, REASON, TYPICAL, UNCERTAIN
from casmas_tf.data.tables import Row, Table
from casmas_tf.data.tables.nested_fields import unpacked
from casmas_tf.data.token_rules import Splitter
from casmas_tf.data.words import COMPOSING
from casmas_tf.errors import UserError, abridged
from casmas_tf.kinds.tagging.data.schemes import OUTSIDE
from casmas_tf.kinds.tagging.data.sentences import Sentence

_SPAN_KEYS = ("spans", "entities", "annotations", "completions", "label", "labels", "ner")
# The finest rules, since a span may begin or end at any hyphen or apostrophe.
_RULES = {
    "tokenizer": COMPOSING,
    "splits_hyphens": True,
    "splits_clitics": False,
    "splits_apostrophes": True,
}


class _Span(NamedTuple):
    """`text` is what the file says that the span covers, if it says so."""

    start: int
    end: int
    label: str
    text: str | None = None


def span_column(table: Table, given: str) -> int | None:
    """Returns the column that holds character spans in some row, if the table has one."""
    for column in (
        at for name in ([given] if given else _SPAN_KEYS) for at in table.all_named(name)
    ):
        for row in table.rows:
            if isinstance(listed := unpacked(table.value(row, column)), list) and listed:
                if any(map(_is_span, listed)):
                    return column
                if not isinstance(listed[0], dict):
                    break
    return None


def read_annotations(
    table: Table, column: int, text_column: str
) -> tuple[list[Sentence], list[str]]:
    """Returns the sentences with tags in BIO, and notes on the rows and spans that are left out."""
    split, sentences = Splitter(_RULES), []
    left_out = collections.defaultdict[str, list[int]](list)
    _require_review(table, column)
    for row in table.rows:
        text, place = _text_of(table, row, text_column), table.place(row)
        try:
            spans = _spans_in(table, row, column)
        except (LookupError, TypeError, ValueError):
            raise UserError(
                f"{place}: each span needs a start, an end and a label, but "
                f"{table.columns[column]!r} is {str(table.value(row, column))[:80]}."
            ) from None
        if spans is None:
            left_out["rows that nobody has annotated and accepted"].append(row.number)
            continue
        pieces = split(text)
        kept = _without_overlaps(_in_code_points(spans, text, pieces, place))
        if lost := len({*spans}) - len(kept):
            left_out["spans that overlap a longer one"] += [row.number] * lost
        sentence = _tagged(text, pieces, kept, place)
        sentences.append(sentence._replace(suggested_as=_reason_of(table, row)))
    return sentences, [
        f"{table.path.name}: left out {len(rows):,} {what} ({table.unit} {abridged(rows)})."
        for what, rows in left_out.items()
    ]


def with_texts(table: Table, text_column: str) -> Questions:
    """Returns an export's rows for `predict`, with each text in a plain column."""
    kept = [at for at, name in enumerate(table.columns) if name != "text"]
    rows = [
        Row(row.number, [*(table.value(row, at) for at in kept), _text_of(table, row, text_column)])
        for row in table.rows
    ]
    columns = [*(table.columns[at] for at in kept), "text"]
    return Questions(dataclasses.replace(table, columns=columns, rows=rows), len(kept))


def _text_of(table: Table, row: Row, text_column: str) -> str:
    """Label Studio keeps the text under `data`, and older versions of doccano as `data`."""
    names = [text_column] if text_column else ["text", "sentence", "content"]
    column = table.find([*names, "data"])
    value = None if column is None else table.value(row, column)
    if isinstance(value, dict):
        texts = [value[name] for name in names if name in value] or list(value.values())
        if len(texts) == 1 or any(name in value for name in names):
            return table.exact_text(Row(row.number, texts[:1]), 0)
    elif column is not None:
        return table.exact_text(row, column)
    raise UserError(f"{table.place(row)} has no {names[0]!r}. Name the text with --text_column.")


def _reason_of(table: Table, row: Row) -> str:
    """Both tools export the further fields of a suggested row, and Label Studio under `data`."""
    column = table.find([REASON, "data"])
    value = None if column is None else table.value(row, column)
    reason = value.get(REASON) if isinstance(value, dict) else value
    return reason if reason in (RANDOM, TYPICAL, UNCERTAIN) else ""


def _require_review(table: Table, column: int) -> None:
    """doccano's export adds `Comments`. Without them, these may be the guesses as written."""
    guess = table.find([GUESS]) if table.all_named(REASON) else None
    if guess is None or table.all_named("comments"):
        return
    pairs = [(table.value(row, column), table.value(row, guess)) for row in table.rows]
    if all(spans == guessed for spans, guessed in pairs if isinstance(guessed, list)):
        raise UserError(
            f"The spans in {table.path} are a model's own guesses. Import the file into doccano, "
            "correct them, and give the export of the approved rows."
        )


def _is_span(item: Any) -> bool:
    if not isinstance(item, dict):
        return isinstance(item, list) and list(map(type, item)) == [int, int, str]
    if isinstance(results := item.get("result"), list):
        return any(isinstance(one, dict) and _is_span(one.get("value")) for one in results)
    return bool({"start", "start_offset"} & {*item} and {"label", "labels", "type"} & {*item})


def _spans_in(table: Table, row: Row, column: int) -> list[_Span] | None:
    """Returns None for a row that Prodigy has not accepted, or that Label Studio has skipped."""
    answer, listed = table.find(["answer"]), unpacked(table.value(row, column)) or []
    if answer is not None and table.value(row, answer) in ("reject", "ignore"):
        return None
    if table.value(row, column) is None and _reason_of(table, row):  # It is still to be labelled.
        return None
    if table.columns[column] in ("annotations", "completions") and table.all_named("data"):
        if not (done := [one for one in listed if not one.get("was_cancelled")]):
            return None
        values = (result.get("value") for result in done[-1]["result"])  # The latest one counts.
        listed = list(filter(_is_span, values))
    return list(map(_span, listed))


def _span(item: Any) -> _Span:
    if not isinstance(item, Mapping):
        start, end, label = item
        return _Span(int(start), int(end), str(label).strip())
    start, end = (int(item.get(key, item.get(f"{key}_offset"))) for key in ("start", "end"))
    label = item["labels"][0] if item.get("labels") else item.get("label", item.get("type"))
    if label is None:
        raise ValueError
    return _Span(start, end, str(label).strip(), item.get("text"))


def _in_code_points(
    spans: Sequence[_Span], text: str, pieces: Sequence[tuple[int, int]], place: str
) -> list[_Span]:
    """A browser counts an emoji twice, and may count CR LF once. The count that fits is taken."""
    starts, ends = {start for start, _ in pieces}, {end for _, end in pieces}
    best: tuple[int, list[_Span]] | None = None
    for places in _ways_to_count(text):
        if not all(0 <= span.start < span.end < len(places) for span in spans):
            continue
        moved = [one._replace(start=places[one.start], end=places[one.end]) for one in spans]
        if all(
            one.text is None or _squeezed(text[one.start : one.end]) == _squeezed(one.text)
            for one in moved
        ):
            fit = sum((one.start in starts) + (one.end in ends) for one in moved)
            best = (fit, moved) if best is None or fit > best[0] else best
    if best is None:
        raise UserError(
            f"{place}: the offsets of the spans do not fit the text of {len(text):,} characters: "
            f"{', '.join(f'{one.label} from {one.start} to {one.end}' for one in spans[:5])}."
        )
    return best[1]


def _ways_to_count(text: str) -> Iterator[Sequence[int]]:
    """Yields the code point that each offset stands for, under each way to count."""
    yield range(len(text) + 1)
    if "\r\n" in text or max(text, default="") > "\uffff":
        for wide, returns in ((2, 1), (1, 0), (2, 0)):
            sizes = (wide if one > "\uffff" else returns if one == "\r" else 1 for one in text)
            yield [at for at, size in enumerate(sizes) for _ in range(size)] + [len(text)]


def _squeezed(text: str) -> str:
    """Label Studio quotes a line break as a backslash and n."""
    return re.sub(r"\s|\\n", "", text)


def _without_overlaps(spans: Sequence[_Span]) -> list[_Span]:
    kept = list[_Span]()
    for span in sorted(spans, key=lambda one: (one.start - one.end, one.start)):
        if all(span.end <= other.start or other.end <= span.start for other in kept):
            kept.append(span)
    return kept


def _tagged(
    text: str, pieces: Sequence[tuple[int, int]], spans: Sequence[_Span], place: str
) -> Sentence:
    """A token is cut where a span begins or ends inside it."""
    owners = {at: span for span in spans for at in range(span.start, span.end)}
    tokens, tags, previous = [], [], None
    for start, end in pieces:
        for span, places in itertools.groupby(range(start, end), owners.get):
            tokens.append("".join(text[at] for at in places))
            tags.append(f"{'I' if span is previous else 'B'}-{span.label}" if span else OUTSIDE)
            previous = span
    return Sentence(tuple(tokens), tuple(tags), place)
