"""How a model's description follows when its classes grow, or are renamed, merged or dropped."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from casmas_tf.data.dataset import RELABELLED
from casmas_tf.data.labels import find_classes, label_key
from casmas_tf.errors import UserError
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.description import TextDescription

_UNCHANGED: Mapping[str, str] = MappingProxyType({})


def with_rows(before: TextDescription, data: TextData) -> TextDescription:
    """Returns the description after an addition. It tells how the added rows were read."""
    assert data.addition
    file, description = data.files["train"], _with_target(before, data.target, _UNCHANGED)
    read: Any = {"layout": file.layout, "columns": dataclasses.asdict(file.columns)}
    return {**description, **read, **data.addition.fields}


def with_names(before: TextDescription, names: Mapping[str, str]) -> TextDescription:
    """Returns the description after a relabelling, for `checked_names`."""
    former = {old: names.get(new, new) for old, new in before.get("former_classes", {}).items()}
    description = _with_target(before, _renamed(Target.of(before), names), names)
    description.pop("label_types", None)
    return {**description, "data": RELABELLED, "former_classes": {**former, **names}}


def checked_names(description: TextDescription, names: Mapping[str, str]) -> dict[str, str]:
    """Implements `TakesAdditions.checked_names`."""
    target, task = Target.of(description), description["task"]
    if not target.classes or description["form"] == "choice":
        raise UserError(f"--relabel: {task} has no classes with names.")
    spelled = {target.class_named(old, "--relabel"): new.strip() for old, new in names.items()}
    staying = [name for name in target.classes if name not in spelled]
    by_key = {label_key(name): name for name in reversed([*staying, *spelled.values()])}
    spelled = {o: n if n in staying or not n else by_key[label_key(n)] for o, n in spelled.items()}
    for name in spelled.values():
        if target.is_multi_label and target.separator in name:
            raise UserError(f"--relabel: {target.separator!r} separates labels, as in {name!r}.")
    if len({*staying, *spelled.values()} - {""}) < 2:
        raise UserError(f"--relabel would leave {task} fewer than two classes.")
    return spelled


def moves(
    before: TextDescription, after: TextDescription, names: Mapping[str, str] = _UNCHANGED
) -> np.ndarray:
    """Returns which new output each earlier one becomes, as a matrix of 0 and 1."""
    if before["form"] == "choice" or not before["classes"]:
        return np.ones([1, 1])
    renamed = [names.get(name, name) for name in before["classes"]]
    return np.array([[old == new for new in after["classes"]] for old in renamed], float)


def _renamed(target: Target, names: Mapping[str, str]) -> Target:
    kept = [new for name in target.classes if (new := names.get(name, name))]
    classes = find_classes(kept, "--relabel", merge=False)
    positive = names.get(target.positive, target.positive)
    if len(classes) == 2 and not target.is_multi_label:
        positive = positive or classes[1]
    return dataclasses.replace(target, classes=classes, positive=positive)


def _with_target(
    before: TextDescription, target: Target, names: Mapping[str, str]
) -> TextDescription:
    """The head takes over the calibration. What was set for each class follows that class."""
    description: Any = {k: v for k, v in before.items() if k not in ("temperature", "score_line")}
    description |= target.record
    description.setdefault("searched_classes", before["classes"])

    def carried(values: Sequence[float], usual: float) -> list[float]:
        pairs = list(zip(before["classes"], values, strict=True))
        own = ([v for c, v in pairs if names.get(c, c) == name] for name in target.classes)
        return [statistics.fmean(found or [usual]) for found in own]

    if thresholds := before.get("thresholds"):
        usual = 0.5 if target.is_multi_label else statistics.fmean(thresholds)
        description["thresholds"] = carried(thresholds, usual)
    if before["class_weights"]:
        description["class_weights"] = weights = carried(before["class_weights"], 1.0)
        if names and before["weighting"] != ["balanced"]:
            pairs = zip(target.classes, weights, strict=True)
            description["weighting"] = [f"{name}:{weight:.4g}" for name, weight in pairs]
    return description
