"""XLA can compile again without a new trace, so this counts the programs that it dumps."""

import os
import subprocess
import sys

PROGRAM = """
import numpy as np, tensorflow as tf
from casmas_tf.cells.encoders import SharedEncoder
from casmas_tf.search.controller import Controller

encoder = SharedEncoder(input_size=3, units=4, nodes=3, seed=0)

@tf.function(input_signature=[tf.TensorSpec([None], tf.int32), tf.TensorSpec([3, 4], tf.int32)])
def step(lengths, architecture):
    with tf.GradientTape() as tape:
        inputs = tf.ones([tf.reduce_sum(lengths), 3])
        outputs = encoder(inputs, lengths, architecture, training=True)
    return tape.gradient(outputs, encoder.variables)

for number, cell in enumerate(Controller(3)(tf.constant([0, 0]), count=20).architectures):
    step(np.random.default_rng(number).integers(5, 10 + number, 40 + 5 * number), cell)
"""


def test_one_program_a_pass_serves_every_cell_batch_size_and_length(tmp_path):
    environment = {**os.environ, "XLA_FLAGS": f"--xla_dump_to={tmp_path}"}
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
    programs = [path.name for path in tmp_path.glob("*before_optimizations.txt")]
    for name in ("forward_chunk", "backward_chunk", "fill_rows"):
        assert sum(name in program for program in programs) == 1, programs
