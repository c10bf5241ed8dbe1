"""Simulates labelling what `casmas suggest` picks, beside labelling random rows.

    python benchmarks/suggest.py --data=FOLDER

A task's training rows are the pile, and a picked row gets its true label. Three rounds of 200 are
picked, the first without a model. The model is logistic regression on the default encoder's
vectors, with its penalty by cross-validation. As in a search, it learns neither the random share
of the suggested rows nor a tenth of the random ones. Scores are on the task's test split.
"""

import argparse
import statistics
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from tables import print_table
from trainings import COLUMNS

from casmas_tf.data.sources import Source
from casmas_tf.data.suggestions import RANDOM
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings, SuggestSettings
from casmas_tf.suggesting.picking import pick
from casmas_tf.suggesting.vectors import encoder_for, vectors_of

_TASKS = {"Banking77": "banking77", "TREC": "trec", "AG News": "ag_news"}
_ROUNDS, _SEEDS = (200, 200, 200), 3


def fitted(vectors: np.ndarray, labels: np.ndarray) -> Any:
    model = LogisticRegression(max_iter=200, tol=1e-3)
    search = GridSearchCV(model, {"C": [3, 15, 100]}, cv=KFold(3, shuffle=True, random_state=0))
    with warnings.catch_warnings(action="ignore"):  # Of classes with few rows.
        return search.fit(vectors, labels)


def suggested(vectors: np.ndarray, labels: np.ndarray, seed: int) -> Any:
    done, learned, model = list[int](), list[int](), None
    for size in _ROUNDS:
        rest, doubts = np.setdiff1d(np.arange(len(labels)), done), None
        if model:
            doubts = 1 - np.diff(np.sort(model.predict_proba(vectors[rest]))[:, -2:])[:, 0]
        picks = pick(
            np.ones(len(rest)),
            size,
            vectors[rest].__getitem__,
            doubts=doubts,
            labelled=vectors[done],
            random_share=SuggestSettings.random_share,
            seed=seed,
        )
        done += [rest[one.place] for one in picks]
        learned += [rest[one.place] for one in picks if one.reason != RANDOM]
        model = fitted(vectors[learned], labels[learned])
    return model


def accuracies(task: Path) -> dict[str, float]:
    columns: Any = COLUMNS.get(task.name, {})
    splits = load_data(Source.parse(str(task)), DataSettings(**columns)).splits
    pile, test = [*splits["train"], *splits["validation"]], splits["test"]
    texts, labels = [one.first for one in (*pile, *test)], [one.label for one in (*pile, *test)]
    vectors, test_vectors = np.split(vectors_of(texts, encoder_for("auto", texts)), [len(pile)])
    truths, test_truths = np.split(np.array(labels), [len(pile)])

    def at_random(count: int, seed: int) -> Any:
        rows = np.random.default_rng(seed).permutation(len(pile))[: count * 9 // 10]
        return fitted(vectors[rows], truths[rows])

    models = {
        "600 random labels": [at_random(600, seed) for seed in range(_SEEDS)],
        "1,000 random labels": [at_random(1000, seed) for seed in range(_SEEDS)],
        "600 suggested labels": [suggested(vectors, truths, seed) for seed in range(_SEEDS)],
    }
    return {
        arm: 100 * statistics.fmean(model.score(test_vectors, test_truths) for model in own)
        for arm, own in models.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    found = [accuracies(parser.parse_args().data / name) for name in _TASKS.values()]
    rows = ((arm, [task[arm] for task in found]) for arm in found[0])
    print_table(
        ["Accuracy, three seeds", *_TASKS, "Mean"],
        ([arm, *(f"{one:.1f}" for one in (*own, statistics.fmean(own)))] for arm, own in rows),
    )


if __name__ == "__main__":
    main()
