import itertools

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec, TrainSettings, run_train
from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.data.sources import Source
from casmas_tf.kinds.captions.model.batches import CaptionBatch, ClipBatch
from casmas_tf.kinds.captions.model.decoding import BeamSearch, Decoded, greedy, sample
from casmas_tf.kinds.captions.model.network import END, MARKS, UNKNOWN, CaptionModel
from casmas_tf.kinds.captions.model.self_critical import self_critical_loss
from casmas_tf.kinds.captions.model.teacher_forcing import unroll_captions
from casmas_tf.kinds.registry import load_data
from casmas_tf.pipeline import task_building
from casmas_tf.training.steps import batch_indices
from tests.clips import SMALL_CAPTIONER, feature_task
from tests.native import assert_servable

ARCHITECTURE = to_architecture(CellSpec.parse("tanh,0:relu,1:sigmoid"))
LENGTHS = tf.constant([4, 1, 3, 2, 4, 2])
FEATURES = tf.random.stateless_normal([16, 5], [0, 0])


@pytest.fixture(scope="module", params=[3, "lstm"])
def model(request):
    """With large weights, so that its captions differ, and a liking for the unknown word."""
    shared = SharedWeights(request.param, units=8, seed=0)
    model = CaptionModel(
        shared.encoder("encoder", input_size=8),
        shared.decoder("decoder", input_size=14),
        words=[*MARKS, "a", "b", "c"],
        mean=[0.0] * 5,
        scale=1.0,
        max_frames=4,
        dropout=0.0,
        seed=3,
    )
    for variable in (*shared.variables.values(), *model.own_variables.values()):
        variable.assign(2.5 * variable)
    model.word_bias.assign([0, 6, 0, 0, 0])
    return model


@pytest.fixture(scope="module")
def frames(model):
    return model.encode(FEATURES, LENGTHS, ARCHITECTURE)


def listed(decoded):
    return [tuple(row[:length]) for row, length in zip(*(x.numpy() for x in decoded), strict=True)]


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_beam_of_one_is_greedy(model, frames, penalty):
    expected = listed(greedy(model, frames, ARCHITECTURE, max_words=6))
    assert listed(BeamSearch(1, 6, penalty)(model, frames, ARCHITECTURE)[0]) == expected
    assert len(set(expected)) > 1
    assert all(caption and not {END, UNKNOWN} & set(caption) for caption in expected)


@pytest.mark.parametrize("penalty", [0.0, 0.7, 2.0])
def test_a_wide_beam_finds_the_best_of_all_captions(model, frames, penalty):
    captions = [c for n in (1, 2, 3) for c in itertools.product([2, 3, 4], repeat=n)]
    words = tf.constant([[*caption, END, END][:3] for caption in captions])
    lengths = np.array([min(len(caption) + 1, 3) for caption in captions], np.int32)
    decoded, scores = BeamSearch(50, 3, penalty)(model, frames, ARCHITECTURE)
    for clip, found in enumerate(listed(decoded)):
        own = type(frames)(*(tf.gather(part, [clip] * len(captions)) for part in frames))
        each = -model.loss(own, words, lengths, ARCHITECTURE).numpy() / lengths**penalty
        assert found == captions[each.argmax()]
        assert float(scores[clip]) == pytest.approx(each.max(), rel=1e-4)


def test_decoding_stops_when_all_have_ended(model, frames):
    bias = model.word_bias.numpy()
    model.word_bias.assign([50, 0, 0, 0, 0])
    try:
        assert greedy(model, frames, ARCHITECTURE, max_words=20).words.shape == (6, 2)
        assert BeamSearch(3, 20, 1.0)(model, frames, ARCHITECTURE)[0].words.shape == (6, 2)
    finally:
        model.word_bias.assign(bias)


def test_attention_ignores_padded_frames(model, frames):
    reader, search = model.reader(ARCHITECTURE), BeamSearch(3, 6, 1.0)
    weights = reader.attention.weights(frames, tf.ones([6, reader.cell.state_size]))[:, 0].numpy()
    assert ((weights > 0) == frames.real.numpy()).all()
    together = search(model, frames, ARCHITECTURE)
    alone = search(model, model.encode(FEATURES[8:10], LENGTHS[3:4], ARCHITECTURE), ARCHITECTURE)
    assert listed(alone[0]) == listed(together[0])[3:4]
    np.testing.assert_allclose(alone[1], together[1][3:4], rtol=1e-5)


def test_the_compiled_decoder_has_the_plain_cells_values_and_gradients(model, frames):
    vectors, plain = tf.random.stateless_normal([4, 6, 6], [1, 1]), model.extract(ARCHITECTURE)

    lengths = tf.constant([3, 1, 2, 3, 3, 2])
    real = tf.transpose(tf.sequence_mask(lengths, 4))

    def step_by_step(reader, frames, vectors, lengths):
        state, read = tf.zeros([6, reader.cell.state_size]), []
        for own in vectors:
            *results, state = reader(frames, own, state)
            read.append(results)
        return [tf.stack(column) for column in zip(*read, strict=True)]

    def measured(run, own):
        # The kernels of the input and of the state, and the bias.
        cell = list(own.decoder.variables.values())[:3]
        read_by_attention = [frames.keys, frames.values, own.query_kernel, own.attention_vector]
        with tf.GradientTape() as tape:
            tape.watch([vectors, frames.keys, frames.values])
            read = run(own.reader(ARCHITECTURE), frames, vectors, lengths)
            loss = sum(tf.reduce_sum(tf.sin(x[real])) for x in read)
        return [loss, *tape.gradient(loss, [vectors, *read_by_attention, *cell])]

    for found, expected in zip(
        measured(unroll_captions, model), measured(step_by_step, plain), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = feature_task(tmp_path_factory.mktemp("colours"))
    settings = TrainSettings(tasks=folder, run_dir="-", cell="lstm", **SMALL_CAPTIONER)
    return task_building.new_task(load_data(Source.parse(str(folder)), settings), 3, settings)


def test_a_new_model_knows_how_common_each_word_is(task):
    shares = dict(zip(task.model.words, np.exp(task.model.word_bias), strict=True))
    assert [shares[word] for word in ("<end>", "then", "it", "<unknown>")] == pytest.approx(
        [0.2, 0.2, 0.1, 0], abs=0.01
    )


def test_a_batchs_captions_share_their_clips(task):
    indices = batch_indices(
        task.size("train"), 16, 0, tf.constant(0, tf.int64), task.adjacent_examples
    )
    batch = task.batch("train", indices)
    assert (len(batch.words), len(batch.clips.lengths)) == (16, 4)
    assert len(batch.clips.features) == sum(batch.clips.lengths) <= 16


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


def test_sampling_with_the_lowest_draws_is_greedy_and_other_draws_vary(model, frames):
    expected = listed(greedy(model, frames, ARCHITECTURE, max_words=6))
    assert listed(Decoded.of(sample(model, frames, ARCHITECTURE, tf.zeros([6, 6])))) == expected
    draws = tf.random.stateless_uniform([60, 6], [0, 0])
    sampled = listed(Decoded.of(sample(model, frames, ARCHITECTURE, draws)))
    assert len(set(sampled)) > 10 and all(one and UNKNOWN not in one for one in sampled)


@pytest.mark.parametrize("model", [3], indirect=True)
def test_self_critical_training_favours_the_word_that_is_rewarded(model, frames):
    owners = tf.range(120) % 6
    batch = CaptionBatch(ClipBatch(tf.range(6), None, None), owners, tf.zeros([120, 6]), None)
    rows = tf.nest.map_structure(lambda one: tf.gather(one, owners), frames)
    for word in (2, 3):

        def reward(clips, words, lengths, word=word):
            return tf.reduce_sum(tf.cast(words == word, tf.float32), axis=1)

        with tf.GradientTape() as tape:
            loss = self_critical_loss(model, rows, batch, reward, ARCHITECTURE, tf.constant([0, 0]))
        assert np.argmin(tape.gradient(loss, model.word_bias)[2:]) + 2 == word
