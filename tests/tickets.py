"""A generated sheet of support tickets."""

import csv
import random

from tests.samples import FILLERS

TOPICS = {"card": "plastic", "pin": "digits", "refund": "money", "=fees": "charges"}


def tickets(count, seed=0, topics=TOPICS, first=1):
    """One word gives the topic away, except in a fifth of the rows, whose topic is a guess."""
    generator, rows = random.Random(seed), []
    for number in range(first, first + count):
        topic, words = generator.choice(list(topics)), generator.choices(FILLERS, k=6)
        if generator.random() < 0.8:
            words.insert(generator.randrange(7), topics[topic])
        rows.append({"Ticket No": f"{number:05}", "text": " ".join(words), "topic": topic})
    return rows


def write_csv(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
