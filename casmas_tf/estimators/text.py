"""`TextClassifier` and `TextRegressor`."""

import abc
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from casmas_tf.data.given_rows import GivenRows, LabelTypes
from casmas_tf.data.given_values import rows_of, shown
from casmas_tf.data.labels import FRACTIONS_OF_SCORES
from casmas_tf.data.sources import Source
from casmas_tf.data.tables import column_key
from casmas_tf.errors import NothingNew, UserError
from casmas_tf.estimators import targets
from casmas_tf.estimators.estimator import Estimator, GivenSplit, given_splits
from casmas_tf.estimators.grown_model import GrownModel
from casmas_tf.estimators.held_model import HeldModel
from casmas_tf.estimators.keywords import ClassKeywords, TextKeywords
from casmas_tf.estimators.labels import ONE_LABEL, SEPARATOR, Labels
from casmas_tf.estimators.text_inputs import TextInputs
from casmas_tf.settings.data import CLASS_METRICS, MULTI_LABEL_METRICS, SCORE_METRICS

KIND = "pairs"
_OF_THE_COLUMNS = ("text_column", "first_column", "second_column")


class _AnswersTexts(Protocol):
    """What the trained model of texts offers besides dictionaries, which take time to make."""

    def outputs(self, questions: Sequence[Any]) -> np.ndarray: ...

    def chosen(self, probabilities: np.ndarray) -> np.ndarray: ...


class _TextEstimator(Estimator, TextKeywords):
    _inputs: TextInputs

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, validation_data: Any = None
    ) -> Self:
        """Learns new rows without the earlier ones, as `casmas continual --add_to` does.

        A model that is not fitted yet is fitted. Rows that it has learned are not learned twice.

        Raises:
            UserError: A row is wrong, or the model is not one that a model search has found.
        """
        splits = given_splits(X, y, sample_weight, validation_data)
        if not self.__sklearn_is_fitted__():
            self._fit(splits)
            return self
        with contextlib.suppress(NothingNew):
            self._add(splits)
        return self

    @abc.abstractmethod
    def _add(self, splits: Mapping[str, GivenSplit]) -> None: ...

    def _hold(self, held: HeldModel | GrownModel) -> None:
        super()._hold(held)
        self._inputs = TextInputs.described(held.card)

    def _outputs(self, X: Any) -> np.ndarray:
        model, question = cast(_AnswersTexts, self._fitted().trained), self._inputs.question
        return model.outputs([question(row, f"X[{n}]") for n, row in enumerate(rows_of(X, "X"))])

    def _search(
        self,
        splits: Mapping[str, GivenSplit],
        labels: Mapping[str, Sequence[Any]],
        told: Mapping[str, str],
        label_types: LabelTypes | None = None,
        **flags: Any,
    ) -> HeldModel:
        train = splits["train"]
        inputs = TextInputs.find(self, train.rows[0], getattr(train.X, "name", None))
        given = _given_rows(splits, inputs, labels, told, label_types)
        # `evaluate` reads a file as the run did, in which no label stood for "no label".
        flags = {**self._flags(), "unlabelled": (), **flags}
        return self._train(given, {k: v for k, v in flags.items() if k not in _OF_THE_COLUMNS})

    def _addition(
        self,
        splits: Mapping[str, GivenSplit],
        labels: Mapping[str, Sequence[Any]],
        label_types: LabelTypes | None = None,
    ) -> GrownModel:
        model = GrownModel.of(self._held, "partial_fit")
        card: Mapping[str, Any] = model.card
        told = {"metric": card["metric"], "label_separator": card.get("separator", "")}
        given = _given_rows(splits, self._inputs, labels, told, label_types)
        return model.with_rows(Source.in_memory(card["task"], given))

    def _metric_among(self, metrics: Sequence[str]) -> str:
        if self.metric and self.metric not in metrics:
            raise UserError(
                f"For these labels, the metric of a {type(self).__name__} must be "
                f"{' or '.join(metrics)}, but is {self.metric!r}."
            )
        return self.metric or metrics[0]


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class TextClassifier(ClassifierMixin, _TextEstimator, ClassKeywords):
    """Classifies texts or pairs of texts, with one label a row or several.

    `X` is a list, an array or a Series of texts, or holds pairs as 2-tuples or two columns. `y` has
    a label for each row, a list or a set of labels for each, or is a matrix of 0 and 1. Each
    keyword is the flag of the same name.

        model = TextClassifier(minutes=1).fit(texts, labels)
        model.predict(["My card is lost"])
    """

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted, in the type that they came in. They order `predict_proba`."""
        self._fitted()
        return self._labels.values

    def partial_fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        validation_data: Any = None,
    ) -> Self:
        """Learns new rows and new classes without the earlier rows, as `continual --add_to` does.

        A model that is not fitted yet is fitted. Rows that it has learned are not learned twice,
        and the order of the calls does not matter.

        Args:
            validation_data: It is learned too, unless the model is not fitted yet.
            classes: Labels to list in `classes_` before any row has them. This is never needed.

        Raises:
            UserError: A row is wrong, or the model is not one that a model search has found.
        """
        announced = None if classes is None else targets.read_labels(classes, "classes").values
        super().partial_fit(X, y, sample_weight, validation_data)
        if announced is not None:
            self._hold(self._held, self._labels.including(announced, self._separator))
        return self

    def relabel(self, labels: Mapping[Any, Any]) -> Self:
        """Renames, merges or drops classes, as `continual --relabel` does.

            model.relabel({"lost card": "card", "stolen card": "card", "spam": None})

        Args:
            labels: The new label of each class that changes, or None to drop the class.

        Raises:
            UserError: There is no such class, or fewer than two would be left.
        """
        model = GrownModel.of(self._fitted(), "relabel")
        changed, names = self._labels.relabelled(labels, self._separator)
        card: Mapping[str, Any] = model.card
        taught = {old: new for old, new in names.items() if old in card["classes"]}
        if len({names.get(name, name) for name in card["classes"]} - {""}) < 2:
            raise UserError("relabel would leave fewer than two classes.")
        self._hold(model.with_names(taught, changed.record), changed)
        return self

    def predict(self, X: Any) -> Any:
        """Returns each row's label or labels, in the type and the form that `fit` was given."""
        outputs = self._outputs(X)
        chosen = cast(_AnswersTexts, self._held.trained).chosen(outputs)
        return self._labels.answers(self._by_label(chosen))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns the probability of each of `classes_`, [rows, classes]."""
        probabilities = self._by_label(self._outputs(X).astype(float))
        if self._labels.form == ONE_LABEL:  # The rounding of float32 would show in the sum.
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy, from 0 to 1. A row with several labels must have all right."""
        model, split = cast(_AnswersTexts, self._fitted().trained), GivenSplit(X, y, sample_weight)
        expected = self._read_labels(split, self._labels).rows
        chosen = self._by_label(model.chosen(self._outputs(split.rows)))
        names = np.array(self._labels.names, object)
        right = [
            {*names[marks]} == {*map(self._labels.name_of, labels)}
            for marks, labels in zip(chosen, expected, strict=True)
        ]
        return float(np.average(right, weights=split.weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _fit(self, splits: Mapping[str, GivenSplit]) -> None:
        given = self._read_labels(splits["train"])
        labels = Labels.of(given.values, given.form, given.matrix_dtype)
        _require_classes(given, labels, splits["train"].weights)
        is_single = labels.form == ONE_LABEL
        separator = "" if is_single else SEPARATOR
        metric = self._metric_among(CLASS_METRICS if is_single else MULTI_LABEL_METRICS)
        flags: dict[str, Any] = {}
        if self.positive_label is not None:
            flags["positive_label"] = labels.name_of(self.positive_label)
        if isinstance(weights := self.class_weights, Mapping):
            flags["class_weights"] = [f"{labels.name_of(k)}:{v}" for k, v in weights.items()]
        names = self._names_by_split(splits, given, labels, separator)
        told = {"metric": metric, "label_separator": separator}
        self._hold(self._search(splits, names, told, labels.record, **flags), labels)

    def _add(self, splits: Mapping[str, GivenSplit]) -> None:
        given = self._read_labels(splits["train"], self._labels)
        labels = self._labels.including(given.values, self._separator)
        names = self._names_by_split(splits, given, labels, self._separator)
        self._hold(self._addition(splits, names, labels.record), labels)

    def _hold(self, held: HeldModel | GrownModel, labels: Labels | None = None) -> None:
        super()._hold(held)
        card: Mapping[str, Any] = held.card
        self._separator = card.get("separator", "")
        form = "list" if self._separator else ONE_LABEL
        self._labels = labels or Labels.stored(card.get("label_types"), card["classes"], form)
        self._places = self._labels.places_of(card["classes"])

    def _by_label(self, outputs: np.ndarray) -> np.ndarray:
        """Orders the model's outputs as `classes_`. A label that no row has taught gets 0."""
        ordered = np.zeros([len(outputs), len(self._labels.names)], outputs.dtype)
        ordered[:, self._places] = outputs
        return ordered

    @staticmethod
    def _read_labels(split: GivenSplit, known: Labels | None = None) -> targets.GivenLabels:
        given = targets.read_labels(split.y, split.y_name, known)
        targets.require_same_length(len(split.rows), len(given.rows), split.y_name)
        if known and (known.form == ONE_LABEL) != (given.form == ONE_LABEL):
            wanted = "one label" if known.form == ONE_LABEL else "a list of labels"
            raise UserError(f"{split.y_name} must have {wanted} for each row, as the model has.")
        return given

    def _names_by_split(
        self,
        splits: Mapping[str, GivenSplit],
        train: targets.GivenLabels,
        labels: Labels,
        separator: str,
    ) -> dict[str, list[Any]]:
        rows = {"train": train.rows}
        if "validation" in splits:
            validation = self._read_labels(splits["validation"], labels)
            # A label that only this split has is refused when the rows are read.
            labels = labels.including(validation.values, separator)
            rows["validation"] = validation.rows
        names = {split: [[*map(labels.name_of, row)] for row in rows[split]] for split in rows}
        return names if separator else {split: [row[0] for row in names[split]] for split in names}


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class TextRegressor(RegressorMixin, _TextEstimator):
    """Predicts a number from a text or a pair of texts.

    `X` and the keywords are as for `TextClassifier`, and `y` has a number for each row.

        model = TextRegressor(minutes=1).fit(pairs, similarities)
        model.predict([("A man sings", "Someone is singing")])
    """

    def predict(self, X: Any) -> np.ndarray:
        """Returns a number for each row."""
        return self._outputs(X).astype(float)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns R², which is 1 for perfect answers and 0 for always answering the mean."""
        self._fitted()
        split, expected = GivenSplit(X, y, sample_weight), targets.read_numbers(y, "y")
        targets.require_same_length(len(split.rows), len(expected), "y")
        return float(r2_score(expected, self.predict(split.rows), sample_weight=split.weights))

    def _fit(self, splits: Mapping[str, GivenSplit]) -> None:
        told = {"metric": self._metric_among(SCORE_METRICS), "label_separator": ""}
        self._hold(self._search(splits, _numbers_by_split(splits), told))

    def _add(self, splits: Mapping[str, GivenSplit]) -> None:
        self._hold(self._addition(splits, _numbers_by_split(splits)))


def _numbers_by_split(splits: Mapping[str, GivenSplit]) -> dict[str, list[float]]:
    return {name: targets.read_numbers(split.y, split.y_name) for name, split in splits.items()}


def _given_rows(
    splits: Mapping[str, GivenSplit],
    inputs: TextInputs,
    labels: Mapping[str, Sequence[Any]],
    told: Mapping[str, str],
    label_types: LabelTypes | None,
) -> GivenRows:
    """A Series gives the label's column its name, by which `evaluate` finds it in a file."""
    names = (getattr(splits["train"].y, "name", None), "label", "the label in y")
    taken = {"", *map(column_key, inputs.columns)}
    label = next(name for name in names if isinstance(name, str) and column_key(name) not in taken)
    tables = {}
    for name, split in splits.items():
        values = [inputs.values(row, place) for row, place in split.placed_rows]
        if not any(row[0].strip() for row in values):
            raise UserError(f"Every text of {split.x_name} is empty.")
        tables[name] = split.table([*inputs.columns, label], values, labels[name])
    return GivenRows(KIND, tables, {**told, **inputs.told, "label_column": label}, label_types)


def _require_classes(given: targets.GivenLabels, labels: Labels, weights: Sequence[float]) -> None:
    rows = (row for row, weight in zip(given.rows, weights, strict=True) if weight)
    if len(classes := list({labels.name_of(label) for row in rows for label in row})) < 2:
        has = f"only one class, {shown(classes[0])}" if classes else "no label"
        counted = "" if all(weights) else " in the rows of a weight above 0"
        raise UserError(f"y has {has}{counted}. A classifier needs at least two classes.")
    is_float = labels.values.dtype.kind == "f"
    if is_float and not np.isfinite(labels.values).all():
        raise UserError("y holds infinity, which cannot be a class.")
    if is_float and np.count_nonzero(labels.values % 1) > FRACTIONS_OF_SCORES:
        raise UserError(
            f"y is continuous: it has {len(labels.values):,} different numbers. Use a "
            "TextRegressor, or give the labels as strings if they are classes."
        )
