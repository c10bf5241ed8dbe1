"""Class labels, however they are spelled."""

import collections
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable

from casmas_tf.data.numbers import readings
from casmas_tf.data.tables.nested_fields import unpacked
from casmas_tf.errors import UserError

MAX_CLASSES = 1000
FRACTIONS_OF_SCORES = 10
"""Labels with more different fractions than this are scores, and not classes."""
_OTHER_SEPARATORS = ";#,"
_MARKS = {"0": False, "false": False, "1": True, "true": True}
_ITEM = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|-?[0-9]++(?:\.[0-9]++)?""")
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[\s,]*+)*\]")


@functools.lru_cache(4 * MAX_CLASSES)
def label_key(label: str) -> str:
    """Normalises a label. Labels with the same key belong to the same class.

    >>> label_key("Not  Entailment") == label_key("not_entailment"), label_key("1.0")
    (True, '1')
    """
    label = unicodedata.normalize("NFKC", label)
    label = label.removesuffix(".") or label
    if whole := re.fullmatch(r"\+?(-?[0-9]+)(?:[.,]0{1,2})?", label):
        return whole[1]
    return re.sub(r"[\s_]+", "_", label.casefold())


def unlabelled_keys(keys: Collection[str], marks: Iterable[str]) -> set[str]:
    """Which of the `marks` stand for "no label" in a task with these keys.

    SNLI writes "-", and Hugging Face exports write -1 beside classes that count from 0.
    """
    found = {"", *map(label_key, marks)}
    if "+" in keys:
        found.discard("-")
    if "0" not in keys or any(re.match(r"-[0-9.]", key) for key in keys if key != "-1"):
        found.discard("-1")
    return found


def split_labels(field: str, separator: str) -> list[str]:
    """Splits the field of a row that can have several labels. JSON's and Python's lists count too.

    >>> [split_labels(field, "|") for field in ("card | pin", "['card', 'pin']", "[]")]
    [['card', 'pin'], ['card', 'pin'], []]
    """
    if _LIST.fullmatch(field):
        parts = [
            str(unpacked(f"[{one}]")[0]) if one[0] in "\"'" else one for one in _ITEM.findall(field)
        ]
    else:
        parts = field.split(separator)
    return [part.strip() for part in parts if part.strip()]


def are_label_sets(fields: Collection[str], separator: str) -> bool:
    """Returns whether a task's distinct label fields hold sets of labels, and not single classes.

    The paths of a hierarchy, in which every part keeps its position, are single classes.

    >>> are_label_sets(["card", "card|pin"], "|"), are_label_sets(["card|lost", "card|late"], "|")
    (True, False)
    """
    if any(map(_LIST.fullmatch, fields)):
        return True
    places = {
        (label_key(part), place, len(parts))
        for parts in (split_labels(field, separator) for field in fields if field)
        for place, part in enumerate(parts)
    }
    return any(place for _, place, _ in places) and len({key for key, _, _ in places}) < len(places)


def find_separator(fields: Collection[str]) -> str:
    """Returns a usual separator if it surely joins labels in a task's distinct label fields, or "".

    Most of the parts must stand in different places, and at least one behind another.

    >>> find_separator(["card", "pin", "card;pin"]), find_separator(["yes", "yes, please", "no"])
    (';', '')
    """
    if any(map(_LIST.fullmatch, fields)) or all(map(readings, fields)):
        return ""
    for separator in _OTHER_SEPARATORS:
        places = collections.defaultdict(set)
        for parts in (split_labels(field, separator) for field in fields):
            for place, part in enumerate(parts):
                places[label_key(part)].add((place, len(parts)))
        joined = [own for own in places.values() if any(count > 1 for _, count in own)]
        moving = [own for own in joined if len(own) > 1]
        if 2 * len(moving) > len(joined) and any(place for own in moving for place, _ in own):
            return separator
    return ""


def marked_positions(fields: Collection[str]) -> dict[str, str]:
    """If all fields are equally long lists of 0 and 1, returns the labels that each one marks.

    A label is called by its position, from 0. If every list marks just one, it is a class.

    >>> marked_positions(["[0, 1, 1]", "[1 0 0]"]), marked_positions(["[0, 1]", "[1]"])
    ({'[0, 1, 1]': '[1, 2]', '[1 0 0]': '[0]'}, {})
    """
    marked, sizes = {}, set()
    for field in filter(None, fields):
        marks = unpacked(field)
        if not isinstance(marks, list) or any(label_key(str(one)) not in _MARKS for one in marks):
            return {}
        marked[field] = [at for at, one in enumerate(marks) if _MARKS[label_key(str(one))]]
        sizes.add(len(marks))
    if len(sizes) != 1 or min(sizes) < 2:
        return {}
    is_one_hot = all(len(own) == 1 for own in marked.values())
    return {field: str(own[0] if is_one_hot else own) for field, own in marked.items()}


def find_classes(labels: Iterable[str], source: str, *, merge: bool = True) -> tuple[str, ...]:
    """Returns the classes in a fixed order, each in its most frequent spelling.

    Args:
        merge: Whether labels with the same `label_key` are one class.
    """
    spellings: dict[str, str] = {}
    for label, _ in collections.Counter(labels).most_common():
        key = label_key(label) if merge else unicodedata.normalize("NFC", label)
        spellings.setdefault(key, label)
    remedy = "Check the label column, or name another with --label_column."
    if len(spellings) == 1:
        raise UserError(
            f"{source} has only one class, {next(iter(spellings.values()))!r}. "
            f"A classifier needs at least two. {remedy}"
        )
    if len(spellings) > MAX_CLASSES:
        raise UserError(
            f"{source} has {len(spellings):,} classes, and the limit is {MAX_CLASSES:,}. {remedy} "
            "If the labels are numbers to predict, give --metric=correlation. If they are texts "
            "to write, give --kind=seq2seq."
        )
    return tuple(spellings[key] for key in sorted(spellings, key=_numbers_first))


def _numbers_first(key: str) -> tuple[bool, int, str]:
    number = re.fullmatch(r"-?[0-9]{1,18}", key)
    return not number, int(key) if number else 0, key
