"""Each reference encoder against its paper's equations, in NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import UserError
from casmas_tf.cells.choice import RECURRENT_CELLS, REFERENCE_CELLS
from casmas_tf.cells.reference.cells import TuringCell
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.export import saved_models
from casmas_tf.export.cell_export import cell_servable
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.trainer import Trainer
from tests.native import assert_servable
from tests.samples import small_task

UNITS, WIDTH = 6, 5
INPUTS = np.random.default_rng(0).normal(size=(7, WIDTH)).astype("float32")
LENGTHS = tf.constant([2, 0, 5])
SEED = tf.constant([0, 1])


def built(name, part="encoder", shaken=True):
    """Biases and scales leave their starting values, so that a misplaced one shows."""
    made = getattr(SharedWeights(name, units=UNITS, seed=0), part)(part, input_size=WIDTH)
    generator = np.random.default_rng(1)
    for variable in made.variables.values() if shaken else ():
        variable.assign_add(generator.normal(0, 0.2, variable.shape).astype("float32"))
    return made


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def norm(x, scale, offset):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(
        x.var(-1, keepdims=True) + 1e-5
    ) * scale + offset


def attention(queries, keys, values):
    weights = np.exp(queries @ keys.T / np.sqrt(keys.shape[1]))
    return weights / weights.sum(1, keepdims=True) @ values


def rnn(xs, w, u, b):
    h = np.zeros(UNITS)
    for x in xs:
        yield (h := np.tanh(x @ w + h @ u + b))


def lstm(xs, w, u, b):
    h = c = np.zeros(UNITS)
    for x in xs:
        i, f, z, o = np.split(x @ w + h @ u + b, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(z)
        yield (h := sigmoid(o) * np.tanh(c))


def coupled_lstm(xs, w, u, b):
    h = c = np.zeros(UNITS)
    for x in xs:
        i, z, o = np.split(x @ w + h @ u + b, 3)
        c = (1 - sigmoid(i)) * c + sigmoid(i) * np.tanh(z)
        yield (h := sigmoid(o) * np.tanh(c))


def gru(xs, w, u, b):
    h = np.zeros(UNITS)
    for x in xs:
        (xz, xr, xh), (hz, hr, hh) = np.split(x @ w + b[0], 3), np.split(h @ u + b[1], 3)
        z, r = sigmoid(xz + hz), sigmoid(xr + hr)
        yield (h := z * h + (1 - z) * np.tanh(xh + r * hh))


def qrnn(xs, w, b):
    c = np.zeros(UNITS)
    for previous, x in zip([0 * xs[0], *xs], xs, strict=False):
        z, f, o = np.split(previous @ w[:WIDTH] + x @ w[WIDTH:] + b, 3)
        c = sigmoid(f) * c + (1 - sigmoid(f)) * np.tanh(z)
        yield sigmoid(o) * c


def relational_memory(xs, p, qkv, w1, w2, g, bp, bqkv, b1, b2, bg, s1, s2, o1, o2):
    memory = np.eye(2, 4)
    for x in xs:
        x = x @ p + bp
        q, k, v = (
            np.split(one, 2, 1) for one in np.split(np.vstack([memory, x]) @ qkv + bqkv, 3, 1)
        )
        a = norm(memory + np.hstack([attention(q[n][:2], k[n], v[n]) for n in (0, 1)]), s1, o1)
        proposed = norm(a + np.maximum(a @ w1 + b1, 0) @ w2 + b2, s2, o2)
        i, f = np.split(x @ g[:4] + np.tanh(memory) @ g[4:] + bg, 2, 1)
        memory = sigmoid(f + 1) * memory + sigmoid(i) * np.tanh(proposed)
        yield memory.ravel()[:UNITS]


def ntm(xs, w, w_write, w_content, w_read, v, b, b_write, b_content, b_read, c):
    def softmax(values):
        return np.exp(values) / np.exp(values).sum()

    def address(head, last):
        key, (strength, gate, sharpness), shifts = np.tanh(head[:-6]), head[-6:-3], head[-3:]
        cosines = memory @ key / np.sqrt((memory**2).sum(1) * (key @ key) + 1e-3)
        by_content, gate = softmax(np.logaddexp(0, strength) * cosines), sigmoid(gate - 2)
        blended = gate * by_content + (1 - gate) * last
        shifted = softmax(shifts) @ [np.roll(blended, by) for by in (-1, 0, 1)]
        sharp = (shifted + 1e-6) ** (1 + np.logaddexp(0, sharpness))
        return sharp / sharp.sum()

    memory = np.zeros([32, UNITS // 4])
    writing, reading, read = np.eye(32)[0], np.eye(32)[0], memory[0]
    for x in xs:
        h = np.tanh(np.hstack([x, read]) @ w + b)
        writing, (erase, add) = (
            address(h @ w_write + b_write, writing),
            np.split(h @ w_content + b_content, 2),
        )
        memory = memory * (1 - np.outer(writing, sigmoid(erase))) + np.outer(writing, np.tanh(add))
        reading = address(h @ w_read + b_read, reading)
        read = reading @ memory
        yield np.tanh(np.hstack([h, read]) @ v + c)


def conv(xs, *weights):
    def filtered(kernel, bias):
        rows = np.pad(xs, [((len(kernel) - 1) // 2, len(kernel) // 2), (0, 0)])
        return [np.tensordot(rows[t : t + len(kernel)], kernel) + bias for t in range(len(xs))]

    assert [len(kernel) for kernel in weights[::2]] == [3, 4, 5]
    return np.maximum(np.hstack(list(map(filtered, weights[::2], weights[1::2]))), 0)


def transformer(xs, projection, *weights):
    size = 2 * UNITS
    angles = np.arange(len(xs))[:, None] / 10000 ** (np.arange(size) // 2 * 2 / size)
    h = xs @ projection * np.sqrt(size) + np.where(
        np.arange(size) % 2, np.cos(angles), np.sin(angles)
    )
    for block in (weights[:16], weights[16:]):
        wq, bq, wk, bk, wv, bv, wo, bo, s1, o1, s2, o2, w1, b1, w2, b2 = block
        heads = [
            attention(h @ wq[:, n] + bq[n], h @ wk[:, n] + bk[n], h @ wv[:, n] + bv[n]) @ wo[n]
            for n in range(4)
        ]
        h = norm(h + sum(heads) + bo, s1, o1)
        h = norm(h + np.maximum(h @ w1 + b1, 0) @ w2 + b2, s2, o2)
    return h


EQUATIONS = {name: globals()[name.removeprefix("awd_")] for name in REFERENCE_CELLS}


def expected(name, xs, weights):
    if name not in RECURRENT_CELLS:
        return EQUATIONS[name](xs, *weights)
    half = len(weights) // 2
    backward = list(EQUATIONS[name](xs[::-1], *weights[half:]))[::-1]
    return np.hstack([list(EQUATIONS[name](xs, *weights[:half])), backward])


def values_of(part):
    return [variable.numpy() for variable in part.variables.values()]


@pytest.mark.parametrize("name", REFERENCE_CELLS)
def test_a_batch_of_unequal_lengths_follows_the_equations(name):
    encoder = built(name)
    wanted = np.vstack([expected(name, xs, values_of(encoder)) for xs in (INPUTS[:2], INPUTS[2:])])
    for one in (encoder, encoder.extract()):
        np.testing.assert_allclose(one(INPUTS, LENGTHS), wanted, atol=2e-5)


@pytest.mark.parametrize(
    "name", ["lstm", pytest.param("relational_memory", marks=pytest.mark.slow)]
)
def test_in_a_graph_a_shrinking_batch_has_the_gradients_of_a_padded_one(name):
    encoder = built(name)

    def traced(one):
        @tf.function(input_signature=[tf.TensorSpec([None, WIDTH]), tf.TensorSpec([None], "int32")])
        def gradients(inputs, lengths):
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                loss = tf.reduce_sum(tf.sin(one(inputs, lengths)))
            return tape.gradient(loss, [inputs, *encoder.variables.values()])

        return gradients

    shrinking, padded = traced(encoder), traced(encoder.extract())
    for lengths in ([2, 0, 5], [1, 3, 3], [7], [0, 0]):
        batch = INPUTS[: sum(lengths)], lengths
        for ours, theirs in zip(shrinking(*batch), padded(*batch), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("name", RECURRENT_CELLS)
def test_a_decoder_follows_them_step_by_step_from_a_state_of_zeros(name):
    decoder = built(name, "decoder")
    step = decoder.stepper()
    state = tf.zeros([1, step.state_size])
    for x, wanted in zip(INPUTS, EQUATIONS[name](INPUTS, *values_of(decoder)), strict=True):
        output, state = step(tf.constant(x[None]), state)
        np.testing.assert_allclose(output[0], wanted, atol=2e-5)


@pytest.mark.parametrize("name", ["conv", "transformer"])
def test_the_others_say_that_they_cannot_decode(name, casmas, tmp_path):
    flags = ["--tasks=synthetic/shapes", f"--run_dir={tmp_path}/run"]
    for given in (["train", f"--cell={name}"], ["search", f"--baselines={name}"]):
        error = casmas(*given, *flags, status=2)
        assert f"{name} is not recurrent, so it cannot decode captions" in error
    assert not (tmp_path / "run").exists()
    with pytest.raises(UserError, match="not recurrent"):
        built(name, "decoder")


@pytest.mark.parametrize("name", REFERENCE_CELLS)
def test_every_weight_follows_from_the_seed_and_gets_a_gradient(name):
    encoder, again = built(name, shaken=False), built(name, shaken=False)
    assert all(map(np.array_equal, values_of(encoder), values_of(again)))
    kernels = [one.tobytes() for one in values_of(encoder) if one.ndim > 1 and one.any()]
    assert len(set(kernels)) == len(kernels)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(encoder(INPUTS, LENGTHS, seed=SEED)))
    gradients = tape.gradient(loss, encoder.variables)
    assert all(np.isfinite(one).all() for one in gradients.values())
    assert all(one.numpy().any() for key, one in gradients.items() if "kernel" in key)


def test_a_turing_machine_learns_to_copy_sequences_longer_than_any_that_it_has_seen():
    cell, head = TuringCell(24, slots=12, seed=0), tf.Variable(tf.zeros([24, 3]))
    cell.build((None, 4))
    weights = {"head": head, **{one.name: one.value for one in cell.trainable_weights}}
    optimizer, layer = (
        SparseAdam(weights, learning_rate=0.02, gradient_norm=1.0),
        keras.layers.RNN(cell, return_sequences=True),
    )

    def copied(step, length):
        """The bits come first. Then a fourth input asks for them, one at a time."""
        bits = tf.sign(tf.random.stateless_normal([16, length, 3], [step, 0]))
        asking = tf.zeros([16, length, 1]) + tf.one_hot(3, 4)
        outputs = layer(tf.concat([tf.pad(bits, [[0, 0], [0, 0], [0, 1]]), asking], axis=1))
        return bits * (outputs[:, length:] @ head)

    @tf.function
    def train(steps):
        for step in tf.range(steps):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.nn.softplus(-copied(step, 1 + step % 4)))
            optimizer.apply(loss, tape.gradient(loss, weights))

    layer.build((None, None, 4))
    train(tf.constant(400))
    assert np.mean(copied(-1, 8) > 0) > 0.95


def test_awd_drops_half_of_the_recurrent_weights_for_a_whole_batch():
    encoder = built("awd_lstm")
    with tf.GradientTape() as tape:
        outputs = encoder(INPUTS, LENGTHS, seed=SEED)
    gradients = tape.gradient(outputs, encoder.variables)
    weights = values_of(encoder)
    for place, way in ((1, "forward"), (4, "backward")):
        kept = gradients[f"{way}/recurrent_kernel"].numpy() != 0
        assert 0.35 < kept.mean() < 0.65
        weights[place] = 2 * weights[place] * kept
    np.testing.assert_allclose(outputs[2:], expected("awd_lstm", INPUTS[2:], weights), atol=2e-5)
    assert not np.allclose(outputs, encoder(INPUTS, LENGTHS, seed=SEED + 1))
    recurrent = built("awd_lstm", "decoder").stepper(SEED).weights[1]
    assert 0.35 < np.mean(recurrent == 0) < 0.65


@pytest.mark.parametrize("name", ["coupled_lstm", "qrnn", "relational_memory", "ntm"])
def test_our_own_cells_go_into_a_keras_file(name, tmp_path):
    model = keras.Sequential([keras.Input((None, WIDTH)), keras.layers.RNN(built(name).cells[0])])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(INPUTS[None]), model(INPUTS[None]), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*REFERENCE_CELLS} - {"lstm", "gru"}))
def test_a_model_server_can_run_the_export(name, tmp_path):
    servable = cell_servable(built(name))
    assert ("step" in servable.signatures) == (name in RECURRENT_CELLS)
    saved_models.save(servable, tmp_path / "1", {}, {})
    assert_servable(tmp_path / "1")


def test_a_wide_transformer_takes_smaller_steps_than_its_word_vectors(pets):
    task, settings = small_task(pets, "transformer", units=32)
    before = {name: variable.numpy() for name, variable in task.variables.items()}
    Trainer(task, settings, seed=0).step(tf.constant(0, tf.int64))
    moved = {name: np.abs(task.variables[name] - start).max() for name, start in before.items()}
    # Adam's first step is as large as the learning rate.
    assert max(moved[name] for name in task.shared.variables) == pytest.approx(0.02 / 4, 0.01)
    assert max(moved.values()) == pytest.approx(0.02, 0.01)
