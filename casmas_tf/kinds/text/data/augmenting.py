"""Altered copies of examples. They have no labels, and are for a teacher to answer."""

import collections
import itertools
import random
from collections.abc import Iterator, Sequence

from casmas_tf.kinds.text.data.rewording import split_words

Texts = tuple[str, ...]
_REPLACED, _DROPPED, _EXCHANGED = 0.15, 0.05, 0.25


def altered_copies(examples: Sequence[Texts], copies: int, seed: int) -> list[Texts]:
    """Makes distinct altered copies of examples, after Tang et al. 2019.

    A word may be dropped or replaced. Its replacement occurs elsewhere between the same neighbours,
    or failing that, after the same word. Sometimes the later texts are taken from another example
    whose first text shares a word with this example's first text.
    """
    # Only `random()` is promised to give the same numbers in every version of Python.
    chance = random.Random(seed).random
    split = [list(map(split_words, texts)) for texts in examples]
    fitting: dict[tuple[str, str | None], list[str]] = collections.defaultdict(list)
    related = collections.defaultdict(list)
    for example in split:
        for before, word, after in itertools.chain(*map(_in_context, example)):
            if "[[" not in word:
                fitting[before, after].append(word)
                fitting[before, None].append(word)
        for word in dict.fromkeys(example[0]):
            related[word].append(example)

    def altered(words: Sequence[str]) -> str:
        kept = []
        for before, word, after in _in_context(words):
            draw = 1.0 if "[[" in word else chance()
            if draw < _REPLACED:
                options = fitting[before, after]
                options = options if len(options) > 2 else fitting[before, None]
                kept.append(options[int(chance() * len(options))])
            elif draw >= _REPLACED + _DROPPED:
                kept.append(word)
        return " ".join(kept or words)

    def copy(example: list[list[str]]) -> Texts:
        first, *others = example
        if others and first and chance() < _EXCHANGED:
            options = min(
                (related[word] for word in first), key=lambda own: (len(own) < 5, len(own))
            )
            others = options[int(chance() * len(options))][1:]
        return tuple(map(altered, [first, *others]))

    known = set(examples)
    made = dict.fromkeys(copy(example) for _ in range(copies) for example in split)
    return [texts for texts in made if texts not in known]


def _in_context(words: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    return zip(["", *words], words, [*words[1:], ""], strict=False)
