"""From a program's labels, of any type, to the names that a run has for them, and back."""

import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from casmas_tf.data.given_rows import LabelTypes
from casmas_tf.data.given_values import require_present, shown
from casmas_tf.data.labels import label_key
from casmas_tf.errors import UserError

ONE_LABEL, MATRIX, SPARSE = "label", "matrix", "sparse"
SEPARATOR = "|"
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {"list": list, "tuple": tuple, "set": set}
_OF_JSON = (bool, int, float, str)


@dataclasses.dataclass(frozen=True)
class Labels:
    """The distinct labels of a task, each with a name that a file could hold.

    Attributes:
        values: The labels, sorted. Those of a matrix are in the order of its columns.
        form, matrix_dtype: As in `LabelTypes`.
    """

    values: np.ndarray
    names: Sequence[str]
    form: str = ONE_LABEL
    matrix_dtype: str = ""

    @classmethod
    def of(cls, values: np.ndarray, form: str = ONE_LABEL, matrix_dtype: str = "") -> Self:
        """Names the distinct `values`.

        >>> Labels.of(np.array(["a", " a", "A", "a"])).names
        ['a', 'A', 'a (2)']
        """
        distinct = values if form in (MATRIX, SPARSE) else _sorted(values)
        composed = functools.partial(unicodedata.normalize, "NFC")
        separator = "" if form == ONE_LABEL else SEPARATOR
        return cls(distinct, _new_names(distinct, [], composed, separator), form, matrix_dtype)

    @classmethod
    def stored(cls, record: LabelTypes | None, names: Sequence[str], form: str = ONE_LABEL) -> Self:
        """Without a `record`, the model has learned from a file, and its labels are the `names`."""
        if not record:
            return cls(np.array(sorted(names)), sorted(names), form)
        values = np.array(record["values"], record["dtype"])
        return cls(values, record["names"], record["form"], record["matrix_dtype"])

    @property
    def record(self) -> LabelTypes:
        """A label that JSON cannot hold, such as an enum's member, is stored as its name."""
        pairs = zip(map(_plain, self.values), self.names, strict=True)
        return {
            "names": list(self.names),
            "values": [value if type(value) in _OF_JSON else name for value, name in pairs],
            "dtype": self.values.dtype.str,
            "form": self.form,
            "matrix_dtype": self.matrix_dtype,
        }

    def including(self, values: np.ndarray, separator: str = "") -> Self:
        """Adds the labels that are new. No name changes, and no new one resembles an old one."""
        new = values[[value not in self._names for value in values]]
        are_texts = len(self.values) and all(isinstance(value, str) for value in self.values)
        if are_texts and new.dtype.kind in "biuf":
            new = new.astype(str)  # A model that has learned from a file knows 7 as "7".
            new = new[[value not in self._names for value in new]]
        if not len(new := _sorted(new)):
            return self
        names = [*self.names, *_new_names(new, self.names, label_key, separator)]
        kinds = {new.dtype.kind, self.values.dtype.kind}
        is_alike = len(kinds) == 1 or kinds <= set("iuf")
        joined = np.concatenate([self.values, new], dtype=None if is_alike else object)
        order = range(len(joined)) if self.form in (MATRIX, SPARSE) else _order(joined)
        return dataclasses.replace(self, values=joined[order], names=[names[at] for at in order])

    def relabelled(self, changes: Mapping[Any, Any], separator: str) -> tuple[Self, dict[str, str]]:
        """Returns the labels after `changes`, and the new name for each old one, or "" for none."""
        if self.form in (MATRIX, SPARSE):
            raise UserError("The columns of a matrix of labels cannot be changed. Use fit.")
        for old in changes:
            if self.name_of(old) not in self.names:
                known = ", ".join(map(shown, self.values[:20].tolist()))
                raise UserError(f"There is no class {shown(old)}. The classes are {known}.")
        by_name = {self.name_of(old): new for old, new in changes.items()}
        stays = np.array([name not in by_name for name in self.names])
        names = [name for name in self.names if name not in by_name]
        new = label_array([one for one in by_name.values() if one is not None], lambda _: "labels")
        values = self.values[stays] if stays.any() else new[:0]
        labels = dataclasses.replace(self, values=values, names=names).including(new, separator)
        return labels, {n: "" if to is None else labels.name_of(to) for n, to in by_name.items()}

    def name_of(self, value: Any) -> str:
        return self._names[value] if value in self._names else _spelled(value)

    def places_of(self, names: Sequence[str]) -> np.ndarray:
        places = {name: place for place, name in enumerate(self.names)}
        return np.array([places[name] for name in names], int)

    def answers(self, chosen: np.ndarray) -> Any:
        """Returns the labels that `chosen` marks, [rows, labels], in the form that they came in."""
        if self.form == ONE_LABEL:
            return self.values[chosen.argmax(axis=1)]
        if self.form in _COLLECTIONS:
            return [_COLLECTIONS[self.form](self.values[row].tolist()) for row in chosen]
        matrix = chosen.astype(self.matrix_dtype)
        return sparse.csr_matrix(matrix) if self.form == SPARSE else matrix

    @functools.cached_property
    def _names(self) -> dict[Any, str]:
        return dict(zip(self.values, self.names, strict=True))


def label_array(values: Sequence[Any], place_of: Callable[[int], str]) -> np.ndarray:
    """Checks labels, and returns them in an array that changes none, as 1 beside "a" would be.

    Args:
        place_of: Names the label at a position, for an error message.
    """
    for position, value in enumerate(values):
        if type(value) not in (str, int):
            require_present(value, place_of(position))
            if not isinstance(value, Hashable) or isinstance(value, tuple):
                raise UserError(f"{place_of(position)} must be a label, but is {shown(value)}.")
    plain = list(map(_plain, values))
    types = set(map(type, plain))
    if types <= {int, float} or types in ({bool}, {str}, {bytes}, {np.datetime64}):
        array = np.array(values)
        if list(map(_plain, array)) == plain:
            return array
    return np.fromiter(values, object, len(values))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) and value.dtype.kind != "M" else value


def _order(values: np.ndarray) -> list[int]:
    """Labels that cannot be compared are sorted by their types and their names."""
    try:
        return sorted(range(len(values)), key=values.__getitem__)
    except TypeError:
        return sorted(range(len(values)), key=lambda at: (str(type(values[at])), str(values[at])))


def _sorted(values: np.ndarray) -> np.ndarray:
    distinct = np.fromiter(dict.fromkeys(values), values.dtype)
    return distinct[_order(distinct)]


def _spelled(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.encode(errors="replace").decode().strip() or "(empty)"


def _new_names(
    values: np.ndarray, taken: Sequence[str], key: Callable[[str], str], separator: str
) -> list[str]:
    """Numbers the names that would be the same by `key`. No name holds the `separator`."""
    keys, names = set(map(key, taken)), []
    for value in values:
        spelled = _spelled(value)
        if separator:
            spelled = spelled.replace(separator, "\N{BROKEN BAR}")
        numbered = (spelled if n == 1 else f"{spelled} ({n})" for n in itertools.count(1))
        names.append(next(name for name in numbered if key(name) not in keys))
        keys.add(key(names[-1]))
    return names
