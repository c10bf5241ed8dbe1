"""Times a whole weight step, and the scoring of one cell on one batch.

    python benchmarks/step.py --tasks=DATA/glue/QNLI --peer="PYTHON PEER.py"

The peer is any command that takes --units, --nodes, --batch_size and --max_tokens, and prints a
JSON line with `train_step_s` and `score_batch_s`.

The ways take turns, five times over, so that they meet the same noise, and ratios are taken turn by
turn. "Matrix products alone" are the cell's for the real tokens, at the rate of one large product.
"""

import collections
import dataclasses
import itertools
import json
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf
from absl import app, flags
from timing import Times, Work, product_rate, timer

from casmas_tf.allocator import memory_for
from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.text.data.splits import TextData, load_texts
from casmas_tf.models.task import Task
from casmas_tf.reports.tensorboard import Board
from casmas_tf.running import task_building
from casmas_tf.running.cell_search import run_rounds
from casmas_tf.running.stages import Stages
from casmas_tf.search.enas import Search
from casmas_tf.search.rewards import TaskReward
from casmas_tf.settings import SearchSettings
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import GraphStep, step_seed, weight_step

FLAGS = flags.FLAGS
flags.DEFINE_list("tasks", None, "The folder of sentence pairs.", required=True)
flags.DEFINE_string("peer", "", "The command of another implementation to time alongside.")
flags.DEFINE_integer("units", 256, "Width of the cell.")
flags.DEFINE_integer("nodes", 6, "Nodes in the cell.")
flags.DEFINE_integer("batch_size", 64, "Pairs in a batch.")
flags.DEFINE_integer("max_tokens", 50, "Texts are cut after this many tokens.")
flags.DEFINE_string("precision", "float32", "Of casmas's products.")
flags.DEFINE_bool("whole_round", False, "Also run a round of the paper's schedule.")
flags.DEFINE_integer("rounds", 5, "Turns that each way gets, so that all meet the same noise.")
flags.DEFINE_integer("repeats", 9, "Batches timed in a turn.")

SIZES = ("units", "nodes", "batch_size", "max_tokens")


def scoring(task: Task, cells: tf.Tensor) -> Work:
    reward = TaskReward(task, batch_size=FLAGS.batch_size, seed=0, precision=FLAGS.precision)
    return GraphStep(lambda number: {"reward": reward(cells[number % len(cells)][None], number)})


def fast_path(task: Task, settings: SearchSettings) -> tuple[Work, Work]:
    """The search's own steps, each with another cell."""
    search = Search([task], settings)
    cells = search.strategy.sample(step_seed(0, "benchmark", 0), count=100)
    return search.turns.weight_step, scoring(task, cells)


def plain_keras(data: TextData, settings: SearchSettings) -> tuple[Work, Work]:
    """The same model and optimizer around `keras.layers.RNN(DagCell)`, with one fixed cell."""
    activations = itertools.cycle(["tanh", "relu", "sigmoid", "identity"])
    spec = CellSpec(
        tuple(itertools.islice(activations, FLAGS.nodes)),
        tuple(node // 2 for node in range(1, FLAGS.nodes)),
    )
    task = task_building.new_task(data, spec, settings)
    task.members = task.used = [task.network.extract()]
    variables = {**task.network.encoder.variables, **task.own_variables}
    optimizer = SparseAdam(variables, learning_rate=0.001, gradient_norm=1.0)
    step = weight_step(task, optimizer, batch_size=FLAGS.batch_size, seed=0)
    return step, scoring(task, to_architecture(spec)[None])


def floor(task: Task) -> Callable[[], Times]:
    """The cell's matrix products for the real tokens, at the rate of one large XLA product."""

    def forward_flops(split: str) -> float:
        batch = task.batch(split, tf.range(task.size(split)))
        tokens = int(tf.size(batch.inputs.values)) / task.size(split)
        print(f"{split}: {tokens:.1f} tokens a pair")
        kernels = 2 * (FLAGS.nodes + 1)  # In each direction, the input's and one for each node.
        return FLAGS.batch_size * tokens * kernels * 2 * FLAGS.units * 2 * FLAGS.units

    train, score = 3 * forward_flops("train"), forward_flops("validation")
    measure_rate = product_rate()

    def seconds() -> Times:
        rate = measure_rate()
        return train / rate, score / rate

    return seconds


def peer() -> Times:
    command = [*shlex.split(FLAGS.peer), *(f"--{name}={FLAGS[name].value}" for name in SIZES)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    times = json.loads(output.splitlines()[-1])
    return times["train_step_s"], times["score_batch_s"]


def print_table(turns: dict[str, list[Times]]) -> None:
    """Times are medians over the turns. Ratios are taken turn by turn, and show their range."""
    print("| Way | Weight step | Scoring a cell | Step, times casmas | Scoring, times casmas |")
    print("|---|---|---|---|---|")
    for way, times in turns.items():
        cells = [
            f"{1000 * statistics.median(column):.0f} ms" for column in zip(*times, strict=True)
        ]
        for kind in (0, 1):
            ratios = [
                own[kind] / ours[kind] for own, ours in zip(times, turns["casmas"], strict=True)
            ]
            spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" * (way != "casmas")
            cells.append(f"{statistics.median(ratios):.2f}{spread}")
        print(f"| {way} | {' | '.join(cells)} |")


def whole_round(task: Task, settings: SearchSettings) -> None:
    """With its checkpoints and TensorBoard. The peer is timed just before and just after it."""
    weights, controls = 200, 500
    paper = dataclasses.replace(
        settings,
        search_rounds=1,
        weight_steps=weights,
        controller_steps=controls,
        cells_per_update=1,
    )
    began = time.perf_counter()
    search = Search([task], paper)
    timer([phase.step for phase in search.loop.phases], FLAGS.repeats)
    print(f"\nTracing the steps: {time.perf_counter() - began:.1f} s")
    peers = [peer()] if FLAGS.peer else []
    with tempfile.TemporaryDirectory() as folder:
        stages, began = Stages(Path(folder), Path(folder)), time.perf_counter()
        run_rounds(search, paper, stages, (), Board(stages.tensorboard))
        seconds = time.perf_counter() - began
    print(f"A round of {weights} weight steps and {controls} controller steps: {seconds:.1f} s")
    if peers:
        theirs = statistics.fmean(
            weights * step + controls * score for step, score in [*peers, peer()]
        )
        print(f"The peer's steps for it: {theirs:.0f} s, {theirs / seconds:.2f} times as long")


def measure() -> None:
    sizes = {name: FLAGS[name].value for name in SIZES}
    settings = SearchSettings(
        tasks=FLAGS.tasks, run_dir="unused", dropout=0.5, precision=FLAGS.precision, **sizes
    )
    data = load_texts(single_source(settings.tasks), settings)
    task = task_building.new_task(data, settings.nodes, settings)
    ways = {
        "keras.layers.RNN(DagCell)": timer(plain_keras(data, settings), FLAGS.repeats),
        "matrix products alone": floor(task),
        "casmas": timer(fast_path(task, settings), FLAGS.repeats),
    }
    if FLAGS.peer:
        ways["peer"] = peer
    turns = collections.defaultdict(list)
    for _turn in range(FLAGS.rounds):
        for way, measure in ways.items():
            turns[way].append(measure())
    print_table(turns)
    if FLAGS.whole_round:
        whole_round(task, settings)


def main(_: Sequence[str]) -> None:
    with memory_for(FLAGS.units):
        measure()


if __name__ == "__main__":
    app.run(main)
