import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

from casmas_tf.training.optimizer import SparseAdam

START = np.arange(6, dtype="float32").reshape(3, 2)


def adam(gradient_norm=1e9):
    variable = tf.Variable(START)
    return variable, SparseAdam({"w": variable}, learning_rate=0.1, gradient_norm=gradient_norm)


def rows(indices, values):
    return {"w": tf.IndexedSlices(tf.constant(values, tf.float32), tf.constant(indices))}


def test_dense_steps_equal_keras_adam_with_a_global_norm():
    variable, ours = adam(gradient_norm=2.0)
    reference = keras.Variable(START)
    theirs = keras.optimizers.Adam(0.1, epsilon=1e-8, global_clipnorm=2.0)
    for gradient in np.random.default_rng(0).normal(size=(20, 3, 2)).astype("float32"):
        ours.apply(0.0, {"w": tf.constant(gradient)})
        theirs.apply([tf.constant(gradient)], [reference])
    np.testing.assert_allclose(variable, reference.numpy(), atol=1e-5)


def test_momentum_does_not_move_a_row_that_sits_out_and_each_row_counts_its_own_steps():
    variable, optimizer = adam()
    for _ in range(5):
        optimizer.apply(0.0, rows([0], [[1, 1]]))
    before = variable.numpy()
    optimizer.apply(0.0, rows([2], [[3, -3]]))
    np.testing.assert_array_equal(variable[:2], before[:2])
    # Adam's first step has the size of the learning rate, if the row knows that it is its first.
    np.testing.assert_allclose(variable[2], START[2] + [-0.1, 0.1], atol=1e-5)


def test_slices_of_one_row_are_summed_before_the_norm_is_taken():
    _, optimizer = adam()
    logs = optimizer.apply(0.0, rows([1, 1], [[3, 1], [0, 3]]))
    assert float(logs["gradient_norm"]) == pytest.approx(5)


@pytest.mark.parametrize(("loss", "gradient"), [(np.nan, 1.0), (0.0, np.inf), (0.0, np.nan)])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_non_finite_step_leaves_the_moments_too(loss, gradient, sparse):
    variable, optimizer = adam()
    form = (
        (lambda value: rows([1], [[value] * 2]))
        if sparse
        else lambda value: {"w": tf.fill([3, 2], value)}
    )
    optimizer.apply(0.0, form(0.5))
    watched = [variable, *(one for name, one in optimizer.state.items() if name.startswith("w/"))]
    before = [one.numpy().tobytes() for one in watched]
    optimizer.apply(loss, form(gradient))
    assert [one.numpy().tobytes() for one in watched] == before


@pytest.mark.parametrize(("loss", "gradient"), [(np.nan, 1.0), (0.0, np.inf), (0.0, np.nan)])
def test_a_non_finite_step_is_skipped_and_counted(loss, gradient):
    variable, optimizer = adam()
    apply = tf.function(optimizer.apply)
    for _ in range(2):
        apply(tf.constant(loss), {"w": tf.fill([3, 2], gradient)})
    np.testing.assert_array_equal(variable, START)
    assert (int(optimizer.skipped), int(optimizer.skipped_in_a_row)) == (2, 2)
    apply(tf.constant(0.0), {"w": tf.ones([3, 2])})
    np.testing.assert_allclose(variable, START - 0.1, atol=1e-5)
    assert (int(optimizer.skipped), int(optimizer.skipped_in_a_row)) == (2, 0)


def test_a_step_still_traces_after_a_loaded_variable_of_its_shape_is_freed(tmp_path):
    def step(variable):
        optimizer = SparseAdam({"w": variable}, learning_rate=0.1, gradient_norm=1.0)
        tf.function(lambda: optimizer.apply(0.0, rows([0], [[1] * 13])))()
        return float(variable[0, 0])

    tf.saved_model.save(tf.train.Checkpoint(w=tf.Variable(tf.zeros([2, 13]))), str(tmp_path))
    first = step(tf.saved_model.load(str(tmp_path)).w)
    gc.collect()
    assert step(tf.Variable(tf.zeros([2, 13]))) == first == pytest.approx(-0.1, abs=1e-5)
