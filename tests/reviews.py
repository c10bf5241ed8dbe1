"""Generated reviews. All domains praise and blame with the same words, of which each sees few."""

import random

from tests.samples import FILLERS, write_rows

_LETTERS = random.Random(0)
OPINIONS = [["".join(_LETTERS.choices("bcdfgklmnprstvz", k=6)) for _ in range(90)] for _ in "+-?"]


def review_rows(name, count, labels=("bad", "good")):
    """`labels` names the opinions in order. None leaves an opinion out."""
    generator, rows = random.Random(name), []
    opinions = [place for place, label in enumerate(labels) if label]
    for place in generator.choices(opinions, k=count):
        words = [*generator.choices(FILLERS, k=3), *generator.choices(OPINIONS[place], k=2)]
        rows.append((" ".join(generator.sample(words, len(words))), labels[place]))
    return rows


def write_domain(folder, labels=("bad", "good"), train=120):
    for split, count in {"train": train, "dev": 40, "test": 200}.items():
        rows = review_rows(f"{folder.name} {split}", count, labels)
        write_rows(folder / f"{split}.tsv", rows, ("text", "label"))
    return folder
