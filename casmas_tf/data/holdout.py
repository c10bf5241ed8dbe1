"""Holds out training rows for the splits that a task lacks."""

import collections
import hashlib
import json
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from casmas_tf.data.split_files import SPLITS
from casmas_tf.data.suggestions import RANDOM, TYPICAL, UNCERTAIN
from casmas_tf.settings.data import SplitSettings

SLICE = "a slice of "
"""Begins the origin of a split that was held out."""

_ENOUGH_TO_SPARE_ONE = 10
_Example = TypeVar("_Example")


def content_key(*texts: str) -> str:
    """Returns what is left of a row's texts without their case, spaces and Unicode spelling.

    >>> content_key("Caf\u00e9  open", "Yes") == content_key("cafe\u0301 open ", "yes")
    True
    """
    return "\t".join("".join(unicodedata.normalize("NFKC", t).casefold().split()) for t in texts)


def complete_splits(
    splits: Mapping[str, Sequence[_Example]],
    origins: Mapping[str, str],
    settings: SplitSettings,
    assign: Callable[[Sequence[_Example], Sequence[str]], Sequence[str]],
    *,
    needs_test: bool = True,
) -> tuple[dict[str, Sequence[_Example]], dict[str, str]]:
    """Makes the missing splits. Without a test file, the validation file is the test split.

    Args:
        assign: Takes the training rows and the missing splits, and returns the split of each row.
        needs_test: If it is False, the validation split is the test split too. If too few rows
            can be spared for it, the training rows stand in.
    """
    splits, origins = dict(splits), dict(origins)
    if needs_test and "validation" in splits and "test" not in splits:
        splits["test"], origins["test"] = splits["validation"], origins["validation"]
        if not settings.select_on_dev:
            del splits["validation"]
    needed = ("test", "validation") if needs_test else ("validation",)
    missing = [split for split in needed if split not in splits]
    if missing and (needs_test or len(splits["train"]) >= _ENOUGH_TO_SPARE_ONE):
        assigned = list(zip(splits["train"], assign(splits["train"], missing), strict=True))
        for split in ("train", *missing):
            splits[split] = [row for row, own in assigned if own == split]
        origins |= dict.fromkeys(missing, SLICE + origins["train"])
    if not needs_test:
        if not splits.get("validation"):
            splits["validation"], origins["validation"] = list(splits["train"]), origins["train"]
        splits["test"], origins["test"] = splits["validation"], origins["validation"]
    return {split: splits[split] for split in SPLITS}, {split: origins[split] for split in SPLITS}


def by_key(
    keys: Sequence[str],
    missing: Sequence[str],
    settings: SplitSettings,
    classes: Sequence[Collection[str]] = (),
    least: int = 1,
    reasons: Sequence[str] = (),
) -> list[str]:
    """Gives each row a split by a hash of its key, so that no other row has a say in it.

    Args:
        reasons: Why `casmas suggest` picked each row. Its random rows are for the test, and its
            other rows never are, since a score on those would mislead.
    """
    seed = f"{settings.split_seed} "
    digests = (hashlib.sha256((seed + key).encode(errors="replace")).digest() for key in keys)
    draws = [int.from_bytes(digest[:6]) / 2**48 for digest in digests]
    share = settings.holdout_share
    if "test" in missing and any(reasons):
        marked = list(zip(draws, reasons, strict=True))
        moved = {
            d: (2 * share + d) for d, why in marked if why in (TYPICAL, UNCERTAIN) and d < share
        }
        moved |= {d: d * share for d, why in marked if why == RANDOM}
        draws = [moved.get(draw, draw) for draw in draws]
    return by_draw(draws, missing, share, classes, least)


def by_draw(
    draws: Sequence[float],
    missing: Sequence[str],
    share: float,
    classes: Sequence[Collection[str]] = (),
    least: int = 1,
) -> list[str]:
    """Holds out the draws below `share` for the test, and the next `share` for validation.

    Rows with the same draw stay together. Only a shortage moves them: each of the rows' `classes`
    keeps a training row, and each missing split gets `least` different draws if there are enough.

    >>> by_draw([0.05, 0.5, 0.15, 0.9], ["test", "validation"], 0.1)
    ['test', 'train', 'validation', 'train']
    """
    needs = collections.defaultdict[float, set[str]](set)
    for draw, own in zip(draws, classes or [[""]] * len(draws), strict=True):
        needs[draw].update(own)
    bands = {at: split for at, split in enumerate(("test", "validation")) if split in missing}
    splits = {draw: bands.get(int(draw / share), "train") for draw in sorted(needs)}
    kept = collections.Counter(
        name for draw, split in splits.items() if split == "train" for name in needs[draw]
    )
    for draw in reversed(splits):
        if splits[draw] != "train" and not all(kept[name] for name in needs[draw]):
            splits[draw] = "train"
            kept.update(needs[draw])
    for split in missing:
        lacking = least - list(splits.values()).count(split)
        for draw in splits if lacking > 0 else ():
            if lacking and splits[draw] == "train" and all(kept[one] > 1 for one in needs[draw]):
                splits[draw], lacking = split, lacking - 1
                kept.subtract(needs[draw])
    return [splits[draw] for draw in draws]


def by_rank(
    groups: Sequence[Any], missing: Sequence[str], settings: SplitSettings, least: int = 1
) -> list[str]:
    """The rule of `--data_version=1`: a fixed number of rows, those with the lowest hashes."""
    keys = (json.dumps([settings.split_seed, group]) for group in groups)
    ranks = [hashlib.sha256(key.encode()).digest() for key in keys]
    wanted, held = max(round(settings.holdout_share * len(ranks)), least), dict[bytes, str]()
    for split in missing:
        held |= dict.fromkeys(sorted(rank for rank in ranks if rank not in held)[:wanted], split)
    return [held.get(rank, "train") for rank in ranks]
