"""Measures `partial_fit` on Banking77, whose classes arrive in seven lots of eleven.

    python benchmarks/additions.py
    python benchmarks/additions.py --data=FOLDER --study_dir=runs/additions --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, in about five
minutes a seed. A default search learns the first lot. The seed decides which classes a lot has.

`one_class` opens the saved model of all lots but one class, and then adds ten rows of that class.
"""

import argparse
import functools
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
from records import Record, Records
from tables import print_table

from casmas_tf import TextClassifier, load
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings

_LOTS, _FEW_ROWS, _BINS = 7, 10, 10


def measure(data: Any, home: Path, seed: int, embeddings: str) -> Record:
    classes = random.Random(seed).sample(data.classes, len(data.classes))
    lots = [classes[lot::_LOTS] for lot in range(_LOTS)]
    rows, test = [*data.splits["train"], *data.splits["validation"]], data.splits["test"]

    def of(names: list[str]) -> tuple[list[str], list[str]]:
        own = [row for row in rows if row.label in names]
        return [row.first for row in own], [row.label for row in own]

    def grown(order: list[list[str]]) -> tuple[Any, list[float]]:
        model, seconds = load(first), []
        for lot in order:
            began = time.monotonic()
            model.partial_fit(*of(lot))
            seconds.append(time.monotonic() - began)
        return model, seconds

    if not (first := home / f"first-{embeddings}-{seed}").exists():
        TextClassifier(embeddings=embeddings, seed=seed).fit(*of(lots[0])).save(first)
    texts, labels = [row.first for row in test], np.array([row.label for row in test])
    model, seconds = grown(lots[1:])
    probabilities = model.predict_proba(texts)
    is_right = model.classes_[probabilities.argmax(axis=1)] == labels
    order = np.argsort(confidence := probabilities.max(axis=1))
    gaps = [abs(sum(confidence[own] - is_right[own])) for own in np.array_split(order, _BINS)]

    late = lots[-1][0]
    grown([lots[-1][1:], *lots[-2:0:-1]])[0].save(home / "all-but-one")
    other = load(home / "all-but-one")
    late_texts, late_labels = of([late])
    began = time.monotonic()
    other.partial_fit(late_texts[:_FEW_ROWS], late_labels[:_FEW_ROWS])
    one_class = time.monotonic() - began
    recall = other.score(
        [texts[at] for at in np.flatnonzero(labels == late)], labels[labels == late]
    )
    other.partial_fit(late_texts, late_labels)
    return {
        "accuracy": 100 * is_right.mean(),
        "first_lot": 100 * is_right[np.isin(labels, lots[0])].mean(),
        "calibration_error": 100 * sum(gaps) / len(labels),
        "lot_seconds": float(np.median(seconds)),
        "one_class_seconds": one_class,
        "one_class_recall": 100 * recall,
        "change_by_order": float(abs(other.predict_proba(texts[::8]) - probabilities[::8]).max()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--study_dir", type=Path)
    parser.add_argument(
        "--records", type=Path, default=Path(__file__).parent / "records/additions.jsonl"
    )
    parser.add_argument("--embeddings", default="auto")
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    records = Records(given.records)
    if given.data:
        data = load_data(single_source([str(given.data / "banking77")]), DataSettings())
        for seed in range(given.seeds):
            job = functools.partial(measure, data, given.study_dir, seed, given.embeddings)
            records.get(f"{given.embeddings} {seed}", job)
    found = records.starting("")
    names = [name for name in next(iter(found), ()) if name != "key"]
    rows = [[one["key"], *(f"{one[name]:.3g}" for name in names)] for one in found]
    print_table(["embeddings and seed", *names], rows)


if __name__ == "__main__":
    main()
