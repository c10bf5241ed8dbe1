"""A seeded slice of the training rows, for a split that a task lacks."""

import collections
import hashlib
import json
from collections.abc import Callable, Sequence

from casmas_tf.kinds.text.data.examples import Example


class Holdout:
    """Splits off one part of the examples after another. Every part keeps the original order.

    Equal examples stay together, and so do those of one group. They are ranked by a hash of their
    text, so the choice depends on no library's random numbers.

    Attributes:
        rest: What has not been held out.
    """

    def __init__(self, pairs: Sequence[Example], seed: int, stratum: Callable[[str], str]) -> None:
        self.rest, self._stratum = list(pairs), stratum
        self._ranks = [_rank(pair, seed) for pair in pairs]
        self._grouped = any(pair.group for pair in pairs)
        if self._grouped:
            self._ranks = _joined(self._ranks, [pair.group for pair in pairs])

    def take(self, share: float) -> list[Example]:
        """Removes and returns about `share` of each stratum. At least one row of each is kept."""
        blocks: dict[bytes, list[str]] = collections.defaultdict(list)
        for rank, pair in zip(self._ranks, self.rest, strict=True):
            blocks[rank].append(self._stratum(pair.label))
        remaining = collections.Counter(key for keys in blocks.values() for key in keys)
        wanted = {key: max(1, round(share * count)) for key, count in remaining.items()}
        held, spare = set(), []
        for rank in sorted(blocks):
            if max(wanted.values()) <= 0:
                break
            counts = collections.Counter(blocks[rank])
            if any(remaining[key] <= count for key, count in counts.items()):
                continue
            if not self._fits(counts, wanted):
                spare.append(rank)
                continue
            held.add(rank)
            for key, count in counts.items():
                wanted[key] -= count
                remaining[key] -= count
        if not held and spare:  # Every group is far larger than the share.
            held.add(min(spare, key=lambda rank: len(blocks[rank])))
        rows = list(zip(self._ranks, self.rest, strict=True))
        self._ranks = [rank for rank in self._ranks if rank not in held]
        self.rest = [pair for rank, pair in rows if rank not in held]
        return [pair for rank, pair in rows if rank in held]

    def _fits(self, counts: dict[str, int], wanted: dict[str, int]) -> bool:
        """Returns whether adding a group brings the held-out counts closer to `wanted`."""
        if self._grouped:
            return sum(abs(wanted[key] - n) - abs(wanted[key]) for key, n in counts.items()) < 0
        return all(wanted[key] > 0 for key in counts)


def plain_texts(pair: Example) -> list[str]:
    """Normalises an example's texts, so that duplicates compare as equal."""
    return [" ".join(text.casefold().split()) for text in pair.texts]


def _rank(pair: Example, seed: int) -> bytes:
    return hashlib.sha256(json.dumps([seed, *plain_texts(pair)]).encode()).digest()


def _joined(ranks: Sequence[bytes], groups: Sequence[str]) -> list[bytes]:
    """Gives the same rank to all rows that are linked by a group or by equal texts."""
    parents: dict[bytes, bytes] = {}

    def root(rank: bytes) -> bytes:
        while (parent := parents.get(rank, rank)) != rank:
            parents[rank] = parents.get(parent, parent)
            rank = parent
        return rank

    first_rows: dict[str, bytes] = {}
    for rank, group in zip(ranks, groups, strict=True):
        if group:
            ends = root(rank), root(first_rows.setdefault(group.casefold(), rank))
            parents[max(ends)] = min(ends)
    # Hashed again, since the least of many ranks is small, and large groups would come first.
    return [hashlib.sha256(root(rank)).digest() for rank in ranks]
