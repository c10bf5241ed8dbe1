"""Chooses the training rows of a text task that make up the splits that it lacks."""

import collections
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from casmas_tf.data.holdout import by_key, content_key
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.fields import picture_in
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.seeds import derive_seed
from casmas_tf.settings.data import SplitSettings

_Key = TypeVar("_Key", str, bytes)


def assign_splits(
    pairs: Sequence[Example], missing: Sequence[str], target: Target, settings: SplitSettings
) -> list[str]:
    """Returns each example's split. Equal texts stay together, and so do the rows of a group."""
    if settings.data_version == 1:
        holdout = _ExactShares(pairs, settings.split_seed, target.strata(pairs))
        held: dict[int, str] = {}
        for split in missing:
            # A share of all the training file's rows, however many are left by now.
            share = settings.holdout_share * len(pairs) / len(holdout.rest)
            held |= dict.fromkeys(map(id, holdout.take(share)), split)
        return [held.get(id(pair), "train") for pair in pairs]
    classes = [target.classes_in(pair.label) or [""] for pair in pairs] if target.classes else []
    reasons = [pair.suggested_as for pair in pairs]
    return by_key(_keys_of(pairs), missing, settings, classes, reasons=reasons)


def assign_folds(pairs: Sequence[Example], count: int) -> np.ndarray:
    """Deals the examples out to folds, label by label. What a split keeps together stays so."""
    keys = _keys_of(pairs)
    labels = dict(zip(keys, (pair.label for pair in pairs), strict=True))
    dealt = sorted(labels, key=lambda key: (labels[key], derive_seed(0, key)))
    folds = {key: place % count for place, key in enumerate(dealt)}
    return np.array([folds[key] for key in keys])


def _keys_of(pairs: Sequence[Example]) -> list[str]:
    """Questions recur from picture to picture, so a row with a picture is known by that."""
    keys = [f"text {picture_in(pair.fields) or content_key(*pair.texts)}" for pair in pairs]
    if not any(pair.group for pair in pairs):
        return keys
    groups = [pair.group and f"group {content_key(pair.group)}" for pair in pairs]
    # "group" sorts first, so it names the linked rows.
    return _linked(keys, [group or key for group, key in zip(groups, keys, strict=True)])


class _ExactShares:
    """The rule of `--data_version=1`: the lowest hashes of each stratum, up to an exact share.

    Attributes:
        rest: What has not been held out.
    """

    def __init__(self, pairs: Sequence[Example], seed: int, stratum: Callable[[str], str]) -> None:
        self.rest, self._stratum = list(pairs), stratum
        self._ranks = [_rank(pair, seed) for pair in pairs]
        self._grouped = any(pair.group for pair in pairs)
        if self._grouped:
            firsts: dict[str, bytes] = {}
            links = [
                firsts.setdefault(pair.group.casefold(), rank) if pair.group else rank
                for pair, rank in zip(pairs, self._ranks, strict=True)
            ]
            # Hashed again, since the least of many ranks is small.
            self._ranks = [hashlib.sha256(one).digest() for one in _linked(self._ranks, links)]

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


def _rank(pair: Example, seed: int) -> bytes:
    texts = (" ".join(text.casefold().split()) for text in pair.texts)
    return hashlib.sha256(json.dumps([seed, *texts]).encode()).digest()


def _linked(keys: Sequence[_Key], links: Sequence[_Key]) -> list[_Key]:
    """Joins each key with its link, and replaces it with the least key that it is joined with."""
    parents: dict[_Key, _Key] = {}

    def root(key: _Key) -> _Key:
        while (parent := parents.get(key, key)) != key:
            parents[key] = parents.get(parent, parent)
            key = parent
        return key

    for key, link in zip(keys, links, strict=True):
        ends = root(key), root(link)
        parents[max(ends)] = min(ends)
    return list(map(root, keys))
