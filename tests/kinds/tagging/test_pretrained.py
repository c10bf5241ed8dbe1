"""A tagger whose members share a made-up pretrained encoder."""

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import Tagger, load
from casmas_tf.kinds.tagging.model import encoded
from casmas_tf.running import outputs
from casmas_tf.running.model_search.members import fresh
from casmas_tf.spaces.model_spec import with_choices
from tests.kinds.tagging.trips import trips
from tests.models.test_conformance import new_model, shaken
from tests.portable import AWKWARD, assert_same_tags, converted


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A network on the states, the frozen head, a tuned slice and the linear path, untrained."""
    task, settings = new_model("tagging", "encoder", tmp_path_factory.mktemp("encoder"))
    return shaken(task), settings


def test_kept_states_are_the_encoders_whichever_are_asked_for_first(model):
    backbone, sentences = model[0].preprocessor.backbone, [one for one, _ in trips(30, 0)]
    at_once, in_turn = (encoded.KeptStates(backbone, sentences) for _ in range(2))
    at_once.encode(range(30))
    for row in (7, 2):
        in_turn.encode([row])
    rows = tf.constant([7, 2])
    assert np.array_equal(at_once.at(rows), in_turn.at(rows))
    lengths = tf.constant([len(sentences[7]), len(sentences[2])])
    live = encoded.EncodedWords(backbone, tf.constant(sentences[7] + sentences[2]), lengths)
    np.testing.assert_allclose(at_once.at(rows), live.frozen, atol=2e-3)


def test_a_head_with_a_limit_encodes_only_its_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(encoded, "_SENTENCES_A_BLOCK", 50)
    task, settings = new_model("tagging", "encoder", tmp_path)
    head = fresh(task, with_choices(task.specs[1], examples=50), settings)
    history = head.members[0].fit(head)
    assert history[-1]["validation_span_f1"] > 20
    assert head.examples["train"].inputs(tf.constant([0, 196])).frozen.numpy().any()
    with pytest.raises(KeyError):
        head.examples["train"].inputs(tf.constant([1])).frozen.numpy()


def test_fine_tuning_starts_from_how_often_each_tag_occurs(model):
    task = fresh(model[0], model[0].specs[2], model[1])
    task.members[0].first_lesson(task)
    found = np.exp(task.outputs_at("train")([0])).mean(axis=0)
    tags = [tag for sentence in task.data.splits["train"] for tag in sentence.tags]
    shares = [tags.count(tag) / len(tags) for tag in task.description["tags"]]
    np.testing.assert_allclose(found, shares, atol=0.01)


def test_the_tuned_layers_see_the_capitals_that_the_tokenizer_drops(model):
    task, _ = model

    def scores_of_the_verb(name):
        words = task.preprocessor(tf.ragged.constant([[name, "barks"]]), with_states=False)
        return [member.scores(words, None)()[1].numpy() for member in task.members[1:3]]

    (frozen, tuned), (frozen_name, tuned_name) = map(scores_of_the_verb, ("dog", "Dog"))
    assert np.array_equal(frozen, frozen_name)
    assert not np.allclose(tuned, tuned_name, atol=1e-3)


@pytest.mark.parametrize("format", ["onnx", pytest.param("litert", marks=pytest.mark.slow)])
def test_a_conversion_tags_as_the_saved_model_does(format, model, tmp_path):
    outputs.save_model(model[0], tmp_path / "model/1")
    _, saved = converted(tmp_path / "model", tmp_path / "out", format)
    tokens = ["St. Mark", "\u200b", "barks"]
    assert_same_tags(saved, tmp_path / "out", [*AWKWARD, tokens])


def test_a_search_tries_every_member_and_tags_a_long_text_to_its_end(tiny_encoder, tmp_path):
    sizes = {"trials": 2, "units": 8, "nodes": 1, "retrain_epochs": 2}
    tagger = Tagger(embeddings=str(tiny_encoder), **sizes).fit(*zip(*trips(120, 0), strict=True))
    trials = tagger._held.result["search"]["trials"]
    assert [trial["cell"] for trial in trials[:3]] == ["linear", "frozen", "tuned"]
    assert {trial["choices"]["tokens"] for trial in trials[3:]} == {"words", "states"}
    assert all(trial["score"] > 40 for trial in trials[:3])
    tagger.save(tmp_path / "model")
    tokens = "Book a seat to Lumia for Okoro".split() * 20  # noqa: SIM905
    (tags,) = load(tmp_path / "model").predict([tokens])
    assert len(tags) == len(tokens) and tags[-1] == "B-PER"
