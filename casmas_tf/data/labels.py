"""Class labels, however they are spelled."""

import collections
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable

from casmas_tf.errors import UserError

MAX_CLASSES = 1000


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


def find_classes(labels: Iterable[str], source: str, *, merge: bool = True) -> tuple[str, ...]:
    """Returns the classes in a fixed order, each in its most frequent spelling.

    Args:
        merge: Whether labels with the same `label_key` are one class.
    """
    spellings: dict[str, str] = {}
    for label, _ in collections.Counter(labels).most_common():
        spellings.setdefault(label_key(label) if merge else label, label)
    remedy = "Check the label column, or name another with --label_column."
    if len(spellings) == 1:
        raise UserError(
            f"{source} has only one class, {next(iter(spellings.values()))!r}. "
            f"A classifier needs at least two. {remedy}"
        )
    if len(spellings) > MAX_CLASSES:
        raise UserError(
            f"{source} has {len(spellings):,} classes, and the limit is {MAX_CLASSES:,}. {remedy} "
            "If the labels are numbers to predict, give --metric=correlation."
        )
    return tuple(spellings[key] for key in sorted(spellings, key=_numbers_first))


def _numbers_first(key: str) -> tuple[bool, int, str]:
    number = re.fullmatch(r"-?[0-9]{1,18}", key)
    return not number, int(key) if number else 0, key
