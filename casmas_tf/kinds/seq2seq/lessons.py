"""The pairs that a model trains on, beside or before the task's own."""

import random
from collections.abc import Sequence

from casmas_tf.kinds.seq2seq.data import Pair, PairData
from casmas_tf.kinds.seq2seq.units import CHARACTERS, SYMBOLS, unit_of, units_in

MASK = "\ufffd"
_UNSEEN = 0xF0000  # Private characters begin here.
_DRILL_SHARE, _FEWEST_DRILLS = 0.04, 300
_FEWEST_MASKED = 20_000


def training_pairs(data: PairData) -> list[Pair]:
    """Adds rows that teach copying. The order is by length, so that a batch has little padding."""
    train, draw = data.splits["train"], random.Random(0)
    count = max(round(_DRILL_SHARE * len(train)), min(_FEWEST_DRILLS, len(train) // 2))
    drills = [_with_unseen(pair, data.units, draw) for pair in draw.sample(train, count)]
    return _by_length([*train, *drills], data.units[1], draw)


def masked_pairs(data: PairData) -> list[Pair]:
    """Half of each unlabelled text is masked and is the target, as in MASS (Song et al. 2019)."""
    draw, pairs, is_spelled = random.Random(0), [], unit_of(data.unlabelled) == CHARACTERS
    gap = "" if is_spelled else " "
    for text in list(data.unlabelled) * min(_FEWEST_MASKED // len(data.unlabelled) + 1, 8):
        parts = list(text) if is_spelled else text.split(" ")
        start = draw.randint(0, len(parts) - (size := (len(parts) + 1) // 2))
        span, parts[start : start + size] = parts[start : start + size], [MASK] * size
        pairs.append(Pair(gap.join(parts), (" " if data.units[1] == SYMBOLS else gap).join(span)))
    return _by_length(pairs, data.units[1], draw)


def _with_unseen(pair: Pair, units: Sequence[str], draw: random.Random) -> Pair:
    """Replaces symbols that both sides have. Without any, it inserts one equally far into both."""
    gaps = [" " if unit == SYMBOLS else "" for unit in units]
    sides = [
        text.split(" ") if gap else list(text) for text, gap in zip(pair[:2], gaps, strict=True)
    ]
    shared = sorted(
        one for one in set(sides[0]) - {" "} if sides[0].count(one) == sides[1].count(one)
    )
    chosen = draw.sample(shared, min(len(shared), draw.choice([1, 1, 2, 3, 16])))
    unseen, share = {one: chr(_UNSEEN + number) for number, one in enumerate(chosen)}, draw.random()
    for side in () if chosen else sides:
        side.insert(round(share * len(side)), chr(_UNSEEN))
    source, target = (
        gap.join(unseen.get(one, one) for one in side)
        for side, gap in zip(sides, gaps, strict=True)
    )
    return Pair(source, target, pair.weight)


def _by_length(pairs: list[Pair], unit: str, draw: random.Random) -> list[Pair]:
    """The noise also parts neighbours in a dictionary, which are too alike to share a batch."""
    return sorted(pairs, key=lambda pair: units_in(pair.target, unit) * draw.uniform(0.9, 1.1))
