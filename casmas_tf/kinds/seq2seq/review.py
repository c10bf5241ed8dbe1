"""What the report shows of a model's confidence and of its commonest errors."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from casmas_tf.kinds.records import ExampleResults
from casmas_tf.kinds.seq2seq.scoring import is_right
from casmas_tf.kinds.seq2seq.units import CHARACTERS
from casmas_tf.terminal import Rows

_THRESHOLDS, _SHOWN = (0.0, 0.5, 0.7, 0.9, 0.95), 12


def review(task: Any, results: ExampleResults) -> dict[str, Rows]:
    """Each table has a heading, and is about the test split."""
    test, is_spelled = results["test"], task.data.units[1] == CHARACTERS
    rows = list(zip(task.data.splits["test"], test["predicted"], test["confidence"], strict=True))
    right = np.array([is_right(answer, pair) for pair, answer, _ in rows])
    sure, by_threshold = np.array(test["confidence"]), []
    for least in (least for least in _THRESHOLDS if (sure >= least).any()):
        shares = np.mean(sure >= least), sure[sure >= least].mean(), right[sure >= least].mean()
        by_threshold.append([f"{least:g}", *(f"{share:.1%}" for share in shares)])
    wrong = sorted((rows[at] for at in np.flatnonzero(~right)), key=lambda row: -row[2])
    edits = collections.defaultdict(list)
    for pair, answer, _ in wrong:
        for edit in edits_of(pair.target, answer, "" if is_spelled else " "):
            edits[edit].append(pair.source)
    commonest = sorted(edits.items(), key=lambda entry: -len(entry[1]))[:_SHOWN]
    return {
        "thresholds": [
            ["Threshold", "Rows answered", "Mean confidence", "Exactly right"],
            *by_threshold,
        ],
        "errors": [
            ["Target", "Answer", "Count", "Such as in"],
            *([*edit, str(len(sources)), sources[0]] for edit, sources in commonest),
        ],
        "mistakes": [
            ["Source", "Target", "Answer", "Confidence"],
            *(
                [*pair[:2], answer, f"{math.floor(100 * own)}%"]
                for pair, answer, own in wrong[:_SHOWN]
            ),
        ],
    }


def edits_of(target: str, answer: str, gap: str) -> Sequence[tuple[str, str]]:
    """Returns the stretches in which two texts differ.

    >>> edits_of("a b e t", "a b ɛ t s", " ")
    [('e', 'ɛ'), ('', 's')]
    """
    from rapidfuzz.distance import Levenshtein

    true, given = (text.split(gap) if gap else list(text) for text in (target, answer))
    return [
        (
            gap.join(true[one.src_start : one.src_end]),
            gap.join(given[one.dest_start : one.dest_end]),
        )
        for one in Levenshtein.opcodes(true, given)
        if one.tag != "equal"
    ]
