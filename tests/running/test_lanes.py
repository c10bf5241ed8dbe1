import threading

import tensorflow as tf

from casmas_tf import cluster
from casmas_tf.running.model_search.lanes import Lanes
from casmas_tf.training import replicas


def test_each_lane_keeps_one_mirrored_device_and_talks_to_no_worker(monkeypatch):
    devices, both = ["/device:CPU:0", "/device:CPU:1"], threading.Barrier(2)
    monkeypatch.setattr(replicas, "mirrored_devices", lambda: devices)
    monkeypatch.setattr(tf, "device", lambda name: used.append(name) or threading.Lock())

    def work():
        both.wait(timeout=60)
        return cluster.current()

    used, workers = [], cluster.Cluster()
    with Lanes(threads=8) as lanes, cluster.joined(workers):
        jobs = [lanes.start(work) for _ in range(4)]
        assert all(job.result() is not workers for job in jobs)
    assert lanes.total == 2 and sorted(used) == sorted(2 * devices)
