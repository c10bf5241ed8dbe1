"""Run as a script. A second logical CPU stands for a GPU: it is the default device, as a GPU is.

Prints the devices of each task's corpus, of the ops that read it, and of the controller.
"""

import json
import sys
from unittest import mock

import tensorflow as tf

from casmas_tf import SearchSettings
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.running import task_building
from casmas_tf.search import enas


def table_on_host(*arguments, table=tf.lookup.StaticHashTable):
    """That is where a table of strings ends up beside a real GPU, which has no kernels for it."""
    with tf.device("CPU:0"):
        return table(*arguments)


def devices(path):
    settings = SearchSettings(tasks=path, run_dir="unused", units=8, nodes=2, batch_size=4)
    with mock.patch.object(tf.lookup, "StaticHashTable", table_on_host):
        task = task_building.new_task(load_data(Source.parse(path), settings), 2, settings)
    with mock.patch.object(enas, "controller_device", lambda name: "CPU:1"):
        search = enas.Search([task], settings)
    graph = search.turns.weight_step.traced.get_concrete_function().graph
    corpus = [
        (outer, inner)
        for outer, inner in graph.captures
        if outer.dtype != tf.resource and outer.shape.rank and outer.shape[0] >= task.size("train")
    ]
    drawing = [op for op in graph.get_operations() if op.type == "StatelessMultinomial"]
    found = {
        "corpus": [outer.device for outer, _ in corpus],
        "readers": [op.device for _, inner in corpus for op in inner.consumers()],
        "controller": [one.device for one in (*search.strategy.state.values(), *drawing)],
    }
    return {name: sorted({device[-5:] for device in own}) for name, own in found.items()}


if __name__ == "__main__":
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    with tf.device("CPU:1"):
        print(json.dumps(list(map(devices, sys.argv[1:]))))
