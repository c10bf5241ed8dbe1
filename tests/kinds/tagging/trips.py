"""Sentences about trips. Where a name stands, and not its spelling, says what it is."""

import random

_FORMS = (
    "PER flies from FROM to TO .",
    "Book a seat to TO for PER",
    "Is the train from FROM late ?",
    "Nothing leaves today .",
)


def trips(count, seed):
    generator, sentences = random.Random(seed), []
    for _ in range(count):
        tokens, tags = [], []
        for word in generator.choice(_FORMS).split():
            names = generator.randint(1, 2) if word.isupper() else 0
            letters = ("".join(generator.choices("aeiklmnorsu", k=5)) for _ in range(names))
            tokens += [name.title() for name in letters] or [word]
            tags += [f"B-{word}", f"I-{word}"][:names] or ["O"]
        sentences.append((tokens, tags))
    return sentences


def write_columns(path, sentences):
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = ("".join(f"{a} {b}\n" for a, b in zip(*one, strict=True)) for one in sentences)
    path.write_text("\n".join(blocks), encoding="utf-8")
    return path


def write_trips(folder, seed=0, *, plain=False):
    """With `plain` tags, a token is tagged as a name or a word."""
    for place, (split, count) in enumerate({"train": 200, "dev": 40, "test": 40}.items()):
        sentences = trips(count, 3 * seed + place)
        if plain:
            sentences = [(a, ["WORD" if t == "O" else "NAME" for t in b]) for a, b in sentences]
        write_columns(folder / f"{split}.conll", sentences)
    return folder
