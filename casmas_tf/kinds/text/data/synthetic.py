"""The built-in synthetic task: entailment between generated sentences, labelled by logic.

A sentence relates two nouns by a quantifier, with or without a negation and an adjective:

    every young painter is a singer  /  some singer is not a young painter  ->  contradiction

A label comes from trying every possible world in which the phrases of both sentences have
members. Pairs come in families that have the same words in each sentence, in another order, and
different labels. A bag of words is therefore right on at most one pair of each family.
"""

import collections
import itertools
import random
from typing import NamedTuple

from casmas_tf.kinds.text.data.examples import Example, ExampleFile

NOUNS = ("baker", "dancer", "doctor", "farmer", "painter", "pilot", "sailor", "singer")
ADJECTIVES = ("brave", "famous", "tall", "young")
SIZES = {"test": 1000, "validation": 1000, "train": 8000}

# A kind of person has or lacks the first noun, the second noun and the adjective.
# A world is the set of kinds that exist in it.
_ADJECTIVE = 2
_KINDS = tuple(itertools.product((False, True), repeat=3))
_WORLDS = [
    frozenset(itertools.compress(_KINDS, exists))
    for exists in itertools.product((False, True), repeat=len(_KINDS))
]


class _Form(NamedTuple):
    """A sentence with its words left open. A phrase lists its properties in the order spoken."""

    quantifier: str
    subject: tuple[int, ...]
    negated: bool
    predicate: tuple[int, ...]

    def text(self, words: tuple[str, ...]) -> str:
        subject, predicate = (
            " ".join(words[index] for index in phrase) for phrase in (self.subject, self.predicate)
        )
        return f"{self.quantifier} {subject} is {'not ' * self.negated}a {predicate}"

    def truth(self, world: frozenset[tuple[bool, ...]]) -> bool | None:
        """None in a world where one of the phrases has no member."""
        subjects, predicates = (
            {kind for kind in world if all(kind[index] for index in phrase)}
            for phrase in (self.subject, self.predicate)
        )
        if not subjects or not predicates:
            return None
        fits = [(kind in predicates) != self.negated for kind in subjects]
        truths = {"every": all(fits), "not every": not all(fits), "some": any(fits)}
        return truths.get(self.quantifier, not any(fits))


def _forms() -> list[_Form]:
    # "Every baker is not a pilot" is ambiguous in English, so only "some" and "no" take "not".
    openings = [(word, False) for word in ("every", "not every", "some", "no")]
    openings += [("some", True), ("no", True)]
    return [
        _Form(quantifier, subject, negated, predicate)
        for quantifier, negated in openings
        for one, other in ((0, 1), (1, 0))
        for subject, predicate in (
            ((one,), (other,)),
            ((_ADJECTIVE, one), (other,)),
            ((one,), (_ADJECTIVE, other)),
        )
    ]


def _families() -> list[dict[str, list[tuple[_Form, _Form]]]]:
    """For each two bags of words that allow several labels, the pairs of forms under each label."""
    truths = {form: [form.truth(world) for world in _WORLDS] for form in _forms()}
    families: dict[tuple[str, ...], dict[str, list[tuple[_Form, _Form]]]] = collections.defaultdict(
        dict
    )
    for forms in itertools.permutations(truths, 2):
        premise, hypothesis = (truths[form] for form in forms)
        outcomes = {then for given, then in zip(premise, hypothesis, strict=True) if given} - {None}
        label = (
            "neutral" if len(outcomes) == 2 else "entailment" if any(outcomes) else "contradiction"
        )
        bags = tuple(" ".join(sorted(form.text(("A", "B", "C")).split())) for form in forms)
        families[bags].setdefault(label, []).append(forms)
    return [family for family in families.values() if len(family) > 1]


def generate_logic() -> dict[str, ExampleFile]:
    """The three splits, the same every time. No family is in two of them."""
    generator = random.Random(0)
    drawn = {}
    for family in _families():
        for nouns, adjective in itertools.product(itertools.combinations(NOUNS, 2), ADJECTIVES):
            # Only `random()` is promised to give the same numbers in every version of Python.
            chosen = {
                label: forms[int(generator.random() * len(forms))]
                for label, forms in family.items()
            }
            members = [
                (*(form.text((*nouns, adjective)) for form in forms), label)
                for label, forms in chosen.items()
            ]
            bags = tuple(" ".join(sorted(text.split())) for text in members[0][:2])
            drawn[bags] = (generator.random(), members)

    shuffled = (members for _, members in sorted(drawn.values()))
    files = {}
    for split, size in SIZES.items():
        rows: list[tuple[str, ...]] = []
        while len(rows) < size and (family_rows := next(shuffled, None)):
            rows += family_rows
        pairs = [
            Example(row[0], row[1], row[2], number) for number, row in enumerate(rows, start=1)
        ]
        files[split] = ExampleFile("the synthetic generator", pairs)
    return files
