"""Tells the user what reading decided about the labels, and how much text a model cannot see.

Each note says what was done, and names the flag that changes it.
"""

import collections
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from casmas_tf.data.labels import are_label_sets, label_key, split_labels
from casmas_tf.data.numbers import read_number
from casmas_tf.data.tables import column_key
from casmas_tf.errors import abridged
from casmas_tf.kinds.text.data.splits import BY_THE_TEACHER, TextData

Split = Callable[[str], Sequence[str]]
"""Splits a text into tokens."""

_SAMPLE, _SAMPLE_LETTERS = 5000, 2_000_000
_MOST_LOST, _MOST_UNKNOWN = 0.5, 0.8
_MANY_WHOLE_NUMBERS = 20
_FEW_EXAMPLES = 5000
_SYNONYMS = (("true", "1", "yes"), ("false", "0", "no"))
_SUMMARY = re.compile(r"(grand )?(total|sum|average|mean)s?:?", re.IGNORECASE)
_FEW_QUESTIONS = 5000


def label_notes(data: TextData) -> list[str]:
    """Returns a note for each decision about labels or columns that may surprise the user."""
    if data.source.synthetic:
        return []
    if data.source.given:
        return data.split_notes
    of_labels = _of_classes if data.classes else _of_scores
    notes = [*data.split_notes, *_unlabelled(data), *of_labels(data), *_unused_columns(data)]
    if data.origins["validation"] == BY_THE_TEACHER:
        notes.append(
            "The teacher has learned the validation rows, so the student is chosen and calibrated "
            f"on {data.sizes['validation']:,} {BY_THE_TEACHER}. Its thresholds rest on those too."
        )
    return notes


def cutting_notes(
    texts: Sequence[str], split: Split, max_tokens: int, reader: str = "The model"
) -> list[str]:
    """Returns a note if `max_tokens` cuts off most of the text that the `reader` gets."""
    lengths = sorted(len(split(text)) for text in sample(texts))
    lost = sum(max(0, length - max_tokens) for length in lengths) / max(1, sum(lengths))
    if lost <= _MOST_LOST:
        return []
    return [
        f"{reader} reads only the first {max_tokens} tokens of a text, which cuts off {lost:.0%} "
        f"of all tokens. Training with --max_tokens={lengths[int(0.9 * len(lengths))]} would read "
        "nine of ten texts whole."
    ]


def unknown_word_notes(
    texts: Sequence[str], split: Split, is_known: Callable[[str], bool]
) -> list[str]:
    """Returns a note if nearly all words of the texts are ones that the model cannot read."""
    words = [word for text in sample(texts) for word in split(text) if word[0].isalnum()]
    unknown = sum(not is_known(word) for word in words) / max(1, len(words))
    if unknown < _MOST_UNKNOWN:
        return []
    return [
        f"{unknown:.0%} of the words are unknown to the model, so its answers are little more than "
        "guesses. Check that the column and the language are those that it was trained on."
    ]


def scarcity_notes(data: TextData) -> list[str]:
    """Suggests pretrained vectors if there are few examples to learn the words from."""
    if data.source.synthetic or (size := len(data.splits["train"])) >= _FEW_EXAMPLES:
        return []
    return [
        f"{size:,} training examples are few to learn what words mean. For English, try pretrained "
        "vectors with --token_table=hf://google/bert_uncased_L-2_H-128_A-2, an 18 MB download."
    ]


def sample(texts: Sequence[str]) -> Sequence[str]:
    """Takes texts at even steps, fewer of them if they are long."""
    step = max(len(texts) / _SAMPLE, sum(map(len, texts)) / _SAMPLE_LETTERS)
    return texts[:: math.ceil(step) or 1]


def _unused_columns(data: TextData) -> Iterator[str]:
    file, part = data.files["train"], data.source.part
    used = {
        *map(column_key, [file.id_column, file.columns.group, "split", part.column if part else ""])
    }
    if unused := [repr(name) for name in file.other_columns if column_key(name) not in used]:
        yield (
            f"These columns are not used: {abridged(unused, 20)}. To have the model read one, "
            "name it in --numeric_columns or --categorical_columns, or add it to --text_column."
        )


def _unlabelled(data: TextData) -> Iterator[str]:
    marks = sum(
        (collections.Counter(f.marks) for f in data.files.values() if f.pairs),
        collections.Counter[str](),
    )
    for label, count in marks.items():
        yield (
            f"The label {label!r} is taken to mean no label, so {count:,} rows are left out. To "
            "keep it, give --unlabelled= with an empty value."
        )


def _of_classes(data: TextData) -> Iterator[str]:
    spellings, apart = collections.defaultdict(list), set(_kept_apart(data))
    labels = [*dict.fromkeys(pair.label for file in data.files.values() for pair in file.pairs)]
    if separator := data.target.separator:
        labels = [*dict.fromkeys(one for label in labels for one in split_labels(label, separator))]
        yield (
            f"A row can have any number of the {len(data.classes)} labels, which are read from "
            f"{data.files['train'].columns.label!r}. For one class a row, give --label_separator= "
            "with an empty value, or another --label_column."
        )
    elif joined := [repr(name) for name in data.classes if "|" in name.strip("|")]:
        yield (
            f"Labels such as {joined[0]} are single classes. If a row can have several labels, "
            "give --metric=micro_f1."
        )
    elif mark := next((one for one in ";#,/+& " if are_label_sets(data.classes, one)), ""):
        parts = (split_labels(name, mark) for name in data.classes)
        if joined := [mark.join(own) for own in parts if own[1:] and {*own} <= {*data.classes}]:
            yield (
                f"Labels such as {joined[0]!r} are single classes. If a row can have several "
                f"labels, give --label_separator={mark!r}."
            )
    for label in labels:
        spellings[label if label in apart else label_key(label)].append(label)
    if merged := [" = ".join(map(repr, own)) for own in spellings.values() if len(own) > 1]:
        yield (
            f"Labels with similar spellings are one class: {abridged(merged, 5, '; ')}. To keep "
            "them apart, give --nomerge_labels."
        )
    for group in _SYNONYMS:
        if len(alike := [name for name in data.classes if label_key(name) in group]) > 1:
            yield (
                f"The labels {' and '.join(map(repr, alike))} are separate classes. If they mean "
                "the same, spell them alike in the file."
            )
    whole = all(re.fullmatch(r"-?\d+", label_key(name)) for name in data.classes)
    if whole and len(data.classes) >= _MANY_WHOLE_NUMBERS:
        yield (
            f"The labels are {len(data.classes)} different whole numbers, and each is a class. If "
            "they are amounts to predict, give --metric=correlation for a regression."
        )
    if "fine_label" in data.files["train"].other_columns:
        yield "The coarse classes are used. For the fine ones, give --label_column=fine_label."


def _kept_apart(data: TextData) -> Collection[str]:
    return data.classes if len({*map(label_key, data.classes)}) < len(data.classes) else ()


def _of_scores(data: TextData) -> Iterator[str]:
    file = data.files["train"]
    labels = list(dict.fromkeys(pair.label for pair in file.pairs))
    if not data.metric_was_chosen:
        padded = [label for label in labels if re.match(r"0\d", label)]
        yield (
            f"Labels such as {abridged(padded or labels)} are read as numbers to predict. If "
            "they are the codes of classes, give --metric=accuracy."
        )
    for file in data.files.values():
        numbers = [read_number(pair.label, file.decimal_mark) for pair in file.pairs]
        if len(numbers) > 5 and (
            _SUMMARY.fullmatch(file.pairs[-1].first)
            or (min(numbers) > 0 and math.isclose(2 * numbers[-1], sum(numbers), rel_tol=1e-3))
        ):
            yield (
                f"{file.name}, line {file.pairs[-1].row}: {file.pairs[-1].first[:30]!r} looks like "
                "a row of totals, but is used as an example. Remove the row, or give "
                f"--unlabelled={file.pairs[-1].label}."
            )


def choice_notes(data: TextData) -> list[str]:
    """Says what to expect of a task whose answer comes from a list."""
    notes, questions = [], len({one.first for one in data.splits["train"]})
    if data.answers_from_a_list and questions < _FEW_QUESTIONS:
        notes.append(
            f"{questions:,} training questions are too few to learn much from. Judge the model "
            "beside chance and word overlap."
        )
    if data.files["train"].columns.explanation:
        notes.append(
            "The model reads an explanation with every question. If its writer knew the answer, "
            "the scores do not tell how well the model answers without one."
        )
    return notes
