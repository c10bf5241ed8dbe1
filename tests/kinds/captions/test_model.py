import itertools
import types

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec, TrainSettings, run_train
from casmas_tf.cells.equations import LSTM, MOGRIFIER_LSTM, PTB_CELL
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.data.sources import Source
from casmas_tf.kinds.captions.model.network import self_critical_loss
from casmas_tf.kinds.captions.model.parts import PARTS
from casmas_tf.kinds.captions.model.preprocessor import Clips
from casmas_tf.kinds.captions.model.references import Targets
from casmas_tf.kinds.registry import load_data
from casmas_tf.models.member import Context
from casmas_tf.running import task_building
from casmas_tf.training.steps import batch_indices
from casmas_tf.writing.decoding import BeamSearch, Decoded, greedy, sample
from casmas_tf.writing.marks import END, UNKNOWN
from casmas_tf.writing.teacher_forcing import unroll_words
from tests.clips import SMALL_CAPTIONER, feature_task
from tests.native import assert_servable

CELL = CellSpec.parse("tanh,0:relu,1:sigmoid")
WITH_EQUATIONS = [CellSpec.parse(text) for text in (PTB_CELL, f"{MOGRIFIER_LSTM},0:tanh", LSTM)]
LENGTHS = tf.constant([4, 1, 3, 2, 4, 2])
FEATURES = tf.random.stateless_normal([16, 5], [0, 0])
DESCRIPTION = {
    "words": ["a", "b", "c"],
    "feature_mean": [0.0] * 5,
    "feature_scale": 1.0,
    "max_frames": 4,
    "max_words": 6,
    "word_size": 6,
    "beam_size": 1,
    "length_penalty": 0.0,
}


@pytest.fixture(scope="module", params=[CELL, "lstm"], ids=str)
def network(request):
    """With large weights, so that its captions differ, and a liking for the unknown word."""
    shared = SharedWeights(request.param, units=8, seed=0)
    context = Context(PARTS.preprocessor(DESCRIPTION, shared, None), None, shared)
    choices = {"units": 8, "dropout": 0.0, "average_weights": False}
    choices["word_query"] = request.param in WITH_EQUATIONS
    network = PARTS.lone_members["network"]({"choices": choices}, context, seed=3)
    for variable in network.weights:
        variable.assign(2.5 * variable)
    network.writer.word_bias.assign([0, 6, 0, 0, 0])
    return network


@pytest.fixture(scope="module")
def writer(network):
    return network.writer


@pytest.fixture(scope="module")
def frames(network):
    return network.encode(Clips(FEATURES, LENGTHS))()


def listed(decoded):
    return [tuple(row[:length]) for row, length in zip(*(x.numpy() for x in decoded), strict=True)]


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_beam_of_one_is_greedy(writer, frames, penalty):
    expected = listed(greedy(writer.next_words(frames), 6))
    assert listed(BeamSearch(1, 6, penalty)(writer.next_words(frames, 1)).best[0]) == expected
    assert len(set(expected)) > 1
    assert all(caption and not {END, UNKNOWN} & set(caption) for caption in expected)


@pytest.mark.parametrize("penalty", [0.0, 0.7, 2.0])
def test_a_wide_beam_finds_the_best_of_all_captions(writer, frames, penalty):
    captions = [c for n in (1, 2, 3) for c in itertools.product([2, 3, 4], repeat=n)]
    words = tf.constant([[*caption, END, END][:3] for caption in captions])
    lengths = np.array([min(len(caption) + 1, 3) for caption in captions], np.int32)
    decoded, scores = BeamSearch(50, 3, penalty)(writer.next_words(frames, 50)).best
    for clip, found in enumerate(listed(decoded)):
        own = frames.at([clip] * len(captions))
        each = -writer.losses(own, words, lengths).numpy() / lengths**penalty
        assert found == captions[each.argmax()]
        assert float(scores[clip]) == pytest.approx(each.max(), rel=1e-4)


def test_decoding_stops_when_all_have_ended(writer, frames):
    bias = writer.word_bias.numpy()
    writer.word_bias.assign([50, 0, 0, 0, 0])
    try:
        assert greedy(writer.next_words(frames), 20).words.shape == (6, 2)
        assert BeamSearch(3, 20, 1.0)(writer.next_words(frames, 3)).best[0].words.shape == (6, 2)
    finally:
        writer.word_bias.assign(bias)


def test_attention_ignores_padded_frames(network, writer, frames):
    reader, search = writer.reader(), BeamSearch(3, 6, 1.0)
    weights = reader.attention(frames, tf.ones([6, reader.cell.state_size]), 0.0)[1].numpy()
    assert ((weights > 0) == frames.real.numpy()).all()
    together = search(writer.next_words(frames, 3)).best
    alone = search(writer.next_words(network.encode(Clips(FEATURES[8:10], LENGTHS[3:4]))(), 3)).best
    assert listed(alone[0]) == listed(together[0])[3:4]
    np.testing.assert_allclose(alone[1], together[1][3:4], rtol=1e-5)


@pytest.mark.parametrize("network", [CELL, "lstm", *WITH_EQUATIONS], ids=str, indirect=True)
def test_the_compiled_decoder_has_the_plain_cells_values_and_gradients(writer, frames):
    vectors, plain = tf.random.stateless_normal([4, 6, 6], [1, 1]), writer.extract()

    lengths = tf.constant([3, 1, 2, 3, 3, 2])
    real = tf.transpose(tf.sequence_mask(lengths, 4))

    def step_by_step(reader, frames, vectors, lengths):
        state, read = tf.zeros([6, reader.cell.state_size]), []
        for own in vectors:
            *results, _, state = reader(frames, own, state)
            read.append(results)
        return [tf.stack(column) for column in zip(*read, strict=True)]

    def measured(run, own):
        # The kernels of the input and of the state, and the bias.
        cell = list(own.decoder.variables.values())[:3]
        read_by_attention = [frames.keys, frames.values, own.query_kernel, own.attention_vector]
        read_by_attention += [one for name, one in own.variables.items() if "word_query" in name]
        with tf.GradientTape() as tape:
            tape.watch([vectors, frames.keys, frames.values])
            read = run(own.reader(), frames, vectors, lengths)
            loss = sum(tf.reduce_sum(tf.sin(x[real])) for x in read)
        return [loss, *tape.gradient(loss, [vectors, *read_by_attention, *cell])]

    for found, expected in zip(
        measured(unroll_words, writer), measured(step_by_step, plain), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = feature_task(tmp_path_factory.mktemp("colours"))
    settings = TrainSettings(tasks=folder, run_dir="-", cell="lstm", **SMALL_CAPTIONER)
    return task_building.new_task(load_data(Source.parse(str(folder)), settings), 3, settings)


def test_a_new_model_knows_how_common_each_word_is(task):
    writer = task.network.writer
    shares = dict(zip(writer.words, np.exp(writer.word_bias), strict=True))
    assert [shares[word] for word in ("<end>", "then", "it", "<unknown>")] == pytest.approx(
        [0.2, 0.2, 0.1, 0], abs=0.01
    )


def test_a_batchs_captions_share_their_clips(task):
    indices = batch_indices(
        task.size("train"), 16, 0, tf.constant(0, tf.int64), task.adjacent_examples
    )
    batch = task.batch("train", indices)
    assert (len(batch.targets.words), len(batch.inputs.lengths)) == (16, 4)
    assert len(batch.inputs.features) == sum(batch.inputs.lengths) <= 16


@pytest.mark.parametrize("size", [3, 8, 22])
def test_runs_of_neighbours_cover_each_epoch(size):
    for epoch in (0, 1):
        drawn = batch_indices(size, size, 0, tf.constant(epoch, tf.int64), 4)
        assert sorted(drawn.numpy()) == list(range(size))


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["rnn", "coupled_lstm", "awd_lstm", "qrnn", "relational_memory"])
def test_every_recurrent_reference_cell_learns_to_caption(cell, tmp_path):
    options = {"units": 12, "input_size": 10, "retrain_epochs": 2, "run_dir": tmp_path}
    result = run_train(TrainSettings(tasks="synthetic/shapes", cell=cell, **options))
    first, last = result["tasks"]["shapes"]["history"]
    assert last["loss"] < first["loss"]
    assert_servable(tmp_path / "export/shapes/1")


def test_sampling_with_the_lowest_draws_is_greedy_and_other_draws_vary(writer, frames):
    expected = listed(greedy(writer.next_words(frames), 6))
    assert listed(Decoded.of(sample(writer, frames, tf.zeros([6, 6])))) == expected
    draws = tf.random.stateless_uniform([60, 6], [0, 0])
    sampled = listed(Decoded.of(sample(writer, frames, draws)))
    assert len(set(sampled)) > 10 and all(one and UNKNOWN not in one for one in sampled)


@pytest.mark.parametrize("network", [CELL], ids=str, indirect=True)
def test_self_critical_training_favours_the_word_that_is_rewarded(writer, frames):
    owners = tf.range(120) % 6
    for word in (2, 3):

        def reward(clips, words, lengths, word=word):
            return tf.reduce_sum(tf.cast(words == word, tf.float32), axis=1)

        targets = Targets(types.SimpleNamespace(cider=reward), owners, tf.zeros([120, 6]))
        with tf.GradientTape() as tape:
            loss = self_critical_loss(writer, frames.at(owners), targets, tf.constant([0, 0]))
        assert np.argmin(tape.gradient(loss, writer.word_bias)[2:]) + 2 == word
