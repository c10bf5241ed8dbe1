"""What a text model predicts, classes or a number, and the metric that judges it."""

import bisect
import collections
import dataclasses
import math
import re
import statistics
import string
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from casmas_tf.data.labels import (
    FRACTIONS_OF_SCORES,
    are_label_sets,
    find_classes,
    label_key,
    split_labels,
)
from casmas_tf.data.numbers import TWO_WAYS, read_number, readings
from casmas_tf.errors import UserError, suggestion
from casmas_tf.kinds.text.data.examples import Example, ExampleFile
from casmas_tf.settings.data import (
    CLASS_METRICS,
    METRIC_RULE,
    MULTI_LABEL_METRICS,
    QUESTION_METRICS,
    SCORE_METRICS,
)

_POSITIVE = ("1", "true", "yes", "equivalent", "duplicate")
_AMOUNT = re.compile(r"[.,][0-9]{3}|[$€£¥₹]")
_STRATA = 5
_OF_TWO_CLASSES = ("f1", "accuracy_f1", *QUESTION_METRICS)


class TargetRecord(TypedDict):
    """A `Target` as it is stored."""

    classes: list[str]
    metric: str
    positive: str
    separator: NotRequired[str]


@dataclasses.dataclass(frozen=True)
class Target:
    """The classes of a task, and its metric.

    Attributes:
        classes: Empty in regression, where the labels are numbers, called scores.
        positive: If there are two classes, the class that F1 is computed for.
        separator: Empty unless a row can have any number of the classes. Its label is then those
            classes in their order, joined by this text, as in "card|pin".
    """

    classes: tuple[str, ...]
    metric: str = "accuracy"
    positive: str = ""
    separator: str = ""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Target":
        """Reads the `TargetRecord` fields of a description or of stored results."""
        return cls(
            tuple(record["classes"]),
            record["metric"],
            record["positive"],
            record.get("separator", ""),
        )

    @property
    def record(self) -> TargetRecord:
        found: TargetRecord = {
            "classes": list(self.classes),
            "metric": self.metric,
            "positive": self.positive,
        }
        return {**found, "separator": self.separator} if self.separator else found

    @property
    def is_multi_label(self) -> bool:
        return bool(self.separator)

    def classes_in(self, label: str) -> list[str]:
        """Returns the classes that a label or an answer consists of."""
        return [one for one in label.split(self.separator) if one] if self.separator else [label]

    def labelled(self, content: str, label: str) -> str:
        """Returns a key for an example's content together with its label."""
        return "\n".join([content, *sorted(map(label_key, self.classes_in(label))), ""])

    def memberships(self, labels: Sequence[str]) -> np.ndarray:
        """Returns whether each label has each class, [labels, classes]."""
        places = {name: place for place, name in enumerate(self.classes)}
        found = np.zeros([len(labels), len(places)], bool)
        for row, label in enumerate(labels):
            for name in self.classes_in(label):
                found[row, places[name]] = True
        return found

    def labels_of(self, memberships: np.ndarray) -> list[str]:
        """The inverse of `memberships`."""
        return [
            self.separator.join(self.classes[at] for at in row.nonzero()[0]) for row in memberships
        ]

    @property
    def positive_place(self) -> int:
        return self.classes.index(self.positive) if self.positive else -1

    @property
    def metrics(self) -> Sequence[str]:
        """The names of the metrics that can score this target."""
        if not self.classes:
            return SCORE_METRICS
        if self.is_multi_label:
            return MULTI_LABEL_METRICS
        two = len(self.classes) == 2
        return [name for name in CLASS_METRICS if two or name not in _OF_TWO_CLASSES]

    def judged_by(self, metric: str, source: str, positive: str = "") -> "Target":
        """Returns the target with this metric and positive class. An empty value is ignored."""
        if metric and metric not in self.metrics:
            has = f"{len(self.classes)} classes" if self.classes else "scores"
            has = "several labels a row" if self.is_multi_label else has
            raise UserError(
                f"{source} has {has}, so --metric must be {' or '.join(self.metrics)}, but is "
                f"{metric!r}."
            )
        positive = self.class_named(positive, "--positive_label") if positive else self.positive
        return Target(self.classes, metric or self.metric, positive, self.separator)

    def class_named(self, name: str, flag: str) -> str:
        for own in sorted(self.classes, key=lambda own: own != name):
            if label_key(own) == label_key(name):
                return own
        raise UserError(
            f"{flag}: there is no class {name!r}.{suggestion(name, self.classes)} The classes "
            f"are {', '.join(self.classes[:20]) or 'none, since the labels are scores'}."
        )

    def strata(self, pairs: Sequence[Example]) -> Callable[[str], str]:
        """Returns a function from a label to its rarest class, or in regression to its quintile."""
        if self.is_multi_label:
            sizes = collections.Counter(
                one for pair in pairs for one in self.classes_in(pair.label)
            )
            return lambda label: min(self.classes_in(label), key=sizes.__getitem__, default="")
        if self.classes:
            return label_key
        edges = statistics.quantiles([float(pair.label) for pair in pairs], n=_STRATA)
        return lambda label: str(bisect.bisect(edges, float(label)))

    def trivial_answer(self, pairs: Sequence[Example]) -> str:
        if self.classes:
            return collections.Counter(pair.label for pair in pairs).most_common(1)[0][0]
        return f"{statistics.fmean(float(pair.label) for pair in pairs):.3g}"


def find_target(
    file: ExampleFile, metric: str, positive: str, merge: bool = True, separator: str = ""
) -> Target:
    """Decides between classification and regression, and finds the classes.

    The task is a regression if `metric` is one for scores. If no metric is given, it is a
    regression if the labels include more than ten distinct numbers that are not whole or are
    written as amounts, such as $1,250. Rows can have several labels only if a `separator` is given.
    """
    if metric and not METRIC_RULE.holds(metric):
        raise UserError(f"The metric must be {METRIC_RULE.expected}, but is {metric!r}.")
    counts = collections.Counter(pair.label for pair in file.pairs)
    if separator and (metric == MULTI_LABEL_METRICS[0] or are_label_sets(counts, separator)):
        parts = [
            one for label, count in counts.items() for one in split_labels(label, separator) * count
        ]
        if not parts or file.form == "choice":
            raise UserError(
                f"{file.name}: the labels cannot be empty lists, nor lists in a choice."
            )
        if clash := next((one for one in parts if separator in one), ""):
            raise UserError(
                f"{file.name}: the label {clash!r} contains {separator!r}, which separates labels. "
                "Give another --label_separator."
            )
        target = Target(
            find_classes(parts, file.name, merge=merge), MULTI_LABEL_METRICS[0], "", separator
        )
        return target.judged_by(metric, file.name)
    fractions = sum(
        read_number(label, file.decimal_mark) % 1 != 0 or bool(_AMOUNT.search(label))
        for label in counts
        if readings(label)
    )
    if metric in SCORE_METRICS or (not metric and fractions > FRACTIONS_OF_SCORES):
        if len(set(_scores(file).values())) == 1:
            raise UserError(f"{file.name} has only one score, so there is nothing to learn.")
        return Target((), SCORE_METRICS[0]).judged_by(metric, file.name, positive)
    classes = find_classes(counts.elements(), file.name, merge=merge)
    if file.form == "choice":
        _require_places(file, classes)
    sizes = collections.Counter(map(label_key, counts.elements()))
    usual = min(
        classes, key=lambda name: (label_key(name) not in _POSITIVE, sizes[label_key(name)])
    )
    return Target(classes, positive=usual if len(classes) == 2 else "").judged_by(
        metric, file.name, positive
    )


def relabel(file: ExampleFile, target: Target) -> list[Example]:
    """Returns the file's examples with each label spelled as its class, or as a plain number."""
    spelled = _classes(file, target) if target.classes else _scores(file)
    return [
        pair if spelled[pair.label] == pair.label else pair._replace(label=spelled[pair.label])
        for pair in file.pairs
    ]


def unknown_labels(file: ExampleFile, target: Target) -> list[str]:
    """Returns the labels in a file that are not among the classes, each in one spelling."""
    known, found = set(map(label_key, target.classes)), dict[str, str]()
    for label in _first_rows(file):
        for name in _written_classes(label, target):
            found.setdefault(label_key(name), name)
    return [name for key, name in found.items() if key not in known]


def class_weights(given: Sequence[str], target: Target, labels: Iterable[str]) -> list[float]:
    """Reads `--class_weights`, scaled so that the mean example counts 1. No flag gives []."""
    if not given or not target.classes:
        return []
    if target.is_multi_label:
        raise UserError(
            "--class_weights is for one label a row. With several, each label gets a threshold."
        )
    counts, weights = collections.Counter(labels), dict.fromkeys(target.classes, 1.0)
    for entry in given:
        name, _, number = entry.rpartition(":")
        if entry == "balanced":
            weights = {name: 1 / counts[name] for name in target.classes}
        elif name and (weight := read_number(number, ".")) > 0:
            weights[target.class_named(name, "--class_weights")] = weight
        else:
            raise UserError(
                "--class_weights must be balanced, or classes with weights above 0 as in "
                f"spam:5,ham:1, but has {entry!r}."
            )
    mean = sum(weights[name] * count for name, count in counts.items()) / counts.total()
    return [weight / mean for weight in weights.values()]


def _first_rows(file: ExampleFile) -> dict[str, int]:
    rows: dict[str, int] = {}
    for pair in file.pairs:
        rows.setdefault(pair.label, pair.row)
    return rows


def _written_classes(label: str, target: Target) -> list[str]:
    return split_labels(label, target.separator) if target.is_multi_label else [label]


def _classes(file: ExampleFile, target: Target) -> dict[str, str]:
    classes, spelled = target.classes, {}
    by_key = {label_key(name): name for name in classes}
    by_spelling = {unicodedata.normalize("NFC", name): name for name in classes}
    for label, row in _first_rows(file).items():
        own = set()
        for name in _written_classes(label, target):
            if label_key(name) not in by_key:
                raise UserError(
                    f"{file.name}, line {row}: the label {name!r} is not among the classes of the "
                    f"training data ({', '.join(classes[:20])}).{suggestion(name, classes)} "
                    "Correct the row, or remove it."
                )
            own.add(by_spelling.get(unicodedata.normalize("NFC", name), by_key[label_key(name)]))
        spelled[label] = target.separator.join(sorted(own, key=classes.index))
    return spelled


def _scores(file: ExampleFile) -> dict[str, str]:
    scores = {}
    for label, row in _first_rows(file).items():
        if math.isnan(score := read_number(label, file.decimal_mark)):
            if readings(label):
                raise UserError(
                    f"{file.name}, line {row}: {file.columns.label!r} is {label!r}, which "
                    + TWO_WAYS
                )
            raise UserError(
                f"{file.name}, line {row}: the labels are scores, but {label[:40]!r} is not a "
                "number. Correct the row, or list it in --unlabelled."
            )
        scores[label] = repr(score)
    return scores


def _require_places(file: ExampleFile, classes: Sequence[str]) -> None:
    count = len(file.pairs[0].texts) - 1
    ways = [range(count), range(1, count + 1), string.ascii_lowercase[:count]]
    if list(map(label_key, classes)) not in [list(map(str, way)) for way in ways]:
        raise UserError(
            f"{file.name} has {count} alternatives, so its labels must give the right one's place, "
            f"from 0, 1 or A, and each must occur. They are {', '.join(classes[:10])}."
        )
