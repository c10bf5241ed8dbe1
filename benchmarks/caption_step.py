"""Times a captioner's weight step against its matrix products, and its decoding.

    python benchmarks/caption_step.py

The sizes are the paper's, and the clips are random.
"""

import math
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf
from absl import app, flags
from random_clips import FRAMES, WIDTH, write_clips
from tables import print_table
from timing import Work, product_rate, timer

from casmas_tf.allocator import memory_for
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.captions.model.preprocessor import Clips
from casmas_tf.kinds.registry import load_data
from casmas_tf.models.task import Task
from casmas_tf.running import task_building
from casmas_tf.search.enas import Search
from casmas_tf.settings import SearchSettings
from casmas_tf.training.steps import GraphStep, step_seed
from casmas_tf.writing.marks import END

FLAGS = flags.FLAGS
flags.DEFINE_integer("units", 1024, "Width of the cell.")
flags.DEFINE_integer("word_size", 512, "Width of the word vectors.")
flags.DEFINE_integer("rounds", 5, "Turns that step and products get, to meet the same noise.")
flags.DEFINE_integer("repeats", 3, "Batches timed in a turn.")


def step_operations(task: Task, settings: SearchSettings) -> float:
    """In the products of a mean batch's real frames and words, forward and backward."""
    sizes = {name: math.prod(variable.shape) for name, variable in task.own_variables.items()}
    units, batch = settings.units, task.batch("train", tf.range(1000))
    nodes = settings.nodes * 2 * units**2
    a_frame = 2 * (2 * units**2 + nodes) + sizes["key_kernel"] + sizes["value_kernel"]
    a_word = 2 * units * (units + settings.word_size) + nodes
    a_word += sum(sizes[f"{name}_kernel"] for name in ("query", "output", "context", "word"))
    frames = FRAMES * settings.batch_size / task.adjacent_examples
    words = settings.batch_size * float(batch.targets.lengths.numpy().mean())
    # A product takes two more for its gradients, but the features need none.
    return 2 * (3 * (frames * a_frame + words * a_word) + 2 * frames * sizes["frame_kernel"])


def beam_search(task: Task, cell: tf.Tensor, clips: int) -> Work:
    """Keeps the model from ever ending a caption early, which is the slowest case."""
    task.members[0].writer.word_bias[END].assign(-1e9)
    features, lengths = tf.random.uniform([clips * FRAMES, WIDTH]), tf.fill([clips], FRAMES)

    def decode(number: tf.Tensor) -> dict[str, tf.Tensor]:
        with task.running(tf.identity(cell)):
            return {"words": task(Clips(features, lengths)).decoded.words}

    work = GraphStep(decode)
    assert work(tf.constant(0, tf.int64))["words"].shape[1] == task.description["max_words"]
    return work


def measure(folder: Path) -> None:
    sizes = {"units": FLAGS.units, "word_size": FLAGS.word_size, "max_frames": FRAMES}
    settings = SearchSettings(tasks=[str(folder)], run_dir="unused", dropout=0.5, **sizes)
    data = load_data(single_source(settings.tasks), settings)
    task = task_building.new_task(data, settings.nodes, settings)
    search, operations = Search([task], settings), step_operations(task, settings)
    cell = search.strategy.sample(step_seed(0, "benchmark", 0), count=1)[0]
    time_step, measure_rate = timer([search.turns.weight_step], FLAGS.repeats), product_rate()
    turns = [(*time_step(), operations / measure_rate()) for _ in range(FLAGS.rounds)]
    (decoding,) = timer([beam_search(task, cell, settings.batch_size)], FLAGS.repeats)()
    ratios = [step / products for step, products in turns]
    row = [
        *(f"{1000 * statistics.median(column):.0f} ms" for column in zip(*turns, strict=True)),
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{settings.batch_size / decoding:.1f}",
    ]
    print(f"{len(task.preprocessor.vocabulary.words):,} words\n")
    print_table(["Weight step", "Matrix products alone", "Ratio", "Clips a second, beam 5"], [row])


def main(_: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, memory_for(FLAGS.units):
        write_clips(Path(folder), clips=1000)
        measure(Path(folder))


if __name__ == "__main__":
    app.run(main)
