"""The few rows that a run keeps of a task, and how `--add_to` joins them with new rows."""

import collections
import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from casmas_tf.data.columns import Columns
from casmas_tf.data.holdout import content_key
from casmas_tf.data.labels import find_classes
from casmas_tf.data.learned import RowHashes, are_all_known, are_learned
from casmas_tf.data.sources import Source
from casmas_tf.errors import NothingNew, UserError
from casmas_tf.kinds.records import Added
from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.data import splits
from casmas_tf.kinds.text.data.examples import Example, ExampleFile
from casmas_tf.kinds.text.data.splits import Addition, TextData
from casmas_tf.kinds.text.data.targets import Target, unknown_labels
from casmas_tf.kinds.text.description import TextDescription, further_columns
from casmas_tf.settings import DataSettings


class KeptRow(TypedDict):
    """One example, which `stands_for` so many rows of its class.

    Attributes:
        unlearning: If the linear path ended by learning this validation row, what has to be added
            to its outputs to get those from before that.
        heads: The same for each head on the frozen encoder, under its place among the members.
        weight: The example's, unless that is 1.
    """

    texts: list[str]
    label: str
    fields: list[str]
    stands_for: float
    unlearning: NotRequired[list[float]]
    heads: NotRequired[dict[str, list[float]]]
    weight: NotRequired[float]


class KeptRows(TypedDict):
    """The `classes` of a task, and the kept `rows` of each split."""

    classes: list[str]
    rows: dict[str, list[KeptRow]]


def rows_to_keep(
    data: TextData, count: int, unlearnings: Mapping[int | None, Callable[[np.ndarray], np.ndarray]]
) -> KeptRows:
    """Draws up to `count` rows of each class from each split. For scores, each fifth is a class.

    Args:
        unlearnings: For some positions in the validation split, None gives `KeptRow.unlearning`,
            and a head's place gives its entry of `KeptRow.heads`.
    """
    stratum, kept = data.target.strata(data.splits["train"]), {}
    for split, examples in data.splits.items():
        earlier = data.addition.stands_for[split] if data.addition else []
        sizes = np.r_[np.ones(len(examples) - len(earlier)), earlier]
        by_class = collections.defaultdict(list)
        for place in shuffled(len(examples)):
            by_class[stratum(examples[place].label)].append(place)
        rows: dict[int, KeptRow] = {
            place: {
                "texts": list(examples[place].texts),
                "label": examples[place].label,
                "fields": list(examples[place].fields),
                "stands_for": float(sizes[places].sum() / len(places[:count])),
            }
            for places in by_class.values()
            for place in places[:count]
        }
        for place in [place for place in rows if examples[place].weight != 1]:
            rows[place]["weight"] = examples[place].weight
        for head, unlearning in unlearnings.items() if split == "validation" and rows else ():
            for row, change in zip(rows.values(), unlearning(np.array([*rows])), strict=True):
                if head is None:
                    row["unlearning"] = change.round(2).tolist()
                else:
                    row.setdefault("heads", {})[str(head)] = change.round(2).tolist()
        kept[split] = list(rows.values())
    if data.source.given:  # Its test rows are its validation rows, which a later test must not use.
        kept["test"] = []
    return {"classes": list(data.classes), "rows": kept}


def load_addition(
    source: Source,
    settings: DataSettings,
    before: TextDescription,
    kept: Any,
    learned: Sequence[RowHashes],
) -> TextData:
    """Reads and splits a task's new rows, and ends each split with the rows that were `kept`."""
    finder = splits.column_finder(source, settings, Columns.of(before), before["form"])
    files = splits.read_source(source, finder, settings)
    data = splits.split_examples(source, files, settings, lambda file: _target(file, before))
    kept_rows = kept["rows"] if kept else dict.fromkeys(data.splits, ())
    if settings.data_version > 1:
        data = _without_learned(data, kept_rows["train"], learned)
    # A kept row that has come again counts once, with its new label and in its new split.
    given = {content_key(*one.texts) for examples in data.splits.values() for one in examples}
    old = {
        split: [row for row in rows if content_key(*row["texts"]) not in given]
        for split, rows in kept_rows.items()
    }
    if source.given:
        old["test"] = old["validation"]
    classes = kept["classes"] if kept else before["classes"]
    blank = [0.0] * (len(classes) or 1)
    addition = Addition(
        classes,
        before["score_scale"],
        {split: [row["stands_for"] for row in rows] for split, rows in old.items()},
        {split: _weights(rows, data.splits[split], data) for split, rows in old.items()},
        [row.get("unlearning", blank) for row in old["validation"]],
        [row.get("heads", {}) for row in old["validation"]],
    )
    examples = {split: [*data.splits[split], *map(_example, old[split])] for split in data.splits}
    if source.given:
        examples["validation"] = examples["test"] = examples["validation"] or examples["train"][:]
    joined = dataclasses.replace(
        data,
        splits=examples,
        origins={
            split: f"{origin} and {len(old[split]):,} kept rows" if old[split] else origin
            for split, origin in data.origins.items()
        },
        fingerprint=hashlib.sha256(f"added {data.fingerprint}".encode()).hexdigest(),
        addition=addition,
    )
    for split in [split for split in examples if not examples[split]]:
        raise UserError(
            f"--add_to: too few rows of {files['train'].name} are new to make a {split} split. "
            f"Add rows, or learn the task afresh with --update={source.name}."
        )
    if missing := [name for name, size in joined.class_sizes("train").items() if not size]:
        raise UserError(
            f"--add_to: the run has kept no rows of the classes {', '.join(missing[:10])} of "
            f"{source.name}, and {files['train'].name} has none, so they would be forgotten. Add "
            "some rows of those classes, or learn the task with a higher --keep_rows."
        )
    return joined


def _without_learned(
    data: TextData, kept: Sequence[KeptRow], learned: Sequence[RowHashes]
) -> TextData:
    """Drops the rows that come again. One with another label is a correction, and trains.

    Without any `kept` rows, those that come again train too, so that their classes are not lost.
    """
    name, file = data.source.name, data.files["train"].name
    if not are_all_known(learned):
        given = {one.content for examples in data.splits.values() for one in examples}
        if 2 * sum(_example(row).content in given for row in kept) > len(kept):
            raise UserError(
                f"--add_to: {file} repeats rows that {name} has learned, and a run of casmas 0.2.0 "
                f"cannot tell which. Give only the new rows, or all rows with --update={name}."
            )
    new, again, repeated = dict[str, list[Example]](), list[Example](), 0
    for split, examples in data.splits.items():
        contents = [one.content for one in examples]
        labelled = map(data.target.labelled, contents, (one.label for one in examples))
        known, unchanged = are_learned(contents, learned), are_learned([*labelled], learned)
        rows = list(zip(examples, known, unchanged, strict=True))
        new[split] = [one for one, is_known, _ in rows if not is_known]
        if split != "test" or not data.source.given:  # Those are its validation rows again.
            again += [one for one, is_known, same in rows if is_known and not (same and kept)]
            repeated += sum(unchanged)
    if sum(map(len, new.values())) == sum(data.sizes.values()):
        return data
    if not new["train"] and not again:
        raise NothingNew(f"--add_to: {file} has no training row that {name} has not learned.")
    use = "They are not learned twice" if kept else "The run kept none, so they train again"
    note = f"{repeated:,} rows of {Path(file).name} are not new. {use}, and none is tested on."
    return dataclasses.replace(
        data,
        splits={**new, "train": [*new["train"], *again]},
        reading_notes=[*data.reading_notes, *([note] if repeated else [])],
    )


def scores_apart(data: TextData, predicted: Sequence[str]) -> Added:
    """Implements `SearchesModels.scores_apart`. A row with any new class counts as new."""
    assert data.addition
    new = [name for name in data.classes if name not in data.addition.classes]
    added: Added = {"new_classes": new, "groups": {}}
    if new:
        labels = [one.label for one in data.splits["test"]]
        is_new = np.array([bool({*new} & {*data.target.classes_in(label)}) for label in labels])
        is_right = np.array(labels) == np.array(predicted)
        groups = {"earlier": (data.addition.classes, ~is_new), "new": (new, is_new)}
        for group, (classes, rows) in groups.items():
            if rows.any():
                added["groups"][group] = {
                    "classes": len(classes),
                    "examples": int(rows.sum()),
                    "accuracy": 100 * float(is_right[rows].mean()),
                }
    return added


def _target(file: ExampleFile, before: TextDescription) -> Target:
    """Returns the earlier target with the file's new classes."""
    columns = (list(file.numeric), list(file.categorical))
    if len(file.pairs[0].texts) != before["texts"] or columns != further_columns(before):
        raise UserError(
            f"--add_to: the rows of {file.name} must have as many texts as those of "
            f"{before['task']}, and the same further columns. To replace the task, use --update."
        )
    target = Target.of(before)
    new = unknown_labels(file, target) if target.classes and before["form"] != "choice" else []
    if not new:
        return target
    classes = find_classes([*target.classes, *new], file.name, merge=False)
    return dataclasses.replace(target, classes=classes, positive="")


def _weights(rows: Sequence[KeptRow], new: Sequence[Example], data: TextData) -> list[float]:
    """A class's kept rows count as all its earlier rows, but not above the largest new class."""
    if not rows:
        return []
    stratum = data.target.strata([*new, *map(_example, rows)])
    most = max(collections.Counter(stratum(one.label) for one in new).values(), default=0)
    counts = collections.Counter(stratum(row["label"]) for row in rows)
    return [max(min(row["stands_for"], most / counts[stratum(row["label"])]), 1.0) for row in rows]


def _example(row: KeptRow) -> Example:
    first, second, *others = [*row["texts"], ""][: max(len(row["texts"]), 2)]
    fields, weight = tuple(row["fields"]), row.get("weight", 1.0)
    return Example(first, second, row["label"], 0, "", tuple(others), fields, weight=weight)
