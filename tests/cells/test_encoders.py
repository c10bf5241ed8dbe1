import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies

from casmas_tf import CellSpec
from casmas_tf.cells import packing
from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.shared_weights import SharedWeights

INPUTS = tf.constant(np.random.default_rng(0).normal(size=(7, 5)), tf.float32)
CELL = CellSpec.parse("tanh,0:relu,0:sigmoid,state=last")


def encoder(cell):
    return SharedWeights(cell, units=6, seed=0).encoder("encoder", input_size=5)


@pytest.mark.parametrize(
    ("name", "layer"), [("lstm", keras.layers.LSTM), ("gru", keras.layers.GRU)]
)
def test_reference_cells_equal_the_keras_layers(name, layer):
    ours = encoder(name)
    theirs = keras.layers.Bidirectional(layer(6, return_sequences=True))
    theirs.build((None, None, 5))
    theirs.set_weights([variable.numpy() for variable in ours.variables.values()])
    expected = np.vstack([theirs(INPUTS[None, :2])[0], theirs(INPUTS[None, 2:])[0]])
    np.testing.assert_allclose(ours(INPUTS, tf.constant([2, 0, 5])), expected, atol=1e-6)


@pytest.mark.parametrize("cell", [CELL, "lstm", "gru"])
def test_single_steps_add_up_to_the_forward_half(cell):
    model = encoder(cell)
    state = tf.zeros([1, model.state_size])
    for inputs, expected in zip(INPUTS, model(INPUTS, tf.constant([7])), strict=True):
        output, state = model.step(inputs[None], state)
        np.testing.assert_allclose(output[0], expected[:6], atol=1e-6)


@pytest.mark.parametrize("cell", [CELL, "lstm", "gru"])
def test_weights_follow_from_the_seed_and_differ_by_direction(cell):
    one, other = (list(encoder(cell).variables.values()) for _ in range(2))
    assert all(np.array_equal(a, b) for a, b in zip(one, other, strict=True))
    assert not np.array_equal(one[0], one[len(one) // 2])


def test_one_trace_follows_the_running_cell_and_no_graph_keeps_one_for_good():
    cells, lengths = [CELL, CellSpec.parse("relu,0:tanh,1:tanh")], tf.constant([7])
    searched, traces = encoder(3), []

    def encode(inputs):
        traces.append(inputs)
        return searched(inputs, lengths)

    graph = searched.active.traced(encode, [tf.TensorSpec([None, 5])])
    for cell in cells:
        with searched.active.running(to_architecture(cell)):
            np.testing.assert_allclose(graph(INPUTS), encoder(cell)(INPUTS, lengths), atol=1e-6)
    assert len(traces) == 1
    with pytest.raises(RuntimeError, match="Choose one"):
        searched(INPUTS, lengths)
    with searched.active.running(to_architecture(CELL)), pytest.raises(RuntimeError, match="good"):
        tf.function(encode, autograph=False)(INPUTS)


def test_tasks_that_name_the_same_encoder_share_it():
    shared = SharedWeights(3, units=6, seed=0)
    assert shared.encoder("a", input_size=5) is shared.encoder("a", input_size=5)
    assert shared.encoder("a", input_size=5) is not shared.encoder("b", input_size=5)


@pytest.mark.parametrize(("sequences", "rows"), [(8, 10), (16, 20), (20, 20), (21, 40), (64, 40)])
def test_few_long_sequences_get_few_rows(sequences, rows):
    assert packing.pack(tf.fill([sequences], 50), packing.NARROW_LADDER)[0].tokens.shape[2] == rows


@pytest.mark.parametrize(("short", "rows"), [(0, 8), (110, 24), (1000, 48)])
def test_the_rows_are_about_as_many_as_the_tokens_fill(short, rows):
    layout, _ = packing.pack(tf.constant([50, *[10] * short]), packing.WIDE_LADDER)
    assert layout.tokens.shape[2] == rows


@given(strategies.lists(strategies.integers(0, 60), min_size=1, max_size=200))
def test_packing_holds_every_token_once_and_wastes_little(lengths):
    for layout in packing.pack(tf.constant(lengths), packing.NARROW_LADDER):
        grid, total = layout.tokens.numpy(), sum(lengths)
        rows = grid.shape[2]
        assert rows in packing.NARROW_LADDER.rows
        assert grid.ravel()[layout.slots].tolist() == list(range(total))
        assert (grid < total).sum() == total
        assert layout.carry.numpy().sum() == total - np.count_nonzero(lengths)
        assert layout.steps.numpy().sum() <= max(1, total / rows + max(lengths))
