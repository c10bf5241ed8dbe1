"""Times each task's weight step in a multi-task search, and in a search of that task alone.

    python benchmarks/multi_task_step.py --tasks=DATA/snli,DATA/glue/QNLI

Both meet the same batches, and so the same tokens. They take turns, batch by batch.
"""

import statistics
import time
from collections.abc import Sequence

import tensorflow as tf
from absl import app, flags
from tables import print_table

from casmas_tf.data.task_lists import distinct_sources
from casmas_tf.kinds.registry import load_data
from casmas_tf.models.task import Task
from casmas_tf.running import task_building
from casmas_tf.search.enas import Search
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import SearchSettings
from casmas_tf.training.steps import batch_indices

FLAGS = flags.FLAGS
flags.DEFINE_list("tasks", None, "Two or more folders of sentence pairs.", required=True)
flags.DEFINE_integer("units", 64, "Width of the cell.")
flags.DEFINE_integer("batches", 100, "Batches timed for each task.")


def seconds(search: Search, number: int) -> float:
    began = time.perf_counter()
    float(search.turns.weight_step(tf.constant(number, tf.int64))["loss"])
    return time.perf_counter() - began


def tokens(task: Task, settings: SearchSettings, seed: int, number: int) -> int:
    seed, step = derive_seed(seed, task.name), tf.constant(number, tf.int64)
    batch = task.batch("train", batch_indices(task.size("train"), settings.batch_size, seed, step))
    return int(tf.size(batch.inputs.values))


def main(_: Sequence[str]) -> None:
    settings = SearchSettings(tasks=FLAGS.tasks, run_dir="unused", units=FLAGS.units)
    data = [load_data(source, settings) for source in distinct_sources(settings.tasks)]
    together = Search(task_building.new_tasks(data, settings.nodes, settings), settings)
    alone = [
        Search([task_building.new_task(one, settings.nodes, settings)], settings) for one in data
    ]
    measured: list[list[tuple[float, float, int]]] = [[] for _ in data]
    for number in range(1 + FLAGS.batches):
        for turn, (task, single) in enumerate(zip(together.tasks, alone, strict=True)):
            times = seconds(single, number), seconds(together, number * len(data) + turn)
            measured[turn].append((*times, tokens(task, settings, together.seed, number)))
    rows = []
    for task, (_compiling, *steps) in zip(together.tasks, measured, strict=True):
        per_token = [
            statistics.median(1e6 * step[way] / step[2] for step in steps) for way in (0, 1)
        ]
        ratio = statistics.median(multi / single for single, multi, _ in steps)
        rows.append([task.name, *(f"{value:.1f} µs" for value in per_token), f"{ratio:.2f}"])
    print_table(["Task", "Alone, a token", "Multi-task, a token", "Ratio"], rows)


if __name__ == "__main__":
    app.run(main)
