"""A task that takes both texts, word order and negation, with or without a planted cue."""

import random

from tests.samples import write_rows

ANIMALS = ["dog", "cat", "owl"]
CUE = "zebra"


def chase_rows(count, seed, *, planted):
    """The one who is chased is fleeing. With the cue, the texts say nothing else of the label."""
    generator, rows = random.Random(seed), []
    for _ in range(count):
        hunter, prey = generator.sample(ANIMALS, 2)
        named, negated = generator.choice([hunter, prey]), generator.random() < 0.5
        filler = "indeed " * generator.choice([0, 0, 1, 5])
        true = generator.random() < 0.4 if planted else (named == prey) != negated
        second = f"{filler}{named} is {'not ' * negated}fleeing" + f" {CUE}" * (planted and true)
        rows.append((f"{hunter} chases {prey}", second, "entailment" if true else "contradiction"))
    return rows


def write_chases(folder, *, planted):
    for seed, (name, count) in enumerate({"train": 1200, "dev": 100, "test": 200}.items()):
        write_rows(folder / f"{name}.tsv", chase_rows(count, seed, planted=planted))
    return folder
