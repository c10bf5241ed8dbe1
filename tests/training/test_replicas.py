import json
import subprocess
import sys
from pathlib import Path

import numpy as np

PROGRAM = """
import sys, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from casmas_tf.search.enas import Search
from tests.samples import small_task

for strategy in tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]):
    with strategy.scope():
        task, settings = small_task(sys.argv[1], dropout=0.0, batch_size=31)
        step = Search([task], settings).turns.weight_step
        print([float(step(number)["loss"]) for number in tf.range(5, dtype=tf.int64)])
"""


def test_weight_steps_on_two_replicas_match_one_device(pets):
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, pets], cwd=Path(__file__).parents[2]
    )
    one, two = map(json.loads, output.splitlines())
    np.testing.assert_allclose(two, one, rtol=1e-4)
