"""Reads the rows that `--add_to` gives a task, and the few test rows that a run may keep."""

import collections
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from casmas_tf.data.columns import Columns
from casmas_tf.data.labels import find_classes
from casmas_tf.data.learned import RowHashes, are_all_known, are_learned
from casmas_tf.data.sources import Source
from casmas_tf.errors import NothingNew, UserError
from casmas_tf.kinds.abilities import Remembered
from casmas_tf.kinds.records import Added
from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.data import splits
from casmas_tf.kinds.text.data.examples import Example, ExampleFile, fingerprint
from casmas_tf.kinds.text.data.splits import Addition, TextData
from casmas_tf.kinds.text.data.targets import Target, relabel, unknown_labels
from casmas_tf.kinds.text.description import TextDescription, further_columns
from casmas_tf.settings import DataSettings

_WEIGHT_OF_A_CORRECTION = 3.0  # The sums still have the row with its earlier label.


class KeptRow(TypedDict):
    """One example, which `stands_for` so many rows of its class. Its `weight` is 1 by default."""

    texts: list[str]
    label: str
    fields: list[str]
    stands_for: float
    weight: NotRequired[float]


class KeptRows(TypedDict):
    """The kept `rows` by split. Earlier releases kept those of other splits than the test too."""

    rows: dict[str, list[KeptRow]]


def rows_to_keep(data: TextData, count: int) -> KeptRows:
    """Draws up to `count` test rows of each class. For scores, each fifth is a class."""
    examples, by_class = data.splits["test"], collections.defaultdict(list)
    stratum = data.target.strata([*data.splits["train"], *examples])
    for place in shuffled(len(examples)):
        by_class[stratum(examples[place].label)].append(examples[place])
    rows: list[KeptRow] = [
        {
            "texts": list(one.texts),
            "label": one.label,
            "fields": list(one.fields),
            "stands_for": len(own) / len(own[:count]),
        }
        for own in by_class.values()
        for one in own[:count]
    ]
    return {"rows": {"test": rows}}


def relabelled_rows(kept: Any, after: TextDescription, names: Mapping[str, str]) -> KeptRows:
    """Implements `TakesAdditions.relabelled_rows`."""
    target, rows = Target.of(after), collections.defaultdict[str, list[Any]](list)
    for split, own in kept["rows"].items():
        for row in own:
            classes = {names.get(name, name) for name in target.classes_in(row["label"])} - {""}
            if classes or target.is_multi_label:
                label = target.separator.join(sorted(classes, key=target.classes.index))
                rows[split].append({**row, "label": label})
    return {"rows": rows}


def load_addition(
    source: Source, settings: DataSettings, before: TextDescription, known: Remembered
) -> TextData:
    """Reads and splits a task's new rows, and ends the held-out splits with the kept rows."""
    if "pictures" in before:
        raise UserError(f"--add_to cannot learn from pictures. Use --update={source.name}.")
    data, kept = _read(source, settings, before), known.kept.get("rows", {})
    earlier = [] if known.has_sums else _earlier_rows(known)
    if settings.data_version > 1:
        data = _without_learned(data, before, known, is_remembered=known.has_sums or bool(earlier))
    # A kept row that has come again counts once, with its new label and in its new split.
    given = {one.content for examples in data.splits.values() for one in examples}
    old = {
        split: [row for row in map(_example, kept.get(split, ())) if row.content not in given]
        for split in (() if source.given else ("validation", "test"))
    }
    examples = {split: [*own, *old.get(split, ())] for split, own in data.splits.items()}
    if source.given:
        examples["validation"] = examples["test"] = examples["validation"] or examples["train"]
    elif data.selects_on_test:
        examples["validation"] = examples["test"]
    for split in [split for split in examples if not examples[split]]:
        raise UserError(
            f"--add_to: too few rows of {data.files['train'].name} are new to make a {split} "
            f"split. Add rows, or learn the task afresh with --update={source.name}."
        )
    digest = hashlib.sha256(f"added {data.fingerprint}".encode()).hexdigest()
    fields: dict[str, Any] = {"data": digest, "splitting": settings.splitting}
    fields["encoding"] = settings.encoding
    fields |= {"unlabelled": list(settings.unlabelled), "synthetic": source.synthetic}
    if source.given and source.given.label_types:
        fields["label_types"] = source.given.label_types
    counts = {split: len(old.get(split, ())) for split in examples}
    joined = dataclasses.replace(
        data,
        splits=examples,
        origins={
            split: f"{origin} and {counts[split]:,} kept rows" if counts[split] else origin
            for split, origin in data.origins.items()
        },
        fingerprint=digest,
        addition=Addition(before["classes"], counts, earlier, fields),
    )
    _require_every_class(joined, before["classes"] if known.has_sums else [])
    return joined.without_repeats(settings, spared=counts) if not source.given else joined


def _read(source: Source, settings: DataSettings, before: TextDescription) -> TextData:
    """Nothing is chosen by a validation split, so rows in memory need none."""
    finder = splits.column_finder(source, settings, Columns.of(before), before["form"])
    files = splits.read_source(source, finder, settings)
    if not source.given:
        return splits.split_examples(source, files, settings, lambda file: _target(file, before))
    target = _target(files["train"], before)
    target = target.judged_by(before["metric"], files["train"].name)
    rows = {split: relabel(file, target) for split, file in files.items()}
    held_out = rows.get("validation", [])
    rows |= {"validation": held_out, "test": held_out}
    origins, digest = dict.fromkeys(rows, source.name), source.fingerprint(fingerprint(files))
    return TextData(source, rows, origins, digest, files, target, True)


def _earlier_rows(known: Remembered) -> list[Example]:
    if data := known.reload():
        return list(data.learned_examples())
    kept = known.kept.get("rows", {})
    rows = [*kept.get("train", ()), *kept.get("validation", ())]
    return [_example(row, row["stands_for"]) for row in rows]


def _require_every_class(data: TextData, summed: Sequence[str]) -> None:
    assert data.addition
    rows = [*data.addition.earlier, *data.splits["train"]]
    present = {*summed, *(name for row in rows for name in data.target.classes_in(row.label))}
    if missing := [name for name in data.classes if name not in present]:
        raise UserError(
            f"--add_to: an earlier casmas kept no rows of the classes {', '.join(missing[:10])} of "
            f"{data.source.name}, and {data.files['train'].name} has none, so they would be "
            "forgotten. Add some rows of those classes, or put the task's data back in its place."
        )


def _without_learned(
    data: TextData, before: TextDescription, known: Remembered, *, is_remembered: bool
) -> TextData:
    """Drops the rows that come again. One with another label is a correction, and trains.

    If nothing `is_remembered` of the learned rows, those that come again train too.
    """
    name, file = data.source.name, data.files["train"].name
    if not are_all_known(known.learned):
        given = {one.content for examples in data.splits.values() for one in examples}
        kept = known.kept.get("rows", {}).get("train", ())
        if 2 * sum(_example(row).content in given for row in kept) > len(kept):
            raise UserError(
                f"--add_to: {file} repeats rows that {name} has learned, and a run of casmas 0.2.0 "
                f"cannot tell which. Give only the new rows, or all rows with --update={name}."
            )
    new, again, repeated = dict[str, list[Example]](), list[Example](), 0
    for split, examples in data.splits.items():
        is_known = are_learned([one.content for one in examples], known.learned)
        is_same = _are_unchanged(examples, data.target, before, known.learned)
        new[split] = [one for one, old in zip(examples, is_known, strict=True) if not old]
        if split == "test" and data.selects_on_test:
            new[split] = new["validation"]
            continue
        repeated += sum(is_same)
        for one, old, same in zip(examples, is_known, is_same, strict=True):
            if old and not (same and is_remembered):
                is_corrected = not same and one.label in (before["classes"] or [one.label])
                factor = _WEIGHT_OF_A_CORRECTION if is_corrected else 1
                again.append(one._replace(weight=factor * one.weight))
    if sum(map(len, new.values())) == sum(data.sizes.values()):
        return data
    if not new["train"] and not again:
        raise NothingNew(f"--add_to: {file} has no training row that {name} has not learned.")
    use = "They are not learned twice" if is_remembered else "They train again"
    note = f"{repeated:,} rows of {Path(file).name} are not new. {use}, and none is tested on."
    return dataclasses.replace(
        data,
        splits={**new, "train": [*new["train"], *again]},
        reading_notes=[*data.reading_notes, *([note] if repeated else [])],
    )


def _are_unchanged(
    examples: Sequence[Example],
    target: Target,
    before: TextDescription,
    learned: Sequence[RowHashes],
) -> list[bool]:
    """A row may have been learned under an earlier name of its class. A dropped class is gone."""
    names = collections.defaultdict(list)
    for old, new in before.get("former_classes", {}).items():
        names[new].append(old)
    keys = [
        (place, target.labelled(one.content, label))
        for place, one in enumerate(examples)
        if not target.classes or {*target.classes_in(one.label)} <= {*before["classes"]}
        for label in (one.label, *names.get(one.label, ()))
    ]
    found = are_learned([key for _, key in keys], learned)
    unchanged = {place for (place, _), is_learned in zip(keys, found, strict=True) if is_learned}
    return [place in unchanged for place in range(len(examples))]


def scores_apart(data: TextData, predicted: Sequence[str]) -> Added:
    """Implements `TakesAdditions.scores_apart`. A row with any new class counts as new."""
    assert data.addition
    new = [name for name in data.classes if name not in data.addition.classes]
    added: Added = {"new_classes": new, "groups": {}}
    if new and predicted:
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
    splits.require_examples(file)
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


def _example(row: KeptRow, copies: float = 1.0) -> Example:
    first, second, *others = [*row["texts"], ""][: max(len(row["texts"]), 2)]
    fields, weight = tuple(row["fields"]), copies * row.get("weight", 1.0)
    return Example(first, second, row["label"], 0, "", tuple(others), fields, weight=weight)
