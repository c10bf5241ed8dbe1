"""The forms that examples take, and how a table's row gives an example's texts."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from casmas_tf.data.columns import ColumnFinder, Columns, Layout, id_columns, required_column
from casmas_tf.data.suggestions import added_columns
from casmas_tf.data.tables import Row, Table
from casmas_tf.data.words import CLOSING, OPENING
from casmas_tf.errors import UserError
from casmas_tf.kinds.text.data.choices import judged_answers, listed_choices

FORMS = {
    "pair": "pairs of texts",
    "single": "single texts",
    "choice": "a text with alternatives",
    "marked": "pairs with marked words",
}
_QUESTIONS = {"cause": "What was the cause?", "effect": "What happened as a result?"}
_SPAN_KEYS = ("span1_index", "span1_text", "span2_index", "span2_text")
_ROWS_LOOKED_AT = 200


def find_layout(table: Table, finder: ColumnFinder) -> Layout:
    layout = _find(table, finder)
    # A user may write the marks into the texts.
    if finder.form not in ("", layout.form) and (finder.form, layout.form) != ("marked", "pair"):
        raise UserError(
            f"{table.path} has {FORMS[layout.form]}, where {FORMS[finder.form]} are expected. "
            f"{table.listing}"
        )
    return layout


def _find(table: Table, finder: ColumnFinder) -> Layout:
    if (image := finder.image(table)) is not None:
        return _about_picture(table, finder, image)
    single, named = finder.given.text or finder.form == "single", finder.given.first
    if (
        not single
        and not named
        and (
            layout := _choices(table)
            or listed_choices(table, finder)
            or judged_answers(table, finder)
            or _two_spans(table)
        )
    ):
        return layout
    if not single and (pair := finder.pair(table)):
        return _pair(table, *pair)
    parts = [] if named or finder.given.second else finder.text(table)
    if finder.form and not parts and (needed := _familiar_texts(finder.familiar)):
        raise UserError(
            f"{table.path}: cannot tell which columns hold the texts. The model was trained on "
            f"{needed}. {table.listing} Name the columns as --text_column, or a pair's as "
            "--first_column and --second_column."
        )
    if not parts or not (single or _is_the_only_text(table, parts, finder)):
        raise UserError(
            f"{table.path}: cannot tell which columns hold the texts. {table.listing} Give a "
            "column's name or number, from 1, as --text_column. Join several as in "
            "--text_column=2+3, or give a pair as --first_column and --second_column. Give the "
            "label's column as --label_column. If one column is to be written from another, give "
            "--kind=seq2seq."
        )

    def joined(row: Row) -> tuple[str, ...]:
        return (" ".join(table.text(row, at) for at in parts).strip(),)

    return Layout(
        "single", Columns(text="+".join(table.columns[at] for at in parts)), parts, joined
    )


def _about_picture(table: Table, finder: ColumnFinder, image: int) -> Layout:
    parts = finder.text(table) or [required_column(table, "question", "text")]
    if finder.given.first:
        raise UserError("A row with a picture has one text. Name it as --text_column.")
    names = [table.columns[at] for at in parts], table.columns[image]
    label = "" if (answer := table.find(["answer"])) is None else table.columns[answer]
    return Layout(
        "single",
        Columns(text="+".join(names[0]), label=label, image=names[1]),
        parts,
        lambda row: (" ".join(table.text(row, at) for at in parts).strip(),),
    )


def _familiar_texts(columns: Columns) -> str:
    return " and ".join(repr(one) for one in (columns.text, columns.first, columns.second) if one)


def _is_the_only_text(table: Table, texts: Sequence[int], finder: ColumnFinder) -> bool:
    """Returns False if another column of varied sentences could be the second text of a pair."""
    known = {*texts, *id_columns(table, ()), *itertools.chain(*finder.further_inputs(table))}
    known.update(added_columns(table))
    for column in set(range(len(table.columns))) - known:
        values = {str(table.value(row, column)) for row in table.rows[:_ROWS_LOOKED_AT]}
        wordy = sum(len(value.split()) >= 3 for value in values) > len(values) / 2
        if wordy and column != finder.label(table, texts, required=False):
            return False
    return True


def _pair(table: Table, first: int, second: int) -> Layout:
    """With `start1`, `end1`, `start2` and `end2`, as in WiC, those characters are marked."""
    columns = Columns(table.columns[first], table.columns[second])
    ends = [table.find([name]) for name in ("start1", "end1", "start2", "end2")]
    places = [column for column in ends if column is not None]
    if len(places) < len(ends):
        return Layout(
            "pair",
            columns,
            [first, second],
            lambda row: (table.text(row, first), table.text(row, second)),
        )

    def marked(row: Row, text: int, start: int, end: int) -> str:
        whole = table.text(row, text) and table.exact_text(row, text)
        span = [_whole_number(table, row, table.value(row, at)) for at in (start, end)]
        return whole and _mark(table, row, whole, *span)

    return Layout(
        "marked",
        columns,
        [first, second, *places],
        lambda row: (marked(row, first, *places[:2]), marked(row, second, *places[2:])),
    )


def _choices(table: Table) -> Layout | None:
    """As in COPA: a premise, a question or both, and `choice1`, `choice2` and so on."""
    found = (table.find([f"choice{number}", f"option{number}"]) for number in itertools.count(1))
    choices = [at for at in itertools.takewhile(lambda at: at is not None, found) if at is not None]
    stems = (table.find(["premise", "context", "text", "sentence"]), table.find(["question"]))
    stem = [column for column in stems if column is not None]
    if len(choices) < 2 or not stem:
        return None

    def texts(row: Row) -> tuple[str, ...]:
        parts = (table.text(row, column) for column in stem)
        first = " ".join(_QUESTIONS.get(part.lower(), part) for part in parts).strip()
        return first, *(table.text(row, column) for column in choices)

    names = (", ".join(table.columns[at] for at in part) for part in (stem, choices))
    return Layout("choice", Columns(*names), [*stem, *choices], texts)


def _two_spans(table: Table) -> Layout | None:
    """As in WSC: one text, twice, with a noun phrase marked and with a pronoun marked."""
    text, target = table.find(["text"]), table.find(["target"])
    flat = [at for key in _SPAN_KEYS if (at := table.find([key])) is not None]
    first = table.value(table.rows[0], target) if target is not None and table.rows else None
    has_spans = isinstance(first, dict) and _SPAN_KEYS[0] in first
    nested = [target] if target is not None and has_spans else []
    if text is None or not (nested or len(flat) == len(_SPAN_KEYS)):
        return None

    def texts(row: Row) -> tuple[str, ...]:
        if nested:
            spans = table.value(row, nested[0])
            values = [spans.get(key) if isinstance(spans, dict) else None for key in _SPAN_KEYS]
        else:
            values = [table.value(row, column) for column in flat]
        whole = table.text(row, text)
        return tuple(
            whole and _mark_words(table, row, whole, *values[at : at + 2]) for at in (0, 2)
        )

    return Layout("marked", Columns(*[table.columns[text]] * 2), [text, *nested, *flat], texts)


def _mark_words(table: Table, row: Row, text: str, index: Any, phrase: Any) -> str:
    """Marks a phrase. WSC splits words at spaces, so punctuation may be attached to them."""
    words, wanted = list(re.finditer(r"[^ ]+", text)), str(phrase or "").strip()
    first = _whole_number(table, row, index)
    chosen = words[first : first + max(1, len(wanted.split()))]
    start, end = (chosen[0].start(), chosen[-1].end()) if chosen else (len(text), len(text) + 1)
    if wanted and (exact := re.compile(re.escape(wanted), re.IGNORECASE).search(text, start, end)):
        start, end = exact.span()
    return _mark(table, row, text, start, end)


def _mark(table: Table, row: Row, text: str, start: int, end: int) -> str:
    if not start < end <= len(text):
        raise UserError(f"{table.place(row)}: the words to be marked lie outside the text.")
    before, within, after = (
        re.sub(r"(?<=\[)(?=\[)|(?<=\])(?=\])", " ", piece)
        for piece in (text[:start], text[start:end], text[end:])
    )
    marked = f"{before}{OPENING}{within}{CLOSING}{after}"
    return marked.encode(errors="replace").decode().strip()


def _whole_number(table: Table, row: Row, value: Any) -> int:
    if not (found := re.fullmatch(r"\s*([0-9]{1,9})(\.0*)?\s*", str(value))):
        raise UserError(
            f"{table.place(row)}: the place of a marked word must be a whole number from 0, but "
            f"is {str(value)[:40]!r}."
        )
    return int(found[1])
