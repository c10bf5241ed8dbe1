"""XLA can compile again without a new trace, so this counts the programs that it dumps."""

import json
import os
import subprocess
import sys

import pytest

from tests.samples import WHOLE_SEARCH, word_task

PROGRAM = """
import numpy as np, tensorflow as tf
from casmas_tf.cells.active_cell import ActiveCell
from casmas_tf.cells.encoders import SharedEncoder
from casmas_tf.cells.space import cell_space
from casmas_tf.search.strategy import Strategy

encoder = SharedEncoder(ActiveCell(3), input_size=3, units=4, seed=0)

@tf.function(input_signature=[tf.TensorSpec([None], tf.int32), tf.TensorSpec([3, 4], tf.int32)])
def step(lengths, architecture):
    with tf.GradientTape() as tape, encoder.active.running(architecture):
        inputs = tf.ones([tf.reduce_sum(lengths), 3])
        outputs = encoder(inputs, lengths, seed=tf.constant([0, 0]))
    return tape.gradient(outputs, encoder.variables)

for number, cell in enumerate(Strategy(cell_space(3)).sample(tf.constant([0, 0]), count=20)):
    step(np.random.default_rng(number).integers(5, 10 + number, 40 + 5 * number), cell)
"""

# There is a program for each number of rows that batches are packed into, so this offers only one.
COMMAND = """
import sys
from casmas_tf.cells import packing
from casmas_tf.cli.main import main

packing.NARROW_LADDER = packing.Ladder((20,), overhead=0)
sys.exit(main())
"""


def compiled(folder, *arguments):
    environment = {**os.environ, "TF_XLA_FLAGS": "", "XLA_FLAGS": f"--xla_dump_to={folder}"}
    subprocess.run([sys.executable, *arguments], env=environment, check=True)
    programs = [path.name for path in folder.glob("*before_optimizations.txt")]
    names = ("forward_chunk", "backward_chunk", "fill_rows")
    return [sum(name in program for program in programs) for name in names]


def test_one_program_a_pass_serves_every_cell_batch_size_and_length(tmp_path):
    assert compiled(tmp_path, "-c", PROGRAM) == [1, 1, 1]


@pytest.mark.slow
def test_and_every_task_and_stage_of_a_multi_task_search(pets, tmp_path):
    tasks = f"{pets},{word_task(tmp_path, 'tags', 'xy')}"
    options = {**WHOLE_SEARCH, "tasks": tasks, "run_dir": tmp_path / "run", "baselines": ""}
    flags = [f"--{name}={value}" for name, value in {**options, "retrain_epochs": 2}.items()]
    # The forward pass has one program for training and one for scoring.
    assert compiled(tmp_path, "-c", COMMAND, "search", *flags) == [2, 1, 1]
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert {task["cell"] for task in result["tasks"].values()} == {result["search"]["cell"]}
    assert sorted(path.name for path in (tmp_path / "run/export").iterdir()) == [
        *("pets", "pets-cell", "tags", "tags-cell")
    ]
