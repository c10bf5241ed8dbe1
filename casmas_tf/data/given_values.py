"""Checks the lists, arrays and data frames that a program gives in place of a file."""

import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from casmas_tf.errors import UserError


def rows_of(values: Any, name: str) -> list[Any]:
    """Returns the rows of a list, an array or a Series. A data frame's rows become dictionaries.

    >>> rows_of({"text": ["a", "b"]}, "X"), rows_of(np.array([["a", "b"]]), "X")
    ([{'text': 'a'}, {'text': 'b'}], [['a', 'b']])
    """
    if type(values) is list:
        return values
    if isinstance(values, str | bytes):
        raise UserError(
            f"{name} must be a list of rows, but is a single string. For one row, give "
            f"[{shown(values)}]."
        )
    if (columns := columns_of(values, name)) is not None:
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    if hasattr(values, "__array__"):
        values = np.asarray(values).tolist()
    if not isinstance(values, Iterable) or isinstance(values, str | Set) or is_sparse(values):
        raise UserError(f"{name} must be a list, an array or a Series, but is {shown(values)}.")
    return list(values)


def columns_of(frame: Any, name: str) -> dict[str, list[Any]] | None:
    """Returns the columns of a data frame or of a dictionary, or else None."""
    if not isinstance(frame, Mapping) and not hasattr(type(frame), "columns"):
        return None
    keys = list(frame if isinstance(frame, Mapping) else getattr(frame, "column_names", None) or [])
    keys = keys or list(getattr(frame, "columns", ()))
    if len({*map(str, keys)}) < len(keys):
        raise UserError(f"{name} has several columns of one name: {shown(keys)}.")
    columns = {str(key): rows_of(frame[key], f"{name}[{key!r}]") for key in keys}
    if len({*map(len, columns.values())}) > 1:
        lengths = ", ".join(f"{key!r} has {len(column):,}" for key, column in columns.items())
        raise UserError(f"The columns of {name} must have the same length, but {lengths}.")
    return columns


def text_of(value: Any, place: str) -> str:
    """Returns one text. `place` names it in an error message, as in "X[3]"."""
    if isinstance(value, str):  # Python can hold half of a surrogate pair, but UTF-8 cannot.
        return str(value) if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    require_present(value, place)
    raise UserError(f"{place} must be a text (str), but is {shown(value)}.")


def texts_of(row: Any, columns: Sequence[str], place: str) -> tuple[str, ...]:
    """Returns a row's text for each of the `columns`, by name if the row has those names.

    >>> texts_of({"id": 7, "title": "Help", "body": "I lost it"}, ["title+body"], "X[0]")
    ('Help I lost it',)
    """
    if isinstance(row, str) and len(columns) == 1:
        return (text_of(row, place),)
    require_present(row, place)
    if isinstance(row, Mapping):
        parts = [[name] if name in row else name.split("+") for name in columns]
        if len(row) != len(columns) or any(name in row for names in parts for name in names):
            return tuple(
                " ".join(text_of(field_of(row, n, place), f"{place}[{n!r}]") for n in names)
                for names in parts
            )
        row = list(row.values())
    values = list(row) if is_list(row) else [row]
    if len(values) != len(columns):
        forms = {1: "a single text", 2: "a pair of texts"}
        raise UserError(
            f"{place} must be {forms.get(len(columns), f'{len(columns)} texts')}, but is "
            f"{shown(row)}."
        )
    return tuple(text_of(value, place) for value in values)


def field_of(row: Any, column: str, place: str) -> Any:
    if isinstance(row, Mapping) and column in row:
        return row[column]
    has = f"Its columns are {shown(list(row))}" if isinstance(row, Mapping) else "Give a data frame"
    raise UserError(f"{place} has no column {column!r}, which the model reads. {has}.")


def require_present(value: Any, place: str) -> None:
    if is_missing(value):
        what = "NaN" if isinstance(value, float | np.floating) else str(value)
        raise UserError(f"{place} is missing: it is {what}. Fill it in, or leave out the row.")


def is_missing(value: Any) -> bool:
    """Returns whether a value is None, NaN, or NA or NaT from pandas."""
    if isinstance(value, float | np.floating | np.datetime64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", 0))


def is_sparse(values: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(values)


def shown(value: Any) -> str:
    """Quotes a value in an error message."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 70 else f"{text[:67]}..."
