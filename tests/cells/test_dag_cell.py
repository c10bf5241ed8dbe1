import subprocess
import sys

import keras
import numpy as np
import pytest
from hypothesis import given, strategies

from casmas_tf import CellSpec, DagCell
from tests.cells import numpy_cell

SPEC = CellSpec.parse("tanh,0:relu,0:identity,1:sigmoid")


@given(numpy_cell.specs(), strategies.sampled_from([1.0, 30.0]))
def test_equals_the_equations(spec, scale):
    generator = np.random.default_rng(0)
    inputs = generator.normal(0, scale, (2, 4, 3)).astype("float32")
    layer = keras.layers.RNN(DagCell(5, spec), return_sequences=True)
    layer.build(inputs.shape)
    weights = [generator.normal(0, 0.5, weight.shape) for weight in layer.weights]
    layer.set_weights(weights)
    expected = [numpy_cell.unroll(spec, weights, sequence) for sequence in inputs]
    np.testing.assert_allclose(layer(inputs), expected, atol=2e-5 * scale)


def masked_model():
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            keras.layers.Embedding(10, 4, mask_zero=True),
            keras.layers.Bidirectional(keras.layers.RNN(DagCell(6, SPEC))),
            keras.layers.Dense(1),
        ]
    )


def test_masked_padding_changes_nothing():
    model = masked_model()
    padded = model(np.array([[3, 4, 5, 0, 0], [0, 0, 3, 4, 5]]))
    np.testing.assert_allclose(padded, np.tile(model(np.array([[3, 4, 5]])), (2, 1)), atol=1e-6)


@pytest.mark.slow
def test_fit_learns_word_order():
    keras.utils.set_random_seed(0)
    model = masked_model()
    model.compile(keras.optimizers.Adam(0.05), "mse")
    inputs, targets = np.array([[1, 2, 0], [2, 1, 0]]), np.array([1.0, -1.0])
    assert model.fit(inputs, targets, epochs=60, verbose=0).history["loss"][-1] < 0.02


@pytest.mark.parametrize(
    "imports",
    [
        "casmas_tf, keras",
        "keras, casmas_tf",
        pytest.param("casmas_tf, tensorflow, keras", marks=pytest.mark.slow),
    ],
)
def test_a_keras_file_opens_in_a_new_process(tmp_path, imports):
    model = masked_model()
    model.save(tmp_path / "model.keras")
    code = (
        f"import {imports}, numpy\n"
        "assert keras.saving.get_registered_object('casmas>TuringCell')\n"
        "model = keras.models.load_model('model.keras')\n"
        "print(float(model(numpy.array([[3, 4, 5, 0]]))[0, 0]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(printed) == pytest.approx(float(model(np.array([[3, 4, 5]]))[0, 0]), abs=1e-6)


def test_holds_only_its_own_edges():
    cell = DagCell(6, SPEC)
    cell.build((None, 4))
    assert cell.count_params() == 2 * 6 * (4 + 6 + 1 + 3 * 6)


def test_the_two_directions_of_a_seeded_cell_start_apart_and_repeatably():
    def kernels():
        layer = keras.layers.Bidirectional(keras.layers.RNN(DagCell(4, "tanh,0:relu", seed=1)))
        layer(np.ones([1, 2, 3]))
        return [
            one.cell.state_kernel.numpy() for one in (layer.forward_layer, layer.backward_layer)
        ]

    forward, backward = kernels()
    assert not np.allclose(forward, backward)
    np.testing.assert_array_equal(kernels(), [forward, backward])
