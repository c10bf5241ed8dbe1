"""Where a model of texts goes wrong: by class, and example by example."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from casmas_tf.data.tables.writing import Sheet, beside
from casmas_tf.kinds.text.data.examples import Example, ExampleFile
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.scoring import Examples, judged


class ClassScores(TypedDict):
    """One class on a test split, in percent. A score of no examples is None."""

    label: str
    examples: int
    predicted: int
    precision: float | None
    recall: float | None
    f1: float | None


def class_scores(target: Target, examples: Examples) -> list[ClassScores]:
    """Returns the scores of every class, in the order of the classes."""
    actual, guessed = (target.memberships(examples[key]) for key in ("label", "predicted"))
    counts = (one.sum(axis=0).tolist() for one in (actual & guessed, actual, guessed))
    return [
        {
            "label": name,
            "examples": labels,
            "predicted": guesses,
            "precision": 100 * hits / guesses if guesses else None,
            "recall": 100 * hits / labels if labels else None,
            "f1": 200 * hits / (labels + guesses) if labels + guesses else None,
        }
        for name, hits, labels, guesses in zip(target.classes, *counts, strict=True)
    ]


def worst_first(target: Target, examples: Examples) -> list[tuple[int, float]]:
    """Returns each mistake's position with its confidence, or in regression with its error."""
    if target.classes:
        sizes, right = judged(target, examples)
    else:
        sizes = np.subtract(examples["predicted"], examples["label"])
        right = sizes == 0
    order = np.argsort(-np.abs(sizes), kind="stable")
    return [(int(at), float(f"{sizes[at]:.6g}")) for at in order if not right[at]]


def mistake_sheet(
    target: Target, examples: Examples, pairs: Sequence[Example], file: ExampleFile
) -> Sheet:
    """Returns the mistakes among the `pairs`, which come from `file`, with their inputs."""
    columns, count = file.columns, len(pairs[0].texts)
    texts = [columns.text or "text"]
    if count == 2:
        texts = [columns.first or "first", columns.second or "second"]
    elif count > 2:
        texts = ["question", *(f"choice{number}" for number in range(1, count))]
    ids = [file.id_column] if file.id_column else []
    added = ["label", "predicted", "confidence" if target.classes else "error", "line"]
    rows = [
        [
            *(pairs[at].id for _ in ids),
            *pairs[at].texts,
            *(getattr(field, "name", field) for field in pairs[at].fields),
            *(examples[key][at] for key in ("label", "predicted")),
            size,
            pairs[at].row,
        ]
        for at, size in worst_first(target, examples)
    ]
    fields = [*file.numeric, *file.categorical, *filter(None, [columns.image])]
    return Sheet(beside([*ids, *texts, *fields], added), rows, len(rows), ())
