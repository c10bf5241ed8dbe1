"""`casmas inspect`."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from casmas_tf.data.pair_task import PairData, load_pairs
from casmas_tf.data.sources import distinct_sources
from casmas_tf.files import FORMAT
from casmas_tf.settings import InspectSettings

_ROWS_NAMED = 20


def run_inspect(settings: InspectSettings) -> dict[str, Any]:
    """What is read from each task: files, columns, splits, labels, lengths and rows left out."""
    described = {
        source.name: _describe(load_pairs(source, settings), settings.max_tokens)
        for source in distinct_sources(settings.tasks)
    }
    return {"format": FORMAT, "command": "inspect", "tasks": described}


def _describe(data: PairData, max_tokens: int) -> dict[str, Any]:
    counts = {
        split: collections.Counter(pair.label for pair in pairs)
        for split, pairs in data.splits.items()
    }
    training = data.splits["train"]
    return {
        "synthetic": data.source.synthetic,
        "examples": {split: len(pairs) for split, pairs in data.splits.items()},
        "origins": dict(data.origins),
        "labels": {split: {name: counts[split][name] for name in data.classes} for split in counts},
        "max_tokens": max_tokens,
        "lengths": {
            "first": _lengths([pair.first for pair in training], max_tokens),
            "second": _lengths([pair.second for pair in training], max_tokens),
        },
        "files": [
            {
                "path": file.name,
                "columns": dataclasses.asdict(file.columns),
                "pairs": len(file.pairs),
                "left_out": {
                    reason: {"count": len(rows), "first_lines": list(rows[:_ROWS_NAMED])}
                    for reason, rows in file.left_out.items()
                },
            }
            for file in data.files.values()
            if not data.source.synthetic
        ],
    }


def _lengths(texts: Sequence[str], max_tokens: int) -> dict[str, float]:
    from casmas_tf.features.words import tokenize

    lengths = tokenize(texts).row_lengths().numpy()
    return {
        "mean": float(lengths.mean()),
        "longest": int(lengths.max()),
        "cut": int((lengths > max_tokens).sum()),
    }
