"""Tasks as small changes to the frozen encoder."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import ContinualSettings, TrainSettings, UserError, run_continual, run_train
from casmas_tf.backbone import record
from casmas_tf.backbone.changes import Change, as_prefixes
from casmas_tf.backbone.record import ChangeRanks
from casmas_tf.backbone.tuning import share_layers
from casmas_tf.export import joint
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.files import write_json
from casmas_tf.interrupts import Interrupted
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.planning.resolve import resolve
from casmas_tf.running.continual import rooms
from casmas_tf.running.model_search import placement
from casmas_tf.running.model_search.placement import Placement, best_ranks
from casmas_tf.running.task_building import load_model
from casmas_tf.runs.stored_model import StoredModel
from tests.kinds.reading.samples import write_squad
from tests.kinds.tagging.trips import write_trips
from tests.native import natively
from tests.portable import AWKWARD, assert_same_answers, converted
from tests.reviews import review_rows, write_domain
from tests.samples import contents

SHAPES = [(6, 4), (3, 5)]
ROOM = 6000


def memory_of(run):
    return StoredModel.load(run / "checkpoints/model.npz")


def change_of(memory, name):
    return next(one for one in load_model(memory, name).members if "change" in one.choices)


def random_change(seed, ranks):
    change = Change.zeros(SHAPES, ranks)
    change.values.assign(np.random.default_rng(seed).normal(size=change.values.shape))
    return change


def test_lines_that_begin_alike_hold_each_change_once_and_apply_their_own_sum():
    ranks = {"a": (1, 2), "b": (2, 0), "c": (0, 1), "d": (1, 1), "e": (2, 2)}
    names = ["a", "ab", "ac", "abd", "e", "acd", "ab"]
    lines = [[random_change(ord(one), ranks[one]) for one in name] for name in names]
    prefixes = as_prefixes(lines)
    assert list(map(len, prefixes)) == [1, 1, 2, 1, 1, 2, 1]
    held = {id(one.change): one.change.ranks for own in prefixes for one in own}
    assert list(held.values()) == [(4, 3), (1, 2), (2, 2)]
    for line, own in zip(lines, prefixes, strict=True):
        for kernel in range(2):
            expected = sum(down.T @ up for down, up in (one.arrays()[kernel] for one in line))
            factors = filter(None, ([*one.factors()][kernel] for one in own))
            found = sum(down.numpy().T @ up.numpy() for down, up in factors)
            np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_long_line_is_read_only_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(record, "_MOST_MEAN_RANK", 3)
    earlier = {"rank": 4, "read_changes": "22 11", "change": "20", "heads": 3, "epochs": 9}
    assert ChangeRanks.continuing(earlier) == {
        "heads": 3,
        "read_changes": "22 11",
        "on_tuned": False,
    }
    assert ChangeRanks.continuing({"heads": 3})["on_tuned"]


@pytest.mark.parametrize("strategy", ["reinforce", "random"])
def test_the_strategy_puts_the_change_where_it_saves_most_and_within_its_room(strategy):
    saliences = np.array([[9, 9, 9, 9], [0, 0, 0, 0], [0, 8, 0, 0], [1, 1, 1, 1.0]])
    assert best_ranks(saliences, np.full(4, 10), 50, strategy, 0) == (4, 0, 1, 0)


def test_many_tasks_answer_their_own_rows():
    def servable(number):
        answer = signature(x=tf.TensorSpec([None]))(lambda x: {"y": x + number})
        return Servable({"serving_default": answer}, [])

    serve = joint.joint_servable({str(n): servable(n) for n in range(31)}).signatures
    found = serve["serving_default"](["30", "0", "7", "30", "13"], [0.5, 0.1, 0.2, 0.3, 0.4])
    np.testing.assert_allclose(found["y"], [30.5, 0.1, 7.2, 30.3, 13.4], rtol=1e-6)


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("changes")
    shutil.copytree(tiny_encoder, folder / "encoder")
    write_domain(folder / "books", train=200), write_domain(folder / "films")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rooms, "_FEWEST_WEIGHTS", ROOM)
        patch.setattr(placement, "_UPDATES", 3)
        yield folder


@pytest.fixture(scope="module")
def first(home):
    flags = {"tasks": home / "books", "embeddings": home / "encoder", "run_dir": home / "first"}
    run_continual(ContinualSettings(**flags), export=False)
    return home / "first"


@pytest.fixture(scope="module")
def second(home, first):
    before = contents(first)
    run_continual(ContinualSettings(from_run=first, tasks=home / "films", run_dir=home / "second"))
    assert contents(first) == before
    return home / "second"


def test_a_later_task_adds_a_sparse_change_that_is_orthogonal_to_the_earlier_one(first, second):
    memory, result = memory_of(second), json.loads((second / "result.json").read_text())
    assert memory.arrays_of("books") == memory_of(first).arrays_of("books")
    member = change_of(memory, "films")
    earlier, own = member.layers.line
    assert np.array_equal(earlier.values, change_of(memory, "books").layers.line[0].values)
    assert own.values.shape[0] <= member.choices["room"]
    assert 0 < sum(own.ranks) < member.choices["rank"] * len(own.ranks)
    products = [a @ b.T for (a, _), (b, _) in zip(earlier.arrays(), own.arrays(), strict=True)]
    assert max(abs(one).max() for one in products if one.size) < 1e-5
    assert all(up.any(axis=1).all() for _, up in own.arrays())
    films = result["tasks"]["films"]
    assert films["reads"] == ["books"] and films["test"]["accuracy"] > 85
    assert all(task["stored_weights"] <= ROOM for task in result["tasks"].values())
    assert all("mistakes" in task["review"] for task in result["tasks"].values())
    assert "on 1 earlier change" in (second / "report.html").read_text()


def test_all_exports_agree_and_the_one_for_all_tasks_holds_the_encoder_once(second, tmp_path):
    texts = [text for text, _ in review_rows("new", 6)]
    request = {
        "task": np.array([b"films", b"books"] * 3, object),
        "text": tf.constant(texts).numpy(),
    }
    (served,) = natively(second / "export/all-tasks/1", [("serving_default", request)])
    for start, name in enumerate(["films", "books"]):
        own = tf.saved_model.load(second / f"export/{name}/1").signatures["serving_default"]
        expected = own(text=tf.constant(texts[start::2]))["probabilities"]
        np.testing.assert_allclose(served["probabilities"][start::2], expected, atol=1e-5)
    result, memory = json.loads((second / "result.json").read_text()), memory_of(second)
    model = load_model(memory, "films")
    encoder = sum(one.shape.num_elements() for one in model.frozen_weights)
    assert encoder < result["joint_export"]["weights"] <= encoder + memory.weight_count
    _, exported = converted(second, tmp_path, "onnx", task="films")
    assert_same_answers(exported, tmp_path, [Question((t,)) for t in texts + AWKWARD], 1e-4)


def test_a_step_that_is_stopped_after_the_placement_ends_with_the_same_weights(
    home, first, second, monkeypatch
):
    def stop(self, batch, logs=None):
        if not change.gates.numpy().all():
            raise Interrupted(2)

    def remember(self, own, *arguments):
        nonlocal change
        change = own
        begin(self, own, *arguments)

    change, begin, folder = None, Placement.__init__, home / "stopped"
    flags = {"from_run": first, "tasks": home / "films", "run_dir": folder}
    settings = ContinualSettings(**flags, checkpoint_seconds=0)
    with monkeypatch.context() as patch:
        patch.setattr(Placement, "__init__", remember)
        patch.setattr(Placement, "on_train_batch_begin", stop)
        with pytest.raises(Interrupted):
            run_continual(settings, export=False)
    assert list(folder.rglob("train.npz"))
    run_continual(settings, export=False)
    np.testing.assert_equal(memory_of(folder).weights, memory_of(second).weights)


def test_a_changed_or_missing_encoder_is_refused_before_any_work(home, first, tmp_path):
    settings = ContinualSettings(from_run=first, tasks=home / "films", run_dir=tmp_path)
    weights = home / "encoder/model.safetensors"
    original = weights.read_bytes()
    try:
        weights.write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
        with pytest.raises(UserError, match="no longer has the weights"):
            resolve(settings)
        weights.unlink()
        with pytest.raises(UserError, match=r"encoder .* is missing"):
            resolve(settings)
    finally:
        weights.write_bytes(original)


@pytest.mark.parametrize("write", [write_trips, lambda folder: write_squad(folder, count=10)])
def test_taggers_and_readers_build_on_the_same_encoder(home, write, tmp_path, monkeypatch):
    def briefly(task, earlier, room):
        member, size = change(task, earlier, room)
        member["choices"]["epochs"] = 1
        return member, size

    change, data = rooms._change, write(tmp_path / "data")
    monkeypatch.setattr(rooms, "_change", briefly)
    monkeypatch.setattr(rooms, "_FEWEST_WEIGHTS", 100_000)
    flags = {"tasks": [f"a={data}", f"b={data}"], "embeddings": home / "encoder"}
    result = run_continual(ContinualSettings(**flags, run_dir=tmp_path / "run"), export=False)
    memory = memory_of(tmp_path / "run")
    a, b = (change_of(memory, name).layers for name in "ab")
    assert np.array_equal(a.line[0].values, b.line[0].values) and len(b.line) == 2
    assert a.layers[0] is b.layers[0] is a.backbone.layers[0]
    assert all(task["stored_weights"] <= 100_000 for task in result["tasks"].values())


def test_a_change_goes_on_top_of_the_layers_that_a_search_has_tuned(home, tmp_path):
    flags = {"tasks": home / "books", "embeddings": home / "encoder", "run_dir": tmp_path / "a"}
    members = [{"cell": cell, "choices": {}, "weight": 1.0} for cell in ("linear", "tuned")]
    members[1]["choices"] = {"layers": "1", "learning_rate": 0.001, "batch_size": 16, "epochs": 1}
    write_json(
        spec := tmp_path / "spec.json", {"cell": "linear", "choices": {}, "members": members}
    )
    run_train(TrainSettings(model_spec=spec, **flags))
    flags = {"from_run": tmp_path / "a", "tasks": home / "films", "run_dir": tmp_path / "b"}
    result = run_continual(ContinualSettings(**flags), export=False)
    memory = memory_of(tmp_path / "b")
    tuned, changed = load_model(memory, "books").members[1], change_of(memory, "films")
    assert result["tasks"]["films"]["stored_weights"] <= ROOM
    share_layers([tuned.layers, changed.layers])
    assert changed.layers.layers is tuned.layers.layers
