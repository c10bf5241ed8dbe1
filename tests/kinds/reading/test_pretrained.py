import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import ContinualSettings, SearchSettings, load, run_continual, run_search
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.kinds.reading.spans import states
from casmas_tf.kinds.registry import kind_named, load_data
from casmas_tf.models.parts import EarlierTask
from casmas_tf.running.continual.rooms import rooms_of
from casmas_tf.running.model_search import fine_tuning
from casmas_tf.running.task_building import searchable_task
from tests.backbone.tiny import MAX_TOKENS
from tests.kinds.reading.samples import write_babi, write_squad
from tests.native import assert_servable

ON_STATES = {"cell": "tanh", "choices": {"units": 4, "tokens": "states"}, "weight": 1.0}


def prepared(folder, embeddings):
    settings = SearchSettings(tasks="x", run_dir="x", max_tokens=30, embeddings=embeddings)
    data = load_data(Source.parse(str(write_squad(folder, count=4))), settings)
    return searchable_task(data, settings, {})


@pytest.fixture(scope="module")
def task(tiny_encoder, tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("pretrained") / "homes", tiny_encoder)


def test_every_word_of_a_window_is_read_beside_its_question(task):
    read = task.examples["train"].inputs(tf.range(2))
    sequences = read.together.sequences
    assert len(sequences.lengths) > 2 and max(sequences.lengths) == MAX_TOKENS
    tokens = read.together.by_token(tf.eye(int(read.tokens))).numpy()
    assert tokens.any(axis=0).all()
    asked = task.preprocessor.backbone.split(tf.constant(["Where does"])).values.numpy()
    for ids in tf.split(sequences.ids, sequences.lengths):
        assert ids[1 : 1 + len(asked)].numpy().tolist() == asked.tolist()


@pytest.mark.parametrize(("room", "second_time"), [(100, [b"cat"]), (1, [b"", b"cat"])])
def test_a_text_is_encoded_once_while_there_is_room(task, room, second_time):
    backbone, asked = task.preprocessor.backbone, []
    kept = states.KeptStates(backbone)
    kept.most_words = room
    kept._encoded = lambda texts: (
        asked.append(texts.numpy().tolist()) or states.word_states(backbone, texts).values
    )
    kept(tf.constant(["the\tdog", "", "the\tdog"]))
    texts = tf.constant(["", "cat", "the\tdog"])
    np.testing.assert_array_equal(kept(texts), states.word_states(backbone, texts).values)
    assert asked == [[b"the\tdog", b""], second_time]


def test_a_later_task_goes_on_from_the_members_on_the_same_encoder_only(task, tmp_path):
    model = task.with_members([ON_STATES, task.specs[0], fine_tuning.recipe([task])])
    weights = {name: variable.numpy() + 0.01 for name, variable in model.own_variables.items()}
    earlier = EarlierTask("homes", model.description, model.specs, weights)
    later, members = task.parts.building_on(task, [earlier])
    assert [member["cell"] for member in members] == ["linear", "tanh", "tuned"]
    (changed,) = later.with_members([rooms_of(later, [], members[2]).change]).members
    assert changed.variables.pop("new_change").trainable
    for name, variable in changed.variables.items():
        np.testing.assert_array_equal(variable, weights[f"member_2/{name}"])
    plain = prepared(tmp_path, "learned")
    assert [member["cell"] for member in task.parts.building_on(plain, [earlier])[1]] == ["linear"]
    with pytest.raises(UserError, match='needs a "backbone"'):
        plain.with_members([ON_STATES])


def test_stories_do_without_the_encoder(tmp_path):
    settings = SearchSettings(tasks="x", run_dir="x")
    data = load_data(Source.parse(str(write_babi(tmp_path, [1], count=20))), settings)
    assert not kind_named("reading").backbone_texts(data)


@pytest.mark.slow
def test_a_search_tries_every_sort_of_member_and_a_later_task_builds_on_it(tiny_encoder, tmp_path):
    small = {"units": 8, "nodes": 1, "retrain_epochs": 2, "max_tokens": 30, "trials": 1}
    given = {"tasks": write_squad(tmp_path / "homes", count=20), "run_dir": tmp_path / "run"}
    result = run_search(SearchSettings(**given, **small, embeddings=tiny_encoder))
    trials, found = result["search"]["trials"], result["tasks"]["homes"]
    assert [trial["cell"] for trial in trials[:3]] == ["linear", "frozen", "tuned"]
    assert trials[-1]["choices"]["tokens"] == "states" and found["test"]["f1"] > 80
    assert "frozen" in [row["name"] for row in found["comparison"]]
    assert_servable(tmp_path / "run/export/homes/1")
    row = (
        "Ann lives in Kalo Bay, they say. Bo lives in Vumi Bay, they say.",
        "Where does Bo live?",
    )
    assert load(tmp_path / "run").predict([row])[0]["answer"] == "Vumi Bay"
    given = {
        "tasks": write_squad(tmp_path / "next", seed=2, count=10),
        "run_dir": tmp_path / "both",
    }
    result = run_continual(ContinualSettings(**given, from_run=tmp_path / "run"))
    assert result["backward_transfer"] == 0 and result["tasks"]["next"]["test"]["f1"] > 80
