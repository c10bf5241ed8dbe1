import keras
import numpy as np
import pytest
import tensorflow as tf

from casmas_tf.runs.checkpoints import Checkpoints
from casmas_tf.training.averaging import EpochMean
from casmas_tf.training.loop import Loop, Phase


def climb(steps, epochs, checkpoint=None):
    """The weight after each epoch, where each step adds 1 to it."""
    weight, seen = tf.Variable(0.0), []
    mean = EpochMean({"w": weight})
    state = {"weights": {"w": weight}, "mean": mean.state}
    checkpointer = [Checkpoints(checkpoint, state, seconds=0)] if checkpoint else []
    look = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(float(weight)))
    phase = Phase("weights", steps, lambda _: {"w": weight.assign_add(1)})
    Loop([phase], epochs=epochs).run([mean, *checkpointer, look])
    return seen


def test_an_epoch_ends_on_its_mean_and_the_next_goes_on_from_its_last_step():
    assert climb(steps=3, epochs=3) == [2, 5, 8]


def test_a_long_epoch_is_sampled_evenly_up_to_its_last_step():
    assert climb(steps=101, epochs=1) == pytest.approx([np.mean(range(101, 0, -4))])


def test_a_finished_training_can_be_given_more_epochs(tmp_path):
    assert climb(3, 1, tmp_path / "stage.npz") == [2]
    assert climb(3, 3, tmp_path / "stage.npz") == [5, 8]


def test_frozen_entries_keep_their_bits_and_pruned_ones_stay_zero():
    frozen = np.random.default_rng(0).normal(size=100).astype("float32")
    weights = {"frozen": tf.Variable(frozen), "pruned": tf.Variable(7.0)}
    phase = Phase("weights", 7, lambda _: {"pruned": weights["pruned"].assign_sub(1)})
    Loop([phase], epochs=1).run([EpochMean(weights)])
    assert weights["frozen"].numpy().tobytes() == frozen.tobytes()
    assert float(weights["pruned"]) == 0
