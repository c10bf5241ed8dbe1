"""Whole commands on two logical devices, and on two workers over loopback."""

import json
import signal
import socket

import numpy as np
import pytest

from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import flag_text
from tests.clips import SMALL_CAPTIONER, feature_task
from tests.reviews import write_domain
from tests.samples import SMALL_RUN, SMALL_SEARCH, contents, word_task

# Halves of a batch of 31 differ in size.
EVEN = {"dropout": 0.0, "batch_size": 31, "retrain_epochs": 2}
SEARCH = {**SMALL_SEARCH, **EVEN, "cells_per_update": 3, "baselines": ""}


def flags(options):
    return [flag_text(name, value) for name, value in options.items()]


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


@pytest.fixture
def workers(start, tmp_path):
    """The second one has a run folder of its own, as on a machine that shares no disk."""

    def pair(arguments, *of_second):
        cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
        return [
            start(
                [*arguments, "--distribute=multi_worker", f"--run_dir={tmp_path / name}", *own],
                TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}}),
            )
            for n, (name, own) in enumerate([("two", ()), ("unwritten", of_second)])
        ]

    return pair


def leaves(value, place=""):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{place}/{key}")
    else:
        yield place, value


def assert_same_to_rounding(ours, theirs):
    one, two = (dict(leaves(json.loads((f / "result.json").read_text()))) for f in (ours, theirs))
    assert one == {
        k: pytest.approx(v, 1e-3, 2e-3) if type(v) is float else v for k, v in two.items()
    }
    one, two = (StoredModel.load(f / "checkpoints/model.npz").weights for f in (ours, theirs))
    for name, values in two.items():
        np.testing.assert_allclose(one[name], values, atol=1e-3, err_msg=name)


@pytest.fixture(scope="module")
def search(pets):
    return ["search", f"--tasks={pets}", *flags(SEARCH)]


@pytest.fixture(scope="module")
def alone(search, tmp_path_factory):
    from casmas_tf.cli.main import main

    folder = tmp_path_factory.mktemp("alone")
    assert main([*search, f"--run_dir={folder}"]) == 0
    return folder


def test_a_search_on_two_logical_devices_matches_one(search, alone, start, tmp_path):
    process = start(
        [*search, "--distribute=mirrored", "--steps_per_call=4", f"--run_dir={tmp_path}"]
    )
    assert "CPU:0, /device:CPU:1" in process.ended()[1]
    assert_same_to_rounding(tmp_path, alone)


@pytest.mark.slow
def test_two_workers_train_as_one_device_does(pets, workers, casmas, tmp_path):
    train = ["train", f"--tasks={pets}", "--cell=conv", *flags({**SMALL_RUN, **EVEN})]
    both = workers(train)
    casmas(*train, f"--run_dir={tmp_path}/one")
    for process in both:
        process.ended()
    assert_same_to_rounding(tmp_path / "two", tmp_path / "one")


def test_each_device_has_trials_of_its_own(model_run, start, tmp_path):
    flags = [f"--flagfile={model_run}/settings.flags", "--baselines=", "--distribute=mirrored"]
    start(["search", *flags, f"--run_dir={tmp_path}"]).ended()
    ours, theirs = (
        json.loads((one / "result.json").read_text())["search"]["trials"][1:]
        for one in (tmp_path, model_run)
    )
    # Had they shared their steps, they would have drawn other dropout masks.
    for one, other in zip(ours, theirs, strict=True):
        first, expected = (own["by_task"]["order"]["history"][0] for own in (one, other))
        assert first["loss"] == pytest.approx(expected["loss"], abs=1e-4)


def test_two_workers_share_the_trials_of_a_model_search(model_run, workers, tmp_path):
    both = workers(["search", f"--flagfile={model_run}/settings.flags", "--baselines="])
    logs = [process.ended()[1] for process in both]
    assert "Trial 2:" in logs[0] and "Trial 1:" not in logs[0] and "Trial 1:" in logs[1]
    ours, theirs = (
        json.loads((one / "result.json").read_text())["search"]
        for one in (tmp_path / "two", model_run)
    )
    assert [one["choices"] for one in ours["trials"]] == [
        one["choices"] for one in theirs["trials"]
    ]
    assert max(one["score"] for one in ours["trials"]) > 95
    assert not contents(tmp_path / "unwritten")


@pytest.mark.slow
def test_two_workers_learn_one_task_after_another_as_one_does(workers, tmp_path, casmas):
    tasks = ",".join(str(write_domain(tmp_path / name)) for name in ("books", "films"))
    flags = ["continual", f"--tasks={tasks}", "--trials=2", "--units=8", "--retrain_epochs=2"]
    printed = [json.loads(process.ended()[0]) for process in workers([*flags, "--json"])]
    alone = json.loads(casmas(*flags, "--json", f"--run_dir={tmp_path}/one"))
    assert printed[0] == printed[1] and printed[0]["tasks"]["films"]["reads"] == ["books"]
    assert printed[0]["steps"] == alone["steps"]


def test_two_workers_outlive_a_kill_and_match_one_device(search, alone, workers, tmp_path):
    chief, second = workers([*search, "--checkpoint_seconds=0"])
    chief.wait_until((tmp_path / "two/checkpoints/search.previous.npz").exists)
    second.kill()
    assert "Another worker has stopped" in chief.ended(1)[1]

    printed = [json.loads(process.ended()[0]) for process in workers([*search, "--json"])]
    assert printed[0] == printed[1] and not (tmp_path / "unwritten").exists()
    assert_same_to_rounding(tmp_path / "two", alone)


def test_a_signal_to_one_worker_saves_and_ends_all(search, workers, tmp_path):
    both = workers([*search, "--weight_steps=100000", "--checkpoint_seconds=1000"])
    board = tmp_path / "two/tensorboard"
    both[0].wait_until(lambda: sum(map(len, contents(board).values())) >= 1000)
    both[1].terminate()
    for process in both:
        assert "interrupted" in process.ended(128 + signal.SIGTERM)[1]
    assert (tmp_path / "two/checkpoints/search.npz").exists()


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["reinforce", "evolution", "random"])
def test_two_workers_take_tasks_in_turn_within_one_call(strategy, casmas, workers, tmp_path):
    a, b, c = (word_task(tmp_path, name, "xy") for name in "abc")
    options = {**SEARCH, "strategy": strategy, "steps_per_call": 4}
    search = ["search", f"--tasks={a},{b}", f"--transfer_to={c}", *flags(options)]
    for process in workers(search):
        process.ended()
    casmas(*search, f"--run_dir={tmp_path}/one")
    assert_same_to_rounding(tmp_path / "two", tmp_path / "one")


def test_workers_with_other_settings_are_refused(search, workers, tmp_path):
    for process in workers(search, "--units=9"):
        assert "--units=9, not --units=8" in process.ended(2)[1]
    assert not contents(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["mirrored", "multi_worker"])
@pytest.mark.parametrize("command", ["train", "continual", "several tasks"])
def test_every_command_on_both_kinds_of_task(way, command, casmas, start, workers, tmp_path):
    texts, clips = word_task(tmp_path, "a", "xy"), feature_task(tmp_path / "clips")
    options = {**SMALL_CAPTIONER, **SMALL_RUN, **EVEN}
    searching = {**SMALL_SEARCH, **options, "shortlist": 2, "shortlist_epochs": 1}
    arguments = {
        "train": ["train", f"--tasks={clips}", "--cell=lstm", *flags(options)],
        "continual": ["continual", f"--tasks={texts},{clips}", *flags(searching)],
        "several tasks": [
            *("search", f"--tasks={texts},{clips}", "--baselines=", *flags(searching)),
            f"--transfer_to={word_task(tmp_path, 'b', 'xy')}",
        ],
    }[command]
    casmas(*arguments, f"--run_dir={tmp_path}/one")
    mirrored = [*arguments, "--distribute=mirrored", f"--run_dir={tmp_path}/two"]
    for process in [start(mirrored)] if way == "mirrored" else workers(arguments):
        process.ended()
    assert_same_to_rounding(tmp_path / "two", tmp_path / "one")


@pytest.mark.parametrize("tuner", ["random", pytest.param("hyperband", marks=pytest.mark.slow)])
def test_tuning_on_a_chief_and_two_workers(tuner, pets, casmas, start, tmp_path):
    options = {**SMALL_RUN, "retrain_epochs": 3, "trials": 4, "tune": "learning_rate,dropout"}
    tune = ["tune", f"--tasks={pets}", "--cell=conv", f"--tuner={tuner}", "--json", *flags(options)]
    oracle = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(*free_ports(1))}
    processes = [
        start([*tune, f"--run_dir={tmp_path / name}"], KERASTUNER_TUNER_ID=name, **oracle)
        for name in ("chief", "tuner0", "tuner1")
    ]
    chief, *helpers = (json.loads(process.ended()[0]) for process in processes)
    assert sum(helper["trials_run"] for helper in helpers) == len(chief["trials"]) - 1 >= 3
    assert [path.name for path in tmp_path.iterdir()] == ["chief"]
    if tuner == "random":
        one = json.loads(casmas(*tune, f"--run_dir={tmp_path}/one"))
        assert all(trial in one["trials"] for trial in chief["trials"])


@pytest.mark.parametrize("config", ["", "{", '{"cluster": {"worker": ["a:1"]}, "task": {}}'])
def test_a_wrong_tf_config_is_explained(config, search, casmas, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config)
    arguments = [*search, "--distribute=multi_worker", f"--run_dir={tmp_path}"]
    assert "needs TF_CONFIG to list" in casmas(*arguments, status=2)
