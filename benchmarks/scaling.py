"""How a search's cost grows with a batch's tokens, the task's size and the cells it has sampled.

    python benchmarks/scaling.py --tasks=DATA/glue/QNLI

It reads the process's memory from /proc, so it needs Linux.
"""

import dataclasses
import os
import statistics
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from tables import print_table
from timing import Work, timer

from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.text.data.splits import TextData, load_texts
from casmas_tf.running import task_building
from casmas_tf.search.enas import Search
from casmas_tf.settings import SearchSettings

FLAGS = flags.FLAGS
flags.DEFINE_list("tasks", None, "The folder of sentence pairs.", required=True)
flags.DEFINE_integer("units", 64, "Width of the cell.")
flags.DEFINE_integer("turns", 100, "Batches timed of each kind, by turns.")
flags.DEFINE_integer("cells", 5000, "Weight steps, each with a new cell, to watch memory over.")


def new_search(data: TextData, settings: SearchSettings) -> Search:
    return Search([task_building.new_task(data, settings.nodes, settings)], settings)


def milliseconds(works: Sequence[Work]) -> list[float]:
    measure = timer(works, repeats=1)
    turns = [measure() for _ in range(FLAGS.turns)]
    return [1000 * statistics.median(column) for column in zip(*turns, strict=True)]


def tokens_a_pair(search: Search) -> float:
    (task,) = search.tasks
    everything = task.batch("train", tf.range(task.size("train")))
    return int(tf.size(everything.inputs.values)) / task.size("train")


def with_tokens(data: TextData, settings: SearchSettings) -> None:
    sizes = [(64, 10), (64, 20), (64, 50), (128, 50), (256, 50), (512, 50)]
    searches = [
        new_search(data, dataclasses.replace(settings, batch_size=pairs, max_tokens=most))
        for pairs, most in sizes
    ]
    tokens = [pairs * tokens_a_pair(one) for (pairs, _), one in zip(sizes, searches, strict=True)]
    times = milliseconds([search.turns.weight_step for search in searches])
    rows = [
        [str(pairs), str(most), f"{count:,.0f}", f"{time:.0f} ms", f"{1000 * time / count:.1f} µs"]
        for (pairs, most), count, time in zip(sizes, tokens, times, strict=True)
    ]
    print_table(["Pairs", "--max_tokens", "Tokens", "Weight step", "A token"], rows)
    print(
        f"A straight line explains {np.corrcoef(tokens, times)[0, 1] ** 2:.1%} of the variance.\n"
    )


def with_examples(data: TextData, settings: SearchSettings) -> None:
    """Each copy of an example spells some words otherwise, so the vocabulary grows too."""
    copies = [
        pair._replace(
            first=pair.first.replace("e", "e" * copy), second=pair.second.replace("e", "e" * copy)
        )
        for copy in range(1, 11)
        for pair in data.splits["train"]
    ]
    larger = dataclasses.replace(data, splits={**data.splits, "train": copies})
    searches = [
        new_search(one, dataclasses.replace(settings, vocabulary_size=10**6))
        for one in (data, larger)
    ]
    times = milliseconds([search.turns.weight_step for search in searches])
    rows = [
        [
            f"{task.size('train'):,}",
            f"{len(task.description['words']):,}",
            f"{time:.1f} ms",
        ]
        for (task,), time in zip((search.tasks for search in searches), times, strict=True)
    ]
    print_table(["Training pairs", "Words", "Weight step"], rows)


def with_cells(data: TextData, settings: SearchSettings) -> None:
    """A round scores 80 more cells. The controller learns nothing, so it does not settle."""
    idle = dataclasses.replace(
        settings,
        search_rounds=FLAGS.cells // 100,
        controller_steps=10,
        controller_learning_rate=1e-9,
    )
    sizes: list[float] = []

    def note(epoch: int, logs: object) -> None:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        sizes.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)

    new_search(data, idle).loop.run([keras.callbacks.LambdaCallback(on_epoch_end=note)])
    shown = [0, *range(9, len(sizes), 10)]
    heading = ["Weight steps", *(f"{100 * (place + 1):,}" for place in shown)]
    print_table(heading, [["Resident memory", *(f"{sizes[place]:,.0f} MB" for place in shown)]])


def main(_: Sequence[str]) -> None:
    settings = SearchSettings(tasks=FLAGS.tasks, run_dir="unused", units=FLAGS.units)
    data = load_texts(single_source(settings.tasks), settings)
    for measure in (with_cells, with_tokens, with_examples):
        measure(data, settings)


if __name__ == "__main__":
    app.run(main)
