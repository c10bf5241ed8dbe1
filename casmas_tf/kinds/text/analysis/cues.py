"""Words that predict a label by themselves."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

Example = Sequence[Sequence[str]]
"""The tokens of each text."""

_LEAST_EXAMPLES = 5
_LEAST_GAIN = 0.4
_LEVEL = 0.01


class Cue(NamedTuple):
    """Of the `examples` that have `word` in their `text`, a `share` has `label`.

    Attributes:
        usual_share: That label's, among all examples.
    """

    word: str
    text: int
    label: str
    examples: int
    share: float
    usual_share: float

    @property
    def surprise(self) -> float:
        """Chance gives such a share with a probability of at most exp(-surprise) (Chernoff)."""
        sides = ((self.share, self.usual_share), (1 - self.share, 1 - self.usual_share))
        return self.examples * sum(own * math.log(own / usual) for own, usual in sides if own)

    def within(self, examples: Sequence[Example]) -> list[int]:
        """Returns the indices of the examples that contain the cue word."""
        return [place for place, one in enumerate(examples) if self.word in one[self.text]]


def find_cues(examples: Sequence[Example], labels: Sequence[str]) -> list[Cue]:
    """Finds words that predict a label, and returns the surest first.

    A cue takes its label at least 40% of the way from its usual share to certainty. That is also
    beyond chance, at a level of 1% for all words and labels together (Bonferroni).
    """
    usual = collections.Counter(labels)
    counts = collections.defaultdict[tuple[int, str], collections.Counter[str]](collections.Counter)
    for example, label in zip(examples, labels, strict=True):
        for text, words in enumerate(example):
            for word in dict.fromkeys(words):
                counts[text, word][label] += 1
    tried = [
        Cue(word, text, label, own.total(), count / own.total(), usual[label] / len(labels))
        for (text, word), own in counts.items()
        if own.total() >= _LEAST_EXAMPLES
        for label, count in own.items()
    ]
    cues = [
        cue
        for cue in tried
        if cue.share - cue.usual_share > _LEAST_GAIN * (1 - cue.usual_share)
        and cue.surprise > math.log(len(tried) / _LEVEL)
    ]
    return sorted(cues, key=lambda cue: -cue.surprise)
