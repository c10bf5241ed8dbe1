import gc
import json
import subprocess
import sys
import weakref

import pytest
import tensorflow as tf

from casmas_tf import UserError
from casmas_tf.tracing import lightly_optimized, traced_once
from casmas_tf.training.devices import controller_device
from tests.clips import feature_task
from tests.samples import FLAGS

COUNT_FAULTS = """
import resource, sys
from casmas_tf.allocator import memory_for

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 50_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with memory_for(1024):
    inside = [faults(), faults()]
print(inside[1], faults())
"""


def python(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=FLAGS.parent, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_corpus_stays_on_the_host_and_the_controller_goes_where_it_is_told(
    pets, start, tmp_path
):
    printed, _ = start([pets, feature_task(tmp_path)], "tests.training.on_second_device").ended()
    expected = {"corpus": ["CPU:0"], "readers": ["CPU:0"], "controller": ["CPU:1"]}
    assert json.loads(printed) == [expected, expected]


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="There is a GPU.")
def test_a_controller_on_a_missing_gpu_is_refused():
    assert controller_device("cpu") == "CPU:0"
    with pytest.raises(UserError, match="--controller_device=gpu needs a GPU"):
        controller_device("gpu")


@pytest.mark.skipif(sys.platform != "linux", reason="It needs glibc.")
def test_a_wide_run_reuses_its_pages_and_returns_them_at_the_end():
    inside, afterwards = map(int, python("-c", COUNT_FAULTS).split())
    assert inside == 0 < afterwards


def test_graphs_share_a_trace_that_keeps_none_of_their_variables():
    traces = []

    @traced_once
    def double(variable):
        traces.append(variable.shape)
        variable.assign(2 * variable)

    variables = [tf.Variable([1.0]), tf.Variable([3.0])]
    for variable in variables:
        with lightly_optimized():
            tf.function(lambda variable=variable: double(variable))()
    assert [float(one[0]) for one in variables] == [2, 6] and len(traces) == 1
    first = weakref.ref(variables.pop(0))
    gc.collect()
    assert first() is None
