"""Reads `y` and `sample_weight`."""

import itertools
import math
import numbers
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from casmas_tf.data.given_values import (
    columns_of,
    is_list,
    is_sparse,
    require_present,
    rows_of,
    shown,
)
from casmas_tf.errors import UserError
from casmas_tf.estimators.labels import MATRIX, ONE_LABEL, SPARSE, Labels, label_array

_LARGEST = 1e38  # Models compute in float32.


class GivenLabels(NamedTuple):
    """The labels of each row, in a list even if the row has only one.

    Attributes:
        values: All labels end to end, or else the one of each column of a matrix.
        form, matrix_dtype: As in `LabelTypes`.
    """

    rows: list[list[Any]]
    values: np.ndarray
    form: str
    matrix_dtype: str = ""


def read_labels(y: Any, name: str, known: Labels | None = None) -> GivenLabels:
    """Reads a label for each row, a list or a set of labels for each, or a matrix of 0 and 1.

    Args:
        known: The labels of a fitted model. They say what the columns of a bare matrix stand for.
    """
    if is_sparse(y):
        return _of_matrix(y.toarray(), None, name, known)._replace(form=SPARSE)
    columns, rows = columns_of(y, name), _without_columns(y, name)
    if columns and len(columns) > 1:
        return _of_matrix(np.asarray(rows), np.array(list(columns), object), name, known)
    if not any(is_list(row) or isinstance(row, Set) for row in rows):
        values = label_array(rows, lambda row: f"{name}[{row}]")
        if hasattr(y, "__array__"):
            values = np.asarray(y).ravel()
        return GivenLabels([[value] for value in values], values, ONE_LABEL)
    may_be_matrix = not known or known.form in (MATRIX, SPARSE)
    if getattr(y, "ndim", 1) > 1 or (may_be_matrix and _are_marks(rows)):
        return _of_matrix(np.asarray(y if getattr(y, "ndim", 1) > 1 else rows), None, name, known)
    return read_lists(rows, name)


def read_lists(rows: list[Any], name: str) -> GivenLabels:
    """Reads any number of labels for each row."""
    for number, row in enumerate(rows):
        if not is_list(row) and not isinstance(row, Set):
            require_present(row, f"{name}[{number}]")
            raise UserError(f"{name}[{number}] must be a list of labels, but is {shown(row)}.")
    lists = list(map(list, rows))
    owners = [number for number, row in enumerate(lists) for _ in row]
    values = label_array([*itertools.chain(*lists)], lambda at: f"A label of {name}[{owners[at]}]")
    first = rows[0] if rows else []
    form = "set" if isinstance(first, Set) else "tuple" if isinstance(first, tuple) else "list"
    return GivenLabels(lists, values, form)


def read_numbers(values: Any, name: str) -> list[float]:
    """Reads a finite number for each row."""
    rows = _without_columns(values, name)
    for number, value in enumerate(rows):
        require_present(value, f"{name}[{number}]")
        is_real = isinstance(value, numbers.Number | np.bool_) and not isinstance(value, complex)
        if not is_real or not abs(value) < _LARGEST:
            raise UserError(f"{name}[{number}] must be a finite number, but is {shown(value)}.")
    return list(map(float, rows))


def read_weights(sample_weight: Any, count: int, name: str) -> list[float]:
    """Reads a weight for each of `count` rows. Those above 0 are scaled to a mean of 1."""
    if sample_weight is None or isinstance(sample_weight, numbers.Real):
        sample_weight = [1.0 if sample_weight is None else sample_weight] * count
    weights = read_numbers(sample_weight, name)
    require_same_length(count, len(weights), name)
    for number, weight in enumerate(weights):
        if weight < 0:
            raise UserError(f"{name}[{number}] must not be negative, but is {weight:g}.")
    if not (positive := [weight for weight in weights if weight]):
        raise UserError(f"{name} is zero for every row. At least one weight must be above zero.")
    mean = math.fsum(positive) / len(positive) if len(set(positive)) > 1 else positive[0]
    return [weight / mean for weight in weights]


def require_same_length(rows: int, count: int, name: str) -> None:
    if rows != count:
        raise UserError(
            f"The texts and {name} must have the same length, but there are {rows:,} rows of "
            f"texts, and {name} has {count:,}."
        )


def label_rows(y: Any, name: str) -> list[Any]:
    if y is None:
        raise UserError(f"The model requires y to be passed, but the target {name} is None.")
    return rows_of(y, name)


def _without_columns(values: Any, name: str) -> list[Any]:
    """Returns the rows. Those of an array or a data frame with one column are single values."""
    rows = label_rows(values, name)
    if (columns := columns_of(values, name)) is not None:
        rows = [list(row.values()) for row in rows]
    has_one_column = len(columns) == 1 if columns else getattr(values, "shape", ())[1:] == (1,)
    return [row[0] for row in rows] if has_one_column else rows


def _are_marks(rows: list[Any]) -> bool:
    """Returns whether lists are the rows of a matrix: equally long, and of 0 and 1 alone."""
    if not all(map(is_list, rows)) or len({*map(len, rows)}) > 1 or len(rows[0]) < 2:
        return False
    marks = itertools.chain(*rows)
    return all(isinstance(mark, numbers.Real | np.bool_) and mark in (0, 1) for mark in marks)


def _of_matrix(
    matrix: np.ndarray, columns: np.ndarray | None, name: str, known: Labels | None
) -> GivenLabels:
    for number, row in enumerate(matrix.tolist()):
        if not _are_marks([row]):
            raise UserError(
                f"{name} has several columns, so it must be a matrix of 0 and 1, but "
                f"{name}[{number}] is {shown(row)}."
            )
    if columns is None:
        columns = np.arange(matrix.shape[-1])
        if known and len(known.values) == len(columns):
            columns = known.values
        elif known and not np.array_equal(known.values, columns[: len(known.values)]):
            raise UserError(
                f"{name} has {len(columns)} columns, but the model has {len(known.values)} labels."
            )
    dtype = np.dtype(int) if matrix.dtype == object else matrix.dtype
    return GivenLabels([list(columns[row != 0]) for row in matrix], columns, MATRIX, dtype.str)
