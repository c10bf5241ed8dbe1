"""A small generated task, and settings that learn it in seconds."""

import json
import random
from pathlib import Path

import numpy as np

from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import kind_named
from casmas_tf.kinds.text.data.splits import load_texts
from casmas_tf.models.task import Task
from casmas_tf.settings import DataSettings, SearchSettings

FLAGS = Path(__file__).parents[1] / "flags"
SMALL_RUN = {"units": 8, "batch_size": 32, "retrain_epochs": 5, "learning_rate": 0.02}
SMALL_SEARCH = {
    **SMALL_RUN,
    "nodes": 3,
    "search_rounds": 2,
    "weight_steps": 6,
    "controller_steps": 3,
    "cells_per_update": 2,
    "derive_samples": 4,
    "shortlist": 1,
}
WHOLE_SEARCH = {**SMALL_SEARCH, "shortlist": 3, "shortlist_epochs": 1}
MODEL_SEARCH = {"units": 8, "nodes": 2, "learning_rate": 0.02, "retrain_epochs": 6, "trials": 2}
SOUNDS = {"dog": "barks", "cat": "purrs", "café owl": "hoots"}
FILLERS = ["the", "small", "old", "very", "brown", "quiet", "happy", "next-door"]


def rows(count, labels=("yes", "no"), name="row"):
    return [(f"{name} {number}", "text", labels[number % len(labels)]) for number in range(count)]


def load(path, **options):
    return load_texts(Source.parse(str(path)), DataSettings(**options))


def sizes(data):
    return tuple(map(len, data.splits.values()))


def pet_rows(count, seed):
    """The label is the sound of the animal in the second text."""
    generator = random.Random(seed)

    def text(animal):
        return " ".join([*generator.choices(FILLERS, k=generator.randint(1, 7)), animal])

    animals = [generator.choices(list(SOUNDS), weights=[2, 1, 1], k=2) for _ in range(count)]
    return [(text(one), text(other), SOUNDS[other]) for one, other in animals]


def order_rows(count, seed):
    """The label says whether the dog comes before the cat in the second text."""
    generator, found = random.Random(seed), []
    for _ in range(count):
        one, other = generator.sample(["dog", "cat"], 2)
        gaps = [" ".join(generator.choices(FILLERS, k=generator.randint(2, 3))) for _ in range(4)]
        second = f"{gaps[1]} {one} {gaps[2]} {other} {gaps[3]}"
        found.append((f"{gaps[0]} dog", second, "before" if one == "dog" else "after"))
    return found


def write_order_task(folder):
    """There is no validation file, so the validation split is cut from the training file."""
    write_rows(folder / "train.tsv", order_rows(600, 0))
    write_rows(folder / "test.tsv", order_rows(100, 1))
    return folder


def write_rows(path, rows, header=("sentence1", "sentence2", "label")):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(row) + "\n" for row in [header, *rows]), encoding="utf-8")
    return path


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_task(folder):
    for seed, (name, count) in enumerate({"train": 300, "dev": 60, "test": 80}.items()):
        write_rows(folder / f"{name}.tsv", pet_rows(count, seed))
    return folder


def small_task(folder, cell=3, **changes):
    settings = SearchSettings(tasks=folder, run_dir="unused", **{**SMALL_SEARCH, **changes})
    data = load_texts(Source.parse(str(folder)), settings)
    shared = SharedWeights(cell, units=settings.units, seed=0)
    kind = kind_named(data.kind)
    specs = [{"cell": str(cell), "choices": kind.model_choices(settings), "weight": 1.0}]
    return Task(kind.model_parts(), kind.describe(data, settings), specs, shared, 0, data), settings


def solve(task):
    """Fits a task's only member, which is not a network."""
    return task.members[0].fit(task)


def contents(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def word_task(folder, name, classes, *, count=200, side=1):
    """A task with words and classes of its own: one text holds the word that gives the label."""
    for seed, (split, size) in enumerate({"train": count, "dev": 40, "test": 50}.items()):
        generator = random.Random(f"{name}{seed}")
        rows = []
        for _ in range(size):
            texts = [generator.choices([*FILLERS, f"{name}ish"], k=4) for _ in range(2)]
            label = generator.choice(classes)
            texts[side].insert(generator.randrange(5), f"{name}{label}")
            rows.append((*map(" ".join, texts), label))
        write_rows(folder / name / f"{split}.tsv", rows)
    return folder / name


def write_cells(folder, **cells):
    folder.mkdir(parents=True, exist_ok=True)
    for name, cell in cells.items():
        CellSpec.parse(cell).save(folder / f"{name}.json")
    return folder


def outcome(run):
    """A run's result, its weights to the bit, and its model's answer to each example."""
    with np.load(run / "checkpoints/model.npz") as arrays:
        weights = {name: array.tobytes() for name, array in arrays.items()}
    answers = {path.name: path.read_bytes() for path in run.glob("examples/*.json")}
    return json.loads((run / "result.json").read_text()), weights, answers
