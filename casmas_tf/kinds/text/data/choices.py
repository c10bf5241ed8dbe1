"""Questions whose alternatives are a list, with a passage, a book's facts or an explanation."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from casmas_tf.data.columns import ColumnFinder, Columns, Layout, id_columns
from casmas_tf.data.split_files import EXPLANATION_FILES
from casmas_tf.data.tables import Row, Table, read_table
from casmas_tf.data.tables.nested_fields import unpacked
from casmas_tf.data.text_files import read_text
from casmas_tf.data.words import words_of
from casmas_tf.errors import UserError

JUDGED_ANSWERS = "question, passage"
"""What the first text is made of if each answer to a question is judged alone, as in MultiRC."""

USUAL_BOOK = "openbook.txt"

_PASSAGES = ("article", "passage", "context")
_FACTS, _FACTS_A_QUESTION = "(facts)", 3


class Book:
    """Finds the facts that link a question to an alternative, as Aristo's retrieval solver does."""

    def __init__(self, facts: Sequence[str]) -> None:
        self._facts, self._holders = facts, collections.defaultdict(list)
        for place, fact in enumerate(facts):
            for stem in content_stems(fact):
                self._holders[stem].append(place)

    def facts_for(self, question: str, alternatives: Sequence[str]) -> list[str]:
        """Facts that share words with both the question and an alternative come first."""
        asked = content_stems(question)
        scores, linked = self._scores(asked), collections.defaultdict[int, float](float)
        for alternative in alternatives:
            for place, score in self._scores(content_stems(alternative) - asked).items():
                linked[place] = max(linked[place], score)
        ranked = sorted(scores, key=lambda at: (not linked[at], -scores[at] - linked[at], at))
        return [self._facts[place] for place in ranked[:_FACTS_A_QUESTION]]

    def _scores(self, stems: set[str]) -> dict[int, float]:
        """Sums the inverse document frequencies of the stems that each fact has."""
        scores = collections.defaultdict[int, float](float)
        for holders in (self._holders.get(stem, ()) for stem in sorted(stems)):
            for place in holders:
                scores[place] += math.log(1 + len(self._facts) / len(holders)) ** 2
        return scores


def content_stems(text: str) -> set[str]:
    """Returns the first five letters of each word, without a final s.

    >>> sorted(content_stems("Bees pollinate; a bee is pollinating."))
    ['a', 'bee', 'i', 'polli']
    """
    return {word.removesuffix("s")[:5] for word in words_of(text) if word.isalnum()}


def listed_choices(table: Table, finder: ColumnFinder) -> Layout | None:
    """As in RACE, OpenBookQA and CommonsenseQA. The question comes first, so it is never cut."""
    question, listed = table.find(["question", "question_stem"]), table.find(["choices", "options"])
    if question is None or not table.rows:
        return None
    holder = question if listed is None else listed
    if (count := len(_alternatives(table.value(table.rows[0], holder)))) < 2:
        return None
    passage, book = table.find(_PASSAGES), _book(table, finder)
    explained, explanation = _explanations(table, finder)

    def texts(row: Row) -> tuple[str, ...]:
        if not row.values:
            return ("",) * (count + 1)
        if len(own := _alternatives(table.value(row, holder))) != count:
            raise UserError(
                f"{table.place(row)} has {len(own)} alternatives, but the first question has "
                f"{count}. All questions of a task must have equally many."
            )
        stem = table.value(row, question)
        stem = stem.get("stem") if isinstance(stem, dict) else stem
        stem, *own = (table.item_text(row, holder, item) for item in (stem, *own))
        parts = [stem, explanation(row), "" if passage is None else table.text(row, passage)]
        parts += book.facts_for(stem, own) if book else []
        return " ".join(filter(None, parts)), *own

    read = [at for at in dict.fromkeys((question, passage)) if at is not None]
    first = ", ".join([*(table.columns[at] for at in read), *([_FACTS] if book else [])])
    # The questions about one passage are held out together.
    groups = ("passage_id", *(_PASSAGES if finder.data_version > 1 else ()))
    label, group = (
        next((name for name in names if table.all_named(name)), "")
        for names in (("answerKey", "label", "answer"), groups)
    )
    columns = Columns(first, table.columns[holder], label, group=group, explanation=explained)
    return Layout("choice", columns, [*read, holder, *table.all_named(explained)], texts)


def judged_answers(table: Table, finder: ColumnFinder) -> Layout | None:
    """As in MultiRC, where any number of a question's answers may be right."""
    question, passage, answer = (table.find([name]) for name in ("question", "passage", "answer"))
    is_expected = table.all_named("question_idx") or finder.familiar.first == JUDGED_ANSWERS
    if question is None or passage is None or answer is None or not is_expected:
        return None

    def texts(row: Row) -> tuple[str, ...]:
        first = f"{table.text(row, question)} {table.text(row, passage)}".strip()
        return first, table.text(row, answer) or "-"  # MultiRC has a few empty answers.

    columns = Columns(JUDGED_ANSWERS, "answer", group="passage_idx")
    return Layout("pair", columns, [question, passage, answer], texts)


def _alternatives(value: Any) -> list[Any]:
    """Reads ["a", "b"], [{"text": "a"}, ...] and {"text": ["a", "b"]}, also inside "choices"."""
    if isinstance(value := unpacked(value), dict):
        return _alternatives(value.get("choices", value.get("text")))
    listed = value if isinstance(value, list) else []
    return [one.get("text") if isinstance(one, dict) else one for one in listed]


def _book(table: Table, finder: ColumnFinder) -> Book | None:
    path = Path(finder.book).expanduser() if finder.book else table.path.with_name(USUAL_BOOK)
    if finder.form and not finder.familiar.first.endswith(_FACTS):
        return None
    may_look_beside = finder.in_folder or finder.familiar.first.endswith(_FACTS)
    if finder.book or (may_look_beside and path.exists()):
        return _read_book(read_text(path, finder.encoding), path)
    if finder.form:
        raise UserError(f"{table.path}: the model reads a book's facts. Give that file as --book.")
    return None


@functools.lru_cache(1)
def _read_book(text: str, path: Path) -> Book:
    if not (facts := [fact for line in text.split("\n") if (fact := line.strip().strip('"'))]):
        raise UserError(f"{path} is empty. A book has one fact on each line.")
    return Book(facts)


def _explanations(table: Table, finder: ColumnFinder) -> tuple[str, Callable[[Row], str]]:
    """Reads the column that `--explanation_column` names, or else CoS-E's files, joined by id."""
    name = finder.given.explanation or (finder.familiar.explanation if finder.form else "")
    if not name:
        return "", lambda row: ""
    if (column := table.find([name])) is not None:
        return name, lambda row: table.text(row, column)
    found, key = dict[str, str](), "open-ended" if name == "explanation" else name
    for path in sorted(table.path.parent.glob(EXPLANATION_FILES)):
        other = read_table(path, (), finder.encoding)
        for row in other.rows:
            record = dict(zip(other.columns, row.values, strict=False))
            if isinstance(own := record.get("explanation"), dict) and key in own:
                found[str(record.get("id"))] = str(own[key])
    if not found or not (ids := id_columns(table, ())):
        raise UserError(
            f"{table.path} has no column {name!r} (named by --explanation_column), and no file "
            f"{EXPLANATION_FILES} beside it has that. {table.listing}"
        )

    def joined(row: Row) -> str:
        if (own := table.text(row, ids[0])) not in found:
            raise UserError(f"{table.place(row)}: there is no explanation for the id {own!r}.")
        return found[own]

    return name, joined
