import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec
from casmas_tf.export.cards import write_card
from casmas_tf.extras import tensorflow_hub
from casmas_tf.files import bundled
from casmas_tf.runs.stored_model import StoredModel
from tests.manual import ROOT
from tests.native import assert_servable, natively, ops_of
from tests.samples import small_task

ZOO_CELL = bundled("model_zoo") / "sick-cell/2"


@pytest.fixture(params=["search_run", "lstm_run", "gru_run"])
def run(request):
    return request.getfixturevalue(request.param)


def test_alone_in_a_new_process_it_gives_the_trained_models_predictions(run, pets):
    trained = json.loads((run / "examples/pets.json").read_text())["test"]
    file = json.loads((run / "result.json").read_text())["tasks"]["pets"]["origins"][
        "test"
    ].split()[-1]
    lines = (pets / file).read_text(encoding="utf-8").splitlines()
    first, second, _ = zip(*(lines[row - 1].split("\t") for row in trained["row"]), strict=True)
    texts = {"first": first, "second": second}
    inputs = {name: np.array(list(map(str.encode, own)), object) for name, own in texts.items()}
    (answer,) = natively(run / "export/pets/1", [("serving_default", inputs)])
    assert list(map(bytes.decode, answer["label"])) == trained["predicted"]
    np.testing.assert_allclose(answer["probabilities"], trained["probabilities"], atol=1e-5)


@pytest.mark.parametrize("name", ["pets", "pets-cell"])
def test_a_model_server_can_run_it(run, name):
    assert "MatMul" in ops_of(run / "export" / name / "1")
    assert_servable(run / "export" / name / "1")


def test_a_model_is_called_and_fine_tuned_as_a_hub_model_is(lstm_run):
    model = tensorflow_hub("pretrained").load(str(lstm_run / "export/pets/1"))
    texts = {"first": tf.constant(["the dog"]), "second": tf.constant(["an old cat"])}
    with tf.GradientTape() as tape:
        share = model(texts, training=True)["probabilities"][0, 0]
    assert share == model.signatures["serving_default"](**texts)["probabilities"][0, 0]
    slopes = tape.gradient(share, model.trainable_variables)
    assert len(slopes) == len(model.weights) and not any(slope is None for slope in slopes)
    assert model.regularization_losses == [] and model.encode(texts["first"]).shape[0] == 1


@pytest.mark.parametrize("cell", ["search_run", "lstm_run", "zoo"])
def test_a_cell_from_hub_load_learns_inside_a_keras_model(cell, request):
    path = ZOO_CELL if cell == "zoo" else request.getfixturevalue(cell) / "export/pets-cell/1"
    saved = tensorflow_hub("pretrained").load(str(path))
    width = saved.signatures["serving_default"].inputs[0].shape[-1]
    inputs = np.random.default_rng(0).normal(size=[8, 3, width]).astype("float32")
    lengths = tf.constant([3] * 8)
    expected = saved.signatures["serving_default"](inputs=inputs, lengths=lengths)["outputs"]
    np.testing.assert_allclose(saved(inputs), expected, atol=1e-6)
    np.testing.assert_allclose(saved({"inputs": inputs, "lengths": lengths}), expected, atol=1e-6)

    before = [variable.numpy() for variable in saved.trainable_variables]
    names = {"keras": keras}
    exec(re.search(r"(?s)class Saved.*?\n\n\n", (ROOT / "docs/serving.md").read_text())[0], names)
    model = keras.Sequential([names["Saved"](saved), keras.layers.GlobalAveragePooling1D()])
    model.compile(keras.optimizers.Adam(0.01), "mse", jit_compile=False)
    losses = model.fit(inputs, np.zeros(expected.shape[::2]), epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0] and len(model.trainable_weights) == len(before) > 1
    assert not any(map(np.array_equal, before, saved.trainable_variables))


def test_the_native_loader_notices_what_python_hides(tmp_path):
    model = tf.Module()
    model.call = tf.function(lambda x: {"y": tf.numpy_function(np.sin, [x], tf.float32)})
    call = model.call.get_concrete_function(tf.TensorSpec([None], name="x"))
    tf.saved_model.save(model, str(tmp_path), signatures=call)
    write_card(tmp_path, {})
    with pytest.raises(AssertionError, match="PyFunc"):
        natively(tmp_path, [("serving_default", {"x": np.ones(1, "float32")})])


def test_odd_batches(run):
    model = tf.saved_model.load(run / "export/pets/1")

    def classify(first, second):
        texts = {"first": tf.constant(first, tf.string), "second": tf.constant(second, tf.string)}
        return model.signatures["serving_default"](**texts)["probabilities"].numpy()

    odd = ["", "never seen 🦉", "dog " * 5000, b"\xff\xfe"]
    np.testing.assert_allclose(classify(odd, odd).sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(classify([""], [""]), classify(odd, odd)[:1], atol=1e-6)
    assert classify([], []).shape == (0, 3)
    assert model.labels.numpy().tolist() == [b"barks", b"hoots", b"purrs"]
    assert model.signatures["encode"](text=tf.constant(odd))["vectors"].shape == (4, 16)
    with pytest.raises(tf.errors.InvalidArgumentError, match="equally many"):
        classify(["a"], ["a", "b", "c"])


def test_the_cells_steps_add_up_to_its_unroll_and_padding_is_ignored(run):
    cell = tf.saved_model.load(run / "export/pets-cell/1")
    unroll, step = cell.signatures["serving_default"], cell.signatures["step"]
    inputs = np.random.default_rng(0).normal(size=(2, 5, 8)).astype("float32")
    inputs[1, 3:] = np.nan
    outputs = unroll(inputs=inputs, lengths=tf.constant([5, 3]))["outputs"].numpy()
    alone = unroll(inputs=inputs[1:, :3], lengths=tf.constant([3]))["outputs"]
    np.testing.assert_allclose(outputs[1, :3], alone[0], atol=1e-5)
    assert not outputs[1, 3:].any()

    state = tf.zeros([2, 16 if run.name == "lstm" else 8])
    for time in range(3):
        state = step(inputs=inputs[:, time], state=state)["state"]
        np.testing.assert_allclose(state[:, :8], outputs[:, time, :8], atol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="length exceeds"):
        unroll(inputs=inputs, lengths=tf.constant([6, 3]))


def test_the_exported_cell_is_the_trained_one_with_only_its_own_edges(search_run, pets):
    task, _ = small_task(pets, CellSpec.load(search_run / "cells/pets.json"))
    StoredModel.load(search_run / "checkpoints/model.npz").restore(task.variables)
    cell = tf.saved_model.load(search_run / "export/pets-cell/1")
    inputs, lengths = tf.random.stateless_normal([1, 6, 8], [0, 0]), tf.constant([6])
    outputs = cell.signatures["serving_default"](inputs=inputs, lengths=lengths)["outputs"]
    np.testing.assert_allclose(outputs[0], task.network.encoder(inputs[0], lengths), atol=1e-5)

    stored = tf.train.list_variables(str(search_run / "export/pets-cell/1/variables/variables"))
    kernels = [shape for _, shape in stored if len(shape) > 2]
    assert kernels == [[8, 2, 8]] * 2 * (2 + 2)  # Input, state and two edges of the three.
