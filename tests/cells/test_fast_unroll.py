import functools

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings, strategies

from casmas_tf.cells import chunks, packing
from casmas_tf.cells.active_cell import ActiveCell
from casmas_tf.cells.architecture import edge_indices, to_architecture, to_spec
from casmas_tf.cells.encoders import SharedEncoder
from casmas_tf.cells.equation_node import CellShape
from casmas_tf.cells.fast_unroll import fast_unroll
from casmas_tf.cells.spec import CellSpec
from casmas_tf.cells.wiring import CellWeights
from tests.cells import numpy_cell

FEATURES, UNITS = 5, 6
LENGTHS = strategies.lists(strategies.integers(0, 21), min_size=1, max_size=30)


@functools.cache
def fast(nodes, training=True, units=UNITS):
    """An encoder, and one traced function that gives its outputs and gradients."""
    encoder = SharedEncoder(ActiveCell(nodes), input_size=FEATURES, units=units, seed=0)
    for cell in encoder.cells:
        cell.bias.assign(np.random.default_rng(0).normal(size=(2, units)))
    shapes = [([None, FEATURES], tf.float32), ([None], tf.int32), ([nodes, 4], tf.int32)]

    def function(inputs, lengths, architecture):
        with encoder.active.running(architecture):
            return outputs_and_gradients(encoder, training, inputs, lengths)

    return encoder, tf.function(function, input_signature=[tf.TensorSpec(*s) for s in shapes])


def outputs_and_gradients(encoder, training, inputs, lengths):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = encoder(inputs, lengths, tf.constant([1, 2]) if training else None)
        loss = tf.reduce_sum(outputs * tf.random.stateless_normal(tf.shape(outputs), [1, 2]))
    sources = {"inputs": inputs, **encoder.variables}  # A cell of one node reads no edge.
    gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
    return outputs, tf.nest.map_structure(tf.convert_to_tensor, gradients)


def tokens(lengths, scale=1.0):
    return tf.constant(
        np.random.default_rng(1).normal(0, scale, (sum(lengths), FEATURES)), tf.float32
    )


def assert_equals_plain(spec, lengths, scale=1.0, training=True, units=UNITS):
    encoder, function = fast(spec.nodes, training, units)
    arguments = tokens(lengths, scale), tf.constant(lengths), to_architecture(spec)
    outputs, gradients = function(*arguments)
    with encoder.active.running(arguments[2]):
        expected, plain = outputs_and_gradients(encoder.extract(), False, *arguments[:2])
    np.testing.assert_allclose(outputs, expected, atol=2e-5 * scale)

    for direction in ("forward", "backward"):
        edges = np.zeros(gradients[f"{direction}/edge_kernels"].shape)
        for index, (node, parent) in zip(edge_indices(arguments[2]), spec.edges, strict=True):
            edges[index] = plain.pop(f"{direction}/edge_{node}_{parent}")
        plain[f"{direction}/edge_kernels"] = edges
    assert gradients.keys() == plain.keys()
    for name, gradient in gradients.items():
        tolerance = 1e-4 * max(1, np.abs(plain[name]).max(initial=0))
        np.testing.assert_allclose(gradient, plain[name], atol=tolerance, err_msg=name)
    return outputs


@hypothesis.settings(max_examples=12)
@given(numpy_cell.specs(nodes=6), LENGTHS)
def test_values_and_gradients_equal_the_plain_cell(spec, lengths):
    assert_equals_plain(spec, lengths)


@pytest.mark.parametrize("text", ["relu", "sigmoid,0:identity"])
def test_the_smallest_cells(text):
    assert_equals_plain(CellSpec.parse(text), [9, 1, 4])


def test_many_rows_and_chunks():
    lengths = np.random.default_rng(0).integers(0, 20, 150).tolist()
    assert_equals_plain(CellSpec.parse("tanh,0:relu,1:sigmoid,0:identity,3:tanh,3:relu"), lengths)


def test_a_cell_so_wide_that_it_runs_in_columns():
    """The last chunk is less than half full."""
    assert_equals_plain(CellSpec.parse("tanh,0:sigmoid"), [21, 4], units=packing.WIDE_UNITS)


@pytest.mark.parametrize("form", [chunks.Form(True, False), chunks.Form(False, True)])
def test_every_form_gives_the_same_with_a_first_state_and_a_mask(form, monkeypatch):
    lengths, architecture = (
        tf.constant([27, 2, 0, 9]),
        to_architecture(CellSpec.parse("tanh,0:relu")),
    )
    shapes = [[38, 2 * UNITS], [2, UNITS, 2 * UNITS], [4, UNITS], [4, UNITS]]
    *given, mask = (tf.random.stateless_uniform(s, [1, n], -0.5, 0.5) for n, s in enumerate(shapes))
    layout, _ = packing.pack(lengths, tf.constant(2))

    def results(form):
        monkeypatch.setattr(chunks.Form, "for_width", lambda units: form)
        with tf.GradientTape() as tape:
            tape.watch(given)
            cell = CellWeights(tf.unstack(given[1]), architecture, CellShape(UNITS))
            options = {"training": True, "initial": given[2], "mask": mask, "with_states": True}
            outputs = fast_unroll(given[0], None, cell, layout, **options)
            loss = tf.reduce_sum(tf.sin(outputs))
        return [outputs, *tape.gradient(loss, given)]

    for found, expected in zip(results(form), results(chunks.Form(False, False)), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("for_gpu", [False, True])
def test_on_a_gpu_xla_knows_how_many_steps_the_loop_takes(for_gpu):
    """Otherwise the host has to read the loop's condition from the GPU after every step."""
    slots = chunks.Slots(tf.ones([packing.CHUNK_STEPS, 2], tf.bool), tf.constant(3))
    program = chunks.forward_chunk.experimental_get_compiler_ir(
        *(tf.zeros([packing.CHUNK_STEPS, 2, 8]), slots, tf.zeros([2, 4])),
        CellWeights([tf.zeros([4, 8])], to_architecture(CellSpec.parse("tanh")), CellShape(4)),
        chunks.Form(False, for_gpu),
        with_states=False,
        record=False,
    )(stage="optimized_hlo")
    assert ("known_trip_count" in program) == for_gpu


def test_gradients_agree_where_nodes_are_clipped():
    spec = CellSpec.parse("identity,0:identity")
    outputs = assert_equals_plain(spec, [9, 8, 5], scale=40.0)
    assert np.abs(outputs).max() == 10


def test_a_pass_that_kept_no_records_still_has_gradients():
    assert_equals_plain(CellSpec.parse("tanh,0:relu"), [11, 3], training=False)


@settings(max_examples=10)
@given(numpy_cell.specs(nodes=6), LENGTHS)
def test_each_sequence_gets_what_numpy_gives_it_alone(spec, lengths):
    encoder, function = fast(6)
    inputs, architecture = tokens(lengths), to_architecture(spec)
    outputs, _ = function(inputs, lengths, architecture)
    ahead, behind = (cell.extract(architecture).get_weights() for cell in encoder.cells)
    for sequence, result in zip(tf.split(inputs, lengths), tf.split(outputs, lengths), strict=True):
        halves = (
            numpy_cell.unroll(spec, ahead, sequence),
            numpy_cell.unroll(spec, behind, sequence[::-1])[::-1],
        )
        np.testing.assert_allclose(result, np.hstack(halves), atol=2e-5)


@pytest.mark.parametrize("activation", ["relu", "identity"])
@pytest.mark.parametrize("parents", [(0, 1, 2, 3, 4), (0, 0, 0, 0, 0)])
def test_unbounded_activations_stay_finite_over_500_steps(activation, parents):
    architecture = to_architecture(CellSpec((activation,) * 6, parents))
    arguments = tokens([500], scale=5.0), tf.constant([500]), architecture
    encoder, function = fast(6)
    outputs, gradients = function(*arguments)
    assert all(np.isfinite(value).all() for value in [outputs, *gradients.values()])

    # With every weight positive, a cell without the clip overflows within a hundred steps.
    growing = SharedEncoder(
        ActiveCell(to_spec(architecture)), input_size=FEATURES, units=UNITS, seed=0
    )
    for variable in growing.variables.values():
        variable.assign(tf.abs(variable) + 0.5)
    for encoder in (growing, growing.extract()):
        outputs = tf.function(encoder.__call__)(tf.abs(arguments[0]), arguments[1])
        np.testing.assert_allclose(outputs[250], 10.0, rtol=1e-6)


def test_neither_cells_nor_lengths_cause_a_trace():
    _, function = fast(6)
    compiled = chunks.forward_chunk, chunks.backward_chunk
    generator = np.random.default_rng(0)
    counts = set()
    for _ in range(30):
        parents = [int(generator.integers(node)) for node in range(1, 6)]
        spec = CellSpec(generator.choice(["tanh", "relu", "sigmoid"], 6).tolist(), parents)
        lengths = generator.integers(1, 30, generator.integers(1, 40)).tolist()
        function(tokens(lengths), lengths, to_architecture(spec))
        counts.add(tuple(f.experimental_get_tracing_count() for f in (function, *compiled)))
    assert len(counts) == 1
    assert function.experimental_get_tracing_count() == 1
