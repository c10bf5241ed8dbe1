import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec, DagCell, DagRNN, SharedSpec, UserError
from casmas_tf.export.servability import unservable_parts

SPEC, UNITS = CellSpec(("tanh", "relu", "sigmoid"), (0, 0), state="last"), 6
RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(7, 20, 3)).astype("float32")
INITIAL = RANDOM.normal(size=(7, UNITS)).astype("float32")
MASK = RANDOM.random((7, 20)) < [[0], [1], [0.2], [0.5], [0.5], [0.8], [0.9]]  # With holes.
OF_THE_CELL = {"seed": 3, "dropout": 0.3, "recurrent_dropout": 0.4}


def results_and_gradients(layer, mask):
    inputs, initial = tf.constant(INPUTS), tf.constant(INITIAL)
    with tf.GradientTape() as tape:
        tape.watch([inputs, initial])
        results = layer(inputs, initial_state=initial, mask=mask, training=True)
        loss = sum(
            tf.reduce_sum(one * tf.random.stateless_normal(one.shape, [1, place]))
            for place, one in enumerate(results)
        )
    gradients = tape.gradient(loss, [inputs, initial, *layer.trainable_weights])
    return [*results, *map(tf.convert_to_tensor, gradients)]


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (None, {"return_sequences": True}),
        (MASK, {"return_sequences": True}),
        (MASK, {"go_backwards": True}),
        (MASK, {"go_backwards": True, "return_sequences": True, "zero_output_for_mask": True}),
    ],
)
def test_outputs_states_and_gradients_equal_those_of_keras_loop(mask, options):
    mask = None if mask is None else tf.constant(mask)
    fast = DagRNN(UNITS, SPEC, return_state=True, **OF_THE_CELL, **options)
    plain = keras.layers.RNN(DagCell(UNITS, SPEC, **OF_THE_CELL), return_state=True, **options)
    found, expected = (results_and_gradients(layer, mask) for layer in (fast, plain))
    assert len(found) == 9
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)
    without_dropout = fast(INPUTS, initial_state=tf.constant(INITIAL), mask=mask)[0]
    assert np.abs(without_dropout - found[0]).max() > 0.05


def test_a_regularized_model_trains_both_ways_and_is_saved_and_exported(tmp_path):
    penalties = {"kernel_regularizer": "l2", "recurrent_regularizer": keras.regularizers.L1(1e-4)}
    layer = DagRNN(UNITS, "tanh,0:relu", recurrent_dropout=0.1, **penalties)
    model = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            keras.layers.Embedding(9, 4, mask_zero=True),
            keras.layers.Bidirectional(layer),
            keras.layers.Dense(1),
        ]
    )
    tokens = RANDOM.integers(1, 9, (64, 6), "int32") * (
        np.arange(6) < RANDOM.integers(1, 7, (64, 1))
    )
    model.compile(keras.optimizers.Adam(0.03), "mse")
    losses = model.fit(tokens, (tokens > 0).mean(axis=1), epochs=20, verbose=0).history["loss"]
    assert len(model.losses) == 6 and losses[-1] < losses[0] / 5

    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    assert np.array_equal(again(tokens), model(tokens)) and len(again.losses) == 6
    model.export(tmp_path / "export", verbose=False)
    assert not unservable_parts(tmp_path / "export")
    served = tf.saved_model.load(str(tmp_path / "export"))
    np.testing.assert_allclose(served.serve(tokens), model(tokens), atol=1e-5)


def test_mixed_precision_rounds_the_results_and_keeps_the_weights_in_float32():
    exact, mixed = (DagRNN(UNITS, "tanh", seed=0, dtype=d) for d in ("float32", "mixed_bfloat16"))
    with tf.GradientTape() as tape:
        outputs = mixed(INPUTS, training=True)
    gradients = tape.gradient(outputs, mixed.trainable_weights)
    assert outputs.dtype == tf.bfloat16 and {one.dtype for one in gradients} == {tf.float32}
    assert 0 < np.abs(tf.cast(outputs, tf.float32) - exact(INPUTS)).max() < 0.03


def test_a_stateful_layer_goes_on_where_the_last_batch_ended():
    layer = DagRNN(
        UNITS, SPEC, stateful=True, **{**OF_THE_CELL, "dropout": 0, "recurrent_dropout": 0}
    )
    layer(INPUTS[:, :9], training=True)
    whole = DagRNN(UNITS, SPEC, seed=OF_THE_CELL["seed"])(INPUTS)
    np.testing.assert_allclose(layer(INPUTS[:, 9:], training=True), whole, atol=1e-5)


def test_shared_weights_run_the_cell_in_use_and_are_shared_between_models():
    shared = SharedSpec(3)
    first = DagRNN(UNITS, shared)
    first.build(INPUTS.shape)
    shared.begin_model()
    second = DagRNN(UNITS, shared)
    second.build((None, None, 5))
    assert [a is b for a, b in zip(first.weights, second.weights, strict=True)] == [
        False,
        *[True] * 3,
    ]
    for cell in (SPEC, "relu,0:identity,1:tanh"):
        shared.use(cell)
        plain = keras.layers.RNN(first.cell.extract(shared.architecture))
        np.testing.assert_allclose(first(INPUTS), plain(INPUTS), atol=1e-5)
    with pytest.raises(UserError, match="cells of 3 nodes, and not 1"):
        shared.use("tanh")
    with pytest.raises(UserError, match="use DagRNN"):
        DagCell(UNITS, shared)


def test_a_program_that_begins_with_the_cell_loads_a_saved_layer(tmp_path):
    keras.Sequential([keras.Input((4, 3)), DagRNN(UNITS, "tanh")]).save(tmp_path / "model.keras")
    program = (
        "import casmas_tf, sys; casmas_tf.DagCell; import keras; "
        "print(type(keras.saving.load_model(sys.argv[1]).layers[0]).__name__)"
    )
    command = [sys.executable, "-c", program, tmp_path / "model.keras"]
    assert subprocess.check_output(command, text=True).strip() == "DagRNN"
