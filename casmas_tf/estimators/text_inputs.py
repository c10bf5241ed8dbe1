"""What a model of texts reads of each row of `X`."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from casmas_tf.data.given_values import field_of, is_list, is_missing, shown, texts_of
from casmas_tf.errors import UserError
from casmas_tf.estimators.keywords import TextKeywords

_USUAL_COLUMNS = {1: ["text"], 2: ["first", "second"]}


class TextInputs(NamedTuple):
    """The names of the columns of the `texts`, and of those that are read beside them."""

    texts: Sequence[str]
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    image: Sequence[str] = ()

    @classmethod
    def find(cls, keywords: TextKeywords, first_row: Any, series_name: Any = None) -> Self:
        """Takes the columns that the keywords name, or else all of the row's texts."""
        numeric, categorical, image = (
            [names] if isinstance(names, str) else list(map(str, () if names is None else names))
            for names in (
                keywords.numeric_columns,
                keywords.categorical_columns,
                keywords.image_column,
            )
        )
        named = (keywords.text_column, keywords.first_column, keywords.second_column)
        has_text, has_first, has_second = (name is not None for name in named)
        if has_first != has_second or (has_text and has_first):
            raise UserError("Give either text_column, or both first_column and second_column.")
        texts = [str(name) for name in named if name is not None]
        if not texts and isinstance(first_row, Mapping):
            texts = [name for name in first_row if name not in (*numeric, *categorical, *image)]
            if len(texts) not in _USUAL_COLUMNS:
                raise UserError(
                    f"X must have one column of texts or two, but has {shown(texts)}. Select "
                    "them, or name them as text_column, or as first_column and second_column."
                )
        if (
            not texts
            and isinstance(first_row, str)
            and series_name
            and isinstance(series_name, str)
        ):
            texts = [series_name]  # The commands then find the column in the Series' file.
        width = len(first_row) if is_list(first_row) else 1
        if not texts and width not in _USUAL_COLUMNS:
            raise UserError(
                f"Each row of X must be a text or a pair of texts, but X[0] has {width} values: "
                f"{shown(first_row)}."
            )
        return cls(texts or _USUAL_COLUMNS[width], numeric, categorical, image)

    @classmethod
    def described(cls, card: Mapping[str, Any]) -> Self:
        """Takes the columns that an exported model has learned from."""
        columns, count = card["columns"], card["texts"]
        texts = [columns["text"]] if count == 1 else [columns["first"], columns["second"]]
        if card["form"] == "choice":
            texts = ["question", *(f"choice{number}" for number in range(1, count))]
        elif not all(texts) or len({*texts}) < count:
            texts = _USUAL_COLUMNS[count]
        numeric, categorical = (
            card.get(f"{sort}_columns", []) for sort in ("numeric", "categorical")
        )
        return cls(texts, numeric, categorical, [*filter(None, [columns.get("image")])])

    @property
    def columns(self) -> list[str]:
        return [*self.texts, *self.numeric, *self.categorical, *self.image]

    @property
    def told(self) -> dict[str, str]:
        """The columns of the texts, as a `task.toml` names them."""
        roles = _USUAL_COLUMNS[len(self.texts)]
        return {f"{role}_column": name for role, name in zip(roles, self.texts, strict=True)}

    def values(self, row: Any, place: str) -> list[Any]:
        """Returns the row's value in each of the `columns`. A missing field is None."""
        return [*texts_of(row, self.texts, place), *self._further_values(row, place)]

    def question(self, row: Any, place: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Returns the row's texts and its fields, as a file of these values would give them."""
        texts = tuple(map(str.strip, texts_of(row, self.texts, place)))
        return texts, tuple(
            "" if one is None else str(one) for one in self._further_values(row, place)
        )

    def _further_values(self, row: Any, place: str) -> list[float | str | None]:
        fields: list[float | str | None] = []
        for name in (*self.numeric, *self.categorical, *self.image):
            value = field_of(row, name, place)
            if is_missing(value):
                fields.append(None)
            elif name not in self.numeric:
                # pandas turns whole numbers into floats when one of them is missing.
                is_whole = isinstance(value, float) and value.is_integer()
                fields.append(str(int(value) if is_whole else value).strip())
            elif isinstance(value, numbers.Real) and math.isfinite(value):
                fields.append(float(value))
            else:
                raise UserError(f"{place}[{name!r}] must be a number, but is {shown(value)}.")
        return fields
