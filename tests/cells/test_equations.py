import keras
import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec, DagCell, DagRNN, UserError
from casmas_tf.cells import chunks, equations
from casmas_tf.cells.active_cell import ActiveCell
from casmas_tf.cells.encoders import SharedEncoder
from casmas_tf.cells.equations import Equations
from casmas_tf.cells.reference.cells import CoupledLstmCell
from casmas_tf.cells.space import KNOWN_CELLS, cell_at, cell_space, picks_near

UNITS, FEATURES = 6, 3
RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(5, 20, FEATURES)).astype("float32")
MASK = RANDOM.random((5, 20)) < [[0], [1], [0.2], [0.5], [0.9]]
EVERYTHING = (
    "u = W(x); x = 2 * sigmoid(W(h, c)) * x; i = sigmoid(norm(W(x, h)));"
    "c = (1 - i) * c + i * relu(u * W(h) - W(x)); h = 30 * sigmoid(W(c)) * norm(c) + tanh(u)"
)
"""It has every operation, and reaches the clip."""


def randomised(cell):
    cell.build((None, FEATURES))
    cell.set_weights([RANDOM.normal(0, 0.5, one.shape) for one in cell.weights])
    return cell


def as_lstm(cell):
    kernel, recurrent, bias = cell.get_weights()
    return [kernel, recurrent, bias - np.repeat([0, 1, 0, 0], UNITS)]


def as_gru(cell):
    """Keras's update gate is 1 - i, and its gates have two biases each."""
    (update, reset, new), (from_update, from_reset, from_new), biases = (
        np.split(one, 3, axis=-1) for one in cell.get_weights()
    )
    bias = [-biases[0].sum(0), biases[2][0], biases[1].sum(0), biases[2][1]]
    kernels = [-update, new, reset], [-from_update, from_reset, from_new]
    return [np.concatenate(parts, axis=-1) for parts in (*kernels, bias)]


@pytest.mark.parametrize(
    ("text", "reference", "converted"),
    [
        (equations.LSTM, keras.layers.LSTMCell, as_lstm),
        (equations.GRU, keras.layers.GRUCell, as_gru),
        (equations.COUPLED_LSTM, CoupledLstmCell, CoupledLstmCell.get_weights),
    ],
)
def test_the_known_cells_are_points_of_the_space(text, reference, converted):
    options = {"return_sequences": True, "return_state": True}
    theirs = keras.layers.RNN(randomised(reference(UNITS)), **options)
    ours = DagRNN(UNITS, text, **options)
    ours.build(INPUTS.shape)
    ours.set_weights(converted(theirs.cell))
    expected = theirs(INPUTS, mask=tf.constant(MASK))
    for training in (False, True):  # Keras's loop, and the fast unroll.
        found = ours(INPUTS, mask=tf.constant(MASK), training=training)
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5)
    assert Equations.parse(text).weights(FEATURES, UNITS) == ours.count_params()


def test_the_mogrifier_gates_its_input_and_its_state_in_turn():
    cell = randomised(DagCell(UNITS, equations.MOGRIFIER_LSTM))
    to_input, from_input, from_state, bias = cell.get_weights()
    x, (h, c) = INPUTS[:, 0], RANDOM.normal(size=(2, 5, UNITS)).astype("float32")
    gated_x = x * 2 / (1 + np.exp(-h @ to_input - bias[:FEATURES]))
    shared = gated_x @ from_input + bias[FEATURES:]
    gated_h = h * 2 / (1 + np.exp(-shared[:, :UNITS]))
    i, f, z, o = np.split(shared[:, UNITS:] + gated_h @ from_state, 4, axis=1)
    memory = c / (1 + np.exp(-f - 1)) + np.tanh(z) / (1 + np.exp(-i))
    output, states = cell(x, [h, c])
    np.testing.assert_allclose(states[1], memory, atol=1e-5)
    np.testing.assert_allclose(output, np.tanh(memory) / (1 + np.exp(-o)), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "in_columns"),
    [(f"{EVERYTHING},0:relu,0:tanh,state=last", False), (EVERYTHING, True)],
)
def test_the_fast_unroll_has_the_gradients_of_keras_loop(text, in_columns, monkeypatch):
    monkeypatch.setattr(chunks.Form, "for_width", lambda units: chunks.Form(in_columns, False))
    options = {"seed": 3, "dropout": 0.3, "recurrent_dropout": 0.4}
    returned = {"return_sequences": True, "return_state": True}
    given = [tf.constant(INPUTS[:, :6]), *tf.random.stateless_normal([2, 5, UNITS], [1, 2])]

    def results(layer):
        with tf.GradientTape() as tape:
            tape.watch(given)
            mask = tf.constant(MASK[:, :6])
            found = layer(given[0], initial_state=given[1:], mask=mask, training=True)
            loss = sum(tf.reduce_sum(tf.sin(one / 10)) for one in found)
        return [*found, *tape.gradient(loss, [*given, *layer.trainable_weights])]

    fast = results(DagRNN(UNITS, text, **options, **returned))
    plain = results(keras.layers.RNN(DagCell(UNITS, text, **options), **returned))
    assert np.abs(fast[0]).max() == 10 or not in_columns
    for one, other in zip(fast, plain, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-3 * np.abs(other).max())


def test_an_encoder_answers_alike_in_training_and_in_both_forms_of_export():
    spec = CellSpec.parse(f"{equations.MOGRIFIER_LSTM},0:relu")
    encoder = SharedEncoder(ActiveCell(spec), input_size=FEATURES, units=UNITS, seed=0)
    inputs, lengths = tf.constant(INPUTS[0]), tf.constant([11, 0, 9])
    expected = encoder(inputs, lengths)
    for exported in (encoder.extract(), encoder.for_requests()):
        np.testing.assert_allclose(exported(inputs, lengths), expected, atol=1e-5)
        output, state = exported.step(inputs[:1], tf.zeros([1, 2 * UNITS]))
        np.testing.assert_allclose(output, expected[:1, :UNITS], atol=1e-5)
        np.testing.assert_allclose(state, encoder.step(inputs[:1], 0 * state)[1], atol=1e-5)


def test_a_spec_with_equations_is_written_read_and_drawn(tmp_path):
    spec = CellSpec.parse("C = c + tanh(w(x, h))\nh = norm(c), 0:relu, output=all")
    assert str(spec) == "c=c+tanh(W(x,h));h=norm(c),0:relu,output=all"
    assert CellSpec.from_json(spec.to_json()) == spec
    assert spec.tree().splitlines() == [
        *("0 equations", "│   c = c + tanh(W(x, h))", "│   h = norm(c)", "└── 1 relu → output")
    ]
    spec.draw(tmp_path / "cell.svg")
    assert "h = norm(c)" in (tmp_path / "cell.svg").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h=tanh(W(x,h)", "cannot be read"),
        ("z=tanh(W(x,h))", "must assign h"),
        ("h=tanh(W(h))", "never use the value of x"),
        ("r=W(h);h=tanh(W(x))", "never use the value of r"),
        ("h=tanh(W(x,c))", "never assign it"),
        ("h=tanh(W(x,g))", "g is read before"),
        ("h=tanh(W(h))+x", "values of one width"),
        ("h=tanh(x)", "h must keep its width"),
        ("h=W(x,x)", "different values"),
        ("h=print(x)", "is not allowed"),
        ("h+=W(x)", "is no equation"),
        ("h=W(x)" + "+h" * 600, "at most 1000 characters"),
        ("tanh,0:h=W(x)", "Bad cell spec"),
    ],
)
def test_bad_equations_are_refused_with_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        CellSpec.parse(text)


def test_every_point_of_the_wider_space_is_a_cell_that_gives_its_picks_back():
    space = cell_space(2, with_equations=True)
    for picks in RANDOM.integers(space.sizes, size=(300, len(space.sizes))).tolist():
        assert picks_near(space, str(cell_at(space, picks)), {}) == picks
    alone = cell_space(1, with_equations=True)
    assert [str(cell_at(alone, picks_near(alone, one, {}))) for one in KNOWN_CELLS] == [
        *KNOWN_CELLS
    ]
