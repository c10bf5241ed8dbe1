"""The parts of a captioning ensemble. test_photos.py runs a whole search."""

import json
import types
import unicodedata

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import SearchSettings, UserError
from casmas_tf.cells.choice import linear_member
from casmas_tf.cells.member_types import NAMED_TYPES, MemberType
from casmas_tf.data.sources import Source
from casmas_tf.kinds.captions.description import holds_training_captions
from casmas_tf.kinds.captions.model.consensus import Opinion, Voter
from casmas_tf.kinds.captions.model.fast_cider import FastCider
from casmas_tf.kinds.captions.model.grams import Grams
from casmas_tf.kinds.captions.model.validation import Outputs
from casmas_tf.kinds.captions.scoring import cider_by_clip
from casmas_tf.kinds.registry import kind_named, load_data
from casmas_tf.planning.defaults import as_begun
from casmas_tf.planning.model_lookup import read_card
from casmas_tf.planning.space import implied_space
from casmas_tf.running.model_search.choosing import choose
from casmas_tf.running.model_search.trials import Trial
from casmas_tf.running.outputs import save_model
from casmas_tf.running.task_building import model_of_spec, searchable_task
from casmas_tf.writing.decoding import Decoded
from tests.clips import COLOURS, write_captions, write_features

KIND = kind_named("captions")
NETWORK = {"units": 4, "dropout": 0.0, "segments": 2, "frame_dropout": 0.5, "tied": True}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A clip shows one colour, with noise. Each also has a caption with a word of its own."""
    folder, noise = tmp_path_factory.mktemp("plain"), np.random.default_rng(0)
    colours = {f"c{number}": list(COLOURS)[number % 3] for number in range(60)}
    captions = {name: [f"a {own} ball", f"{name} is {own}"] for name, own in colours.items()}
    write_captions(folder / "captions.json", captions)
    frames = {name: noise.normal(COLOURS[own], 30, [5, 3]) for name, own in colours.items()}
    write_features(folder / "features", frames)
    return load_data(Source.parse(str(folder)), SearchSettings(tasks=folder, run_dir="unused"))


@pytest.fixture(scope="module")
def task(data):
    return searchable_task(data, SearchSettings(tasks="x", run_dir="x", max_words=5), {})


def network(task, **choices):
    return task.with_members([{"cell": "tanh", "choices": {**NETWORK, **choices}, "weight": 1.0}])


def test_the_expected_cider_is_the_exact_one_where_no_approximation_applies():
    """All captions have one length, repeat no word, and each n-gram is in two clips or more."""
    generator = np.random.default_rng(0)
    kinds = np.array([2 + generator.permutation(6)[:4] for _ in range(5)], np.int32)
    captions = kinds[np.tile([[0, 1], [1, 2], [2, 3], [3, 4], [4, 0]], [2, 1])]
    grams = Grams.of_captions(captions.reshape(20, 4), np.arange(20) // 2, words=8)
    expected = grams.summed(grams.vectors(tf.constant(captions)), 0.5)
    candidates = tf.constant(np.tile(kinds, [10, 1, 1]))
    chosen, scores = grams.best(candidates, expected)

    cider = FastCider(captions.astype(str).tolist(), {str(word): word for word in range(2, 8)})
    exact = [100 * cider(tf.range(10), *Decoded.of(candidates[:, place])) for place in range(5)]
    np.testing.assert_allclose(scores, np.max(exact, axis=0), rtol=1e-4)
    np.testing.assert_allclose(100 * cider(tf.range(10), *Decoded.of(chosen)), scores, rtol=1e-4)


@pytest.mark.parametrize("weights", [10**6, 1000])
def test_the_linear_path_learns_within_a_limit_and_writes_no_rare_word(task, data, weights):
    own = task.with_members([task.within(linear_member(), weights)])
    own.members[0].fit(own)
    assert own.weight_count <= weights
    assert (own.members[0].choices["anchors"] == 4 * data.sizes["train"]) == (weights == 10**6)
    truths = [clip.captions[0] for clip in data.splits["test"]]
    assert own.evaluate("test").examples["caption"] == truths
    least = KIND.least_weights(data)
    assert task.within(linear_member(), least) and not task.within(linear_member(), least - 1)


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """Each clip repeats a caption with a name of its own. Every second clip's captions are NFD."""
    folder, noise = tmp_path_factory.mktemp("private"), np.random.default_rng(0)
    things, captions, frames = {"café": 0, "piñata": 1, "rosé": 2}, {}, {}
    for number in range(45):
        thing, form = list(things)[number % 3], "NFD" if number % 2 else "NFC"
        texts = [f"zq{number} sees a {thing}"] * 3 + [f"it is a {thing}"] * 3
        captions[f"c{number}"] = [unicodedata.normalize(form, text) for text in texts]
        frames[f"c{number}"] = noise.normal(8 * np.eye(64)[things[thing]], 1, [1 + number % 4, 64])
    write_captions(folder / "captions.json", captions)
    write_features(folder / "features", frames)
    settings = SearchSettings(tasks=folder, run_dir="x", max_words=6, min_word_count=1)
    data = load_data(Source.parse(str(folder)), settings)
    linear = searchable_task(data, settings, {})
    linear.members[0].fit(linear)
    both = linear.with_members([*network(linear).specs, *linear.specs])
    for name, variable in both.members[1].variables.items():
        variable.assign(linear.members[0].variables[name])
    save_model(both, folder / "export")
    return data, linear, folder / "export"


def test_an_export_holds_no_caption_and_no_clip_and_no_word_of_one_clip(private):
    data, linear, export = private
    assert sorted(linear.description["words"]) == [
        "a",
        "café",
        "is",
        "it",
        "piñata",
        "rosé",
        "sees",
    ]
    assert not any(b"zq" in path.read_bytes() for path in export.rglob("*.json"))
    assert not holds_training_captions(read_card(export))
    directions, stored = (
        data.directions(data.splits["train"]),
        tf.train.load_checkpoint(str(export / "variables/variables")),
    )
    captions = {row[:4].tobytes() for row in linear.targets["train"].words}
    for values in map(stored.get_tensor, stored.get_variable_to_shape_map()):
        if np.ndim(values) and values.dtype == object:
            assert not any(b"zq" in word for word in values)
        elif np.ndim(values) == 2 and values.shape[1] == 6:
            assert not captions & {row[:4].tobytes() for row in values}
    anchors = linear.members[0].variables["anchors"].numpy()
    assert (anchors @ directions.T).max() < 0.97
    # No clip is even a sum of the anchors.
    sums = np.linalg.lstsq(anchors.T, directions.T, rcond=1e-4)[0]
    assert np.linalg.norm(anchors.T @ sums - directions.T, axis=0).min() > 0.05


def test_canonically_equal_captions_are_equal_in_training_and_in_scores(private):
    data, linear, _ = private
    truths = [unicodedata.normalize("NFC", clip.captions[-1]) for clip in data.splits["test"]]
    assert linear.evaluate("test").examples["caption"] == truths
    apart = [unicodedata.normalize("NFD", text) for text in truths]
    references = [clip.captions for clip in data.splits["test"]]
    assert list(cider_by_clip(apart, references)) == list(cider_by_clip(truths, references))


def test_a_caption_depends_on_neither_its_batch_nor_its_padding(private):
    """TF Serving pads with the request's first element."""
    data, _, export = private
    model = tf.saved_model.load(export)
    clips = [data.store.read(clip.video) for clip in data.splits["train"][:6]]

    def ask(clips, padding):
        features = np.full([len(clips), 5, 64], padding, np.float32)
        for row, frames in zip(features, clips, strict=True):
            row[: len(frames)] = frames
        lengths = tf.constant(list(map(len, clips)), tf.int32)
        return model.signatures["serving_default"](features=features, lengths=lengths)

    alone = [ask([frames], 0.0) for frames in clips]
    for padding in (clips[0][0, 0], np.nan):
        together = ask(clips, padding)
        assert list(together["caption"]) == [answer["caption"][0] for answer in alone]
        np.testing.assert_allclose(together["score"], [a["score"][0] for a in alone], rtol=1e-4)
    assert ask([], 0.0)["caption"].shape == (0,)


def test_a_linear_path_with_a_bank_still_answers_from_it_and_its_card_tells(task):
    """As casmas 0.2.0 stored it. Its one topic expects the second caption."""
    old = task.with_members([{"cell": "linear", "choices": {"anchors": 2}, "weight": 1.0}])
    ids = task.preprocessor.vocabulary.ids
    bank = np.array([[ids[w] for w in ("ball", own)] + [0] * 3 for own in ("red", "blue")])
    numbers, values = task.preprocessor.grams.vectors(tf.constant(bank))
    targets = [np.pad(part, [(0, 0), (0, 256 - 20)]) for part in (numbers, values)]
    stored = [np.zeros([2, 3]), np.zeros([2, 2]), [0, 1], *targets, bank, numbers, values]
    for variable, value in zip(old.servable().weights, stored, strict=False):
        variable.assign(tf.cast(value, variable.dtype))
    assert set(old.evaluate("test").examples["caption"]) == {"ball blue"}

    released = {key: value for key, value in old.description.items() if key != "bank"}
    assert holds_training_captions({**released, "spec": old.spec})
    assert not holds_training_captions({"kind": "cell", "spec": old.spec})
    for description, holds in ((released, 1), (old.description, 1), (task.description, 0)):
        assert holds_training_captions({"tasks": {"a": {}, "b": description}}) == holds
    assert model_of_spec(released, old.spec).description == old.description
    refitted = task.with_members(old.specs)
    refitted.members[0].fit(refitted)
    assert not holds_training_captions({**refitted.description, "spec": refitted.spec})
    assert not holds_training_captions({"tasks": {"a": refitted.description}})


def test_a_member_from_outside_is_judged_and_has_its_vote(task, monkeypatch):
    class Constant(Voter):
        def __call__(self, inputs, seed=None):
            ids = task.preprocessor.vocabulary.ids
            caption = [[[ids["a"], ids["red"], ids["ball"], 0, 0]]]
            captions = tf.tile(caption, [tf.size(inputs.lengths), 1, 1])
            vectors = self.grams.vectors(captions)
            return Opinion(captions, vectors, self.grams.summed(vectors, 1.0))

    monkeypatch.setitem(NAMED_TYPES, "constant", MemberType("constant", "", member=Constant))
    KIND.check_cell_supported("constant")
    constant = task.with_members([{"cell": "constant", "choices": {}, "weight": 1.0}])
    validation = constant.evaluate("validation")
    assert set(validation.examples["caption"]) == {"a red ball"}
    score = task.validation.score(constant.validation_outputs())
    assert score == pytest.approx(validation.scores["cider"], rel=1e-4)
    assert set(constant.own_variables) == {"grams/keys", "grams/clips", "grams/lengths"}


def test_networks_that_share_their_encoder_share_their_decoder(task):
    first, second = (network(task).network for _ in range(2))
    first.share_encoders([first, second])
    variables = second.stored_variables
    shared = {name for name, v in first.stored_variables.items() if v is variables[name]}
    assert shared == {name for name in variables if name.startswith(("encoder/", "decoder/"))}
    assert {name.split("/")[0] for name in shared} == {"encoder", "decoder"}


def test_the_nearest_clips_give_their_most_agreed_caption(data):
    test = KIND.untrained_baseline(data).test
    assert test.examples["caption"] == [clip.captions[0] for clip in data.splits["test"]]


def test_members_are_weighed_by_their_n_grams_and_ranked_by_their_likelihood(task):
    true = task.validation.true
    noise = np.random.default_rng(0).normal(size=true.shape)

    def rows(loss, expected):
        return Outputs(np.full([len(true), 1], loss), expected, np.zeros([len(true), 5])).rows()

    candidates = task.validation.candidates(
        [rows(5.0, true / 2), rows(3.0, -true), rows(4.0, noise)]
    )
    blend = candidates.blend([0, 1])
    assert blend.loss == 3 and candidates.blend([0, 2]).loss == 4
    assert blend.weights[0] == pytest.approx(2) and 0 < blend.weights[1] < 0.01


def test_segments_are_means_of_neighbouring_frames(task):
    model = network(task).network
    features, lengths = tf.range(18.0)[:, None] * [1, 1, 1], tf.constant([5, 1, 12])
    means, counts = model._averaged(features, lengths, None)
    assert counts.numpy().tolist() == [2, 1, 2]
    np.testing.assert_allclose(means[:, 0], [1, 3.5, 5, 8.5, 14.5], rtol=1e-5)
    dropped = model._averaged(features, lengths, tf.constant([0, 0], tf.int64))[0]
    assert np.isfinite(dropped).all() and not np.allclose(dropped, means)
    np.testing.assert_allclose(model._by_frame(np.array([[0.6, 0.4]]), 5), [[0.2] * 5])


def test_pretrained_word_vectors_keep_the_tables_neighbours(task, tmp_path):
    (table := tmp_path / "glove.txt").write_text(
        "red 1 0 0\ngreen 0.9 0.1 0\nball -1 0 1\nx 0 1 1\n"
    )
    writer = network(task, pretrained=True, token_table=str(table)).network.writer
    vectors = dict(zip(writer.words, writer.word_vectors.numpy()[:, :3], strict=True))
    near, far = (np.linalg.norm(vectors["red"] - vectors[word]) for word in ("green", "ball"))
    assert near / far == pytest.approx(np.sqrt(0.02 / 5), rel=1e-3)


def test_a_spec_with_a_meaningless_choice_is_refused():
    choices = {**NETWORK, "label_smoothing": 0.0, "feature_dropout": 0.0, "learning_rate": 0.1}
    member = {"cell": "tanh", "choices": {**choices, "batch_size": 8}, "weight": 1.0}
    KIND.check_members([member])
    with pytest.raises(UserError, match='"segments" must be a whole number above 0'):
        KIND.check_members([{**member, "choices": {**member["choices"], "segments": 0}}])


def test_a_run_that_fell_back_to_the_cell_search_goes_on_with_it(search_run):
    assert json.loads((search_run / "run.json").read_text())["settings"]["space"] == "cell"
    resumed = as_begun(SearchSettings(tasks="x", run_dir=search_run, units=8))
    assert (resumed.space, resumed.pinned, resumed.baselines) == ("cell", (), ("lstm",))
    assert as_begun(SearchSettings(tasks="x", run_dir=search_run, space="model")).space == "model"


def test_a_flag_of_the_beam_search_means_the_cell_search():
    assert implied_space(SearchSettings(tasks="x", run_dir="x", beam_size=3)) == "cell"
    assert (
        implied_space(SearchSettings(tasks="x", run_dir="x", beam_size=3, space="model")) == "model"
    )


def test_an_ensemble_takes_only_the_best_network_of_each_cell(task):
    outputs = network(task).validation_outputs()

    def trial(number, cell, loss):
        rows = np.concatenate([np.full_like(outputs[:, :1], loss), outputs[:, 1:]], axis=1)
        record = {
            "number": number,
            "cell": cell,
            "choices": {},
            "outcome": "finished",
            "weights": 1,
        }
        return Trial(record, {task.name: rows}, 0.0, None, {})

    cells = {"linear": 9, "tanh,0:relu,0:tanh": 1.1, "tanh,0:tanh,0:relu": 1, "relu": 2}
    ended = [trial(number, *entry) for number, entry in enumerate(cells.items())]
    trials = types.SimpleNamespace(
        ended=ended, networks=ended[1:], heads=[], slices=[], linear=0, network_room=None
    )
    trials.has_linear_path = True
    assert choose([task], [1], trials, SearchSettings(tasks="x", run_dir="x")) == [0, 2, 3]


def test_features_may_be_named_by_the_id_beside_a_photos_name(tmp_path):
    rows = [f"c{number},photo{number}.jpg,a red ball" for number in range(30)]
    (tmp_path / "captions.csv").write_text("\n".join(["id,image,caption", *rows]))
    write_features(tmp_path / "features", {f"c{n}": np.full([2, 3], n) for n in range(30)})
    found = load_data(Source.parse(str(tmp_path)), SearchSettings(tasks="x", run_dir="x"))
    assert sum(found.sizes.values()) == 30
