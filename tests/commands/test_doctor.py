import json
import os
import sys

import pytest

from casmas_tf.cli.main import main
from casmas_tf.commands import doctor
from casmas_tf.products import model_server
from casmas_tf.zoo.entries import Zoo
from tests import pretrained
from tests.samples import FLAGS
from tests.servers import stand_in


@pytest.fixture
def check(capsys):
    def call(name, *flags):
        status = main(["doctor", f"--checks={name}", "--json", *flags])
        found = json.loads(capsys.readouterr().out)["checks"][name]
        assert status == (found["status"] == "failed")
        return f"{found['status']}: {found['detail']}"

    return call


def on_path(folder, monkeypatch, script):
    (folder / model_server.PROGRAM).write_text(f"#!/bin/sh\n{script}\n")
    (folder / model_server.PROGRAM).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def test_search_steps_run(check):
    found = check("gpu")
    assert found.startswith(("absent", "ok")) and "A search step takes" in found


def test_a_gpu_is_held_to_the_cpus_losses(check, monkeypatch):
    import tensorflow as tf

    losses = {"/CPU:0": [1.0, 0.9], "/GPU:0": [1.001, 0.9]}
    monkeypatch.setattr(doctor, "_search_steps", lambda device, *_: (losses[device], 5.0))
    monkeypatch.setattr(
        tf.config, "get_visible_devices", lambda _: tf.config.list_physical_devices()
    )
    assert check("gpu").startswith("ok")
    losses["/GPU:0"][1] = float("nan")
    assert check("gpu").startswith("failed: The losses on")
    del losses["/GPU:0"]
    assert check("gpu").startswith("failed: KeyError")


def test_elmo_is_told_from_what_is_not(check, tmp_path):
    assert check("elmo", f"--elmo={pretrained.elmo(tmp_path)}").startswith("ok")
    assert "1 layers of 12, not 3 of 1024" in check("elmo", f"--elmo={pretrained.glove(tmp_path)}")


def test_elmo_is_absent_without_its_extra(check, tmp_path, monkeypatch):
    folder = pretrained.elmo(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorflow_hub", None)
    assert check("elmo", f"--elmo={folder}").startswith("absent: Pretrained models outside")


@pytest.mark.parametrize(("score", "status"), [(1.0, "ok"), (0.2, "failed"), (None, "absent")])
def test_java(check, monkeypatch, score, status):
    monkeypatch.setattr(doctor, "meteor", lambda *_: score)
    assert check("java").startswith(status)


def test_a_running_server_is_held_to_the_pinned_outputs(check, lstm_run):
    models = [
        ({"sick-classifier": Zoo().get("sick-classifier").path}, "ok"),
        ({"sick-classifier": lstm_run / "export/pets/1"}, "serving_default gives another label"),
        ({}, "answers 404"),
    ]
    for exports, finding in models:
        with stand_in(exports) as ports:
            assert finding in check("server", f"--server=http://127.0.0.1:{ports.rest}")
    assert "Nothing answers" in check("server", f"--server=http://127.0.0.1:{ports.rest}")


def test_a_server_on_path_is_started_on_published_models(check, tmp_path, monkeypatch):
    on_path(
        tmp_path, monkeypatch, f'cd "{FLAGS.parent}"; exec "{sys.executable}" -m tests.servers "$@"'
    )
    assert check("server", "--start_server").startswith("ok")


def test_a_server_that_is_absent_or_will_not_start(check, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert check("server").startswith("absent")
    monkeypatch.setattr(model_server, "MODELS", ["sick-cell"])
    on_path(tmp_path, monkeypatch, "echo Op type not registered; exit 1")
    assert "Allow that with --start_server" in check("server")
    assert "Its log ends: Op type not registered" in check("server", "--start_server")
