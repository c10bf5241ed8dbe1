"""A seeded slice of the training rows, for a split that a task lacks."""

import collections
import hashlib
import json
from collections.abc import Sequence

from casmas_tf.data.labels import label_key
from casmas_tf.data.pairs import Pair


def hold_out(pairs: Sequence[Pair], share: float, seed: int) -> tuple[list[Pair], list[Pair]]:
    """The pairs that stay and those held out, both in their original order.

    Each class gives about `share` of its rows, and keeps at least one. Equal pairs stay together.
    Rows are ranked by a hash of their text, so the choice depends on no library's random numbers.
    """
    ranks = [_rank(pair, seed) for pair in pairs]
    groups: dict[bytes, list[str]] = collections.defaultdict(list)
    for rank, pair in zip(ranks, pairs, strict=True):
        groups[rank].append(label_key(pair.label))

    remaining = collections.Counter(key for keys in groups.values() for key in keys)
    wanted = {key: max(1, round(share * count)) for key, count in remaining.items()}
    held = set()
    for rank in sorted(groups):
        counts = collections.Counter(groups[rank])
        if all(wanted[key] > 0 and remaining[key] > count for key, count in counts.items()):
            held.add(rank)
            for key, count in counts.items():
                wanted[key] -= count
                remaining[key] -= count
    return (
        [pair for rank, pair in zip(ranks, pairs, strict=True) if rank not in held],
        [pair for rank, pair in zip(ranks, pairs, strict=True) if rank in held],
    )


def _rank(pair: Pair, seed: int) -> bytes:
    texts = [" ".join(text.casefold().split()) for text in (pair.first, pair.second)]
    return hashlib.sha256(json.dumps([seed, *texts]).encode()).digest()
