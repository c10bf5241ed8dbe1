"""`publish`, the example clients, and a real TF Serving where there is one."""

import concurrent.futures
import json
import os
import shutil

import keras
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from casmas_tf.export import saved_models
from casmas_tf.export.cards import write_card
from casmas_tf.export.versions import drafting
from casmas_tf.planning.model_lookup import read_card
from casmas_tf.products import model_server
from casmas_tf.zoo.entries import Zoo
from tests.native import assert_servable, warmup_requests
from tests.samples import contents
from tests.servers import CLIENTS, ask, stand_in


@pytest.fixture
def publish(casmas, tmp_path):
    def call(model, *flags, status=0):
        place = f"--serving_dir={tmp_path}/serving"
        printed = casmas("publish", f"--model={model}", place, "--json", *flags, status=status)
        if status:
            return printed
        return {k: (v["version"], v["changed"]) for k, v in json.loads(printed)["models"].items()}

    return call


def listed(folder):
    config = text_format.Parse((folder / "models.config").read_text(), ModelServerConfig())
    return {model.name: model.base_path for model in config.model_config_list.config}


def test_only_a_changed_model_gets_a_version_and_an_old_one_can_come_back(
    publish, search_run, lstm_run, tmp_path
):
    served = tmp_path / "serving/pets"
    assert publish(search_run) == {"pets": (1, True)}
    first = contents(served / "1")
    assert publish(search_run) == {"pets": (1, False)}
    assert publish(lstm_run) == {"pets": (2, True)}
    assert publish(served / "1") == {"pets": (3, True)}
    assert contents(served / "1") == first
    assert list(contents(served / "3").values()) == list(first.values())
    assert sorted(path.name for path in served.iterdir()) == ["1", "2", "3"]
    assert listed(served.parent) == {"pets": "/models/pets"}
    assert "pad_variable_length_inputs: true" in (served.parent / "batching.config").read_text()


def test_names_cells_and_zoo_entries(publish, search_run, tmp_path):
    assert list(publish(search_run, "--name=zoo_é", "--with_cells")) == ["zoo_é", "zoo_é-cell"]
    assert list(publish("sick-cell", "--base_path=/srv")) == ["sick-cell"]
    assert listed(tmp_path / "serving") == {
        **{name: f"/models/{name}" for name in ("zoo_é", "zoo_é-cell")},
        "sick-cell": "/srv/sick-cell",
    }
    assert "pad_variable_length_inputs: true" in (tmp_path / "serving/batching.config").read_text()
    assert "other inputs" in publish(search_run, "--name=sick-cell", status=2)
    assert "--name must be" in publish(search_run, "--name=../up", status=2)
    assert "spec without weights" in publish("darts-v2", status=2)


def test_what_the_user_has_written_in_the_configs_stays(publish, lstm_run, tmp_path, caplog):
    folder = tmp_path / "serving"
    folder.mkdir()
    own = (
        'config { name: "pets" base_path: "/x" model_version_policy { specific { versions: 7 } } }'
    )
    (folder / "models.config").write_text(f"# Mine.\nmodel_config_list {{\n  {own}\n}}\n# {{ }}\n")
    (folder / "batching.config").write_text("max_batch_size { value: 4 }")
    publish(lstm_run, "--with_cells")
    text = (folder / "models.config").read_text()
    assert own in text and text.startswith("# Mine.") and text.endswith("# { }\n")
    assert listed(folder) == {"pets": "/x", "pets-cell": "/models/pets-cell"}
    assert (folder / "batching.config").read_text() == "max_batch_size { value: 4 }"

    (folder / "models.config").write_text("model_config_list {")
    before = contents(folder)
    assert "models.config is damaged" in publish(lstm_run, "--name=new", status=2)
    assert contents(folder) == before


def test_if_one_model_is_damaged_none_is_published(publish, lstm_run, tmp_path):
    run = shutil.copytree(lstm_run, tmp_path / "run")
    (run / "export/pets-cell/1/saved_model.pb").write_bytes(b"cut")
    assert "is damaged" in publish(run, "--with_cells", status=2)
    assert [path.name for path in (tmp_path / "serving").glob("[!.]*")] == []


def test_an_export_without_warmup_or_digest_is_published_once(publish, lstm_run, tmp_path):
    extra = shutil.copytree(lstm_run / "export/pets", tmp_path / "old") / "1/assets.extra"
    (extra / "tf_serving_warmup_requests").unlink()
    card = json.loads((extra / "casmas.json").read_text())
    (extra / "casmas.json").write_text(json.dumps({k: card[k] for k in card if k != "digest"}))
    assert [publish(tmp_path / "old") for _ in range(2)] == [{"old": (1, c)} for c in (True, False)]
    assert len(warmup_requests(tmp_path / "serving/old/1")) == 2


def test_writers_at_the_same_time_get_a_version_each(tmp_path):
    def write(number):
        with drafting(tmp_path / "model") as draft:
            draft.path.mkdir()
            (draft.path / "number").write_text(str(number))
            return draft.release()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(write, range(24)))
    assert [int((path / "number").read_text()) for path in paths] == list(range(24))
    assert sorted(int(path.name) for path in (tmp_path / "model").iterdir()) == list(range(1, 25))


def assert_the_clients_classify(ports, capsys):
    pinned = Zoo().get("sick-classifier").card["pinned"]["serving_default"]
    texts = [pinned["inputs"][name][0] for name in ("first", "second")]
    for client in CLIENTS:
        answer = ask(client, ports, capsys, "sick-classifier", "--texts", *texts)
        assert answer["label"] == pinned["outputs"]["label"][0]
        assert answer["probabilities"] == pytest.approx(
            pinned["outputs"]["probabilities"][0], abs=1e-3
        )


def test_the_example_clients_against_a_stand_in(capsys):
    with stand_in({"sick-classifier": Zoo().get("sick-classifier").path}) as ports:
        assert_the_clients_classify(ports, capsys)


def test_the_example_clients_send_a_single_text_and_read_a_lone_output(tmp_path, capsys):
    serve = saved_models.signature(text=tf.TensorSpec([None], tf.string))(
        lambda text: {"score": tf.cast(tf.strings.length(text), tf.float32)}
    )
    saved_models.save(saved_models.Servable({"serving_default": serve}, []), tmp_path / "1", {}, {})
    with stand_in({"length": tmp_path / "1"}) as ports:
        for client in CLIENTS:
            assert ask(client, ports, capsys, "length", "--texts", "four") == {"score": 4}


def test_damage_is_not_passed_on_and_a_damaged_version_is_replaced(publish, lstm_run, tmp_path):
    served = tmp_path / "serving/pets"
    publish(lstm_run)
    (served / ".left-by-a-killed-process.partial").mkdir()
    warmup = served / "1/assets.extra/tf_serving_warmup_requests"
    warmup.write_bytes(warmup.read_bytes()[:100])
    assert "warm-up requests" in publish(served / "1", "--name=copy", status=2)
    assert publish(lstm_run) == {"pets": (2, True)}
    weights = served / "2/variables/variables.data-00000-of-00001"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert publish(lstm_run) == {"pets": (3, True)}
    assert sorted(path.name for path in served.iterdir()) == ["1", "2", "3"]


def test_what_needs_xla_is_exported_without_it_or_else_refused(publish, lstm_run, tmp_path):
    layer = keras.layers.Conv2D(4, 1, groups=2)  # As in MobileNet.
    layer.build((None, 2, 2, 4))
    serve = saved_models.signature(x=tf.TensorSpec([None, 2, 2, 4]))(lambda x: {"y": layer(x)})
    weights, card = [one.value for one in layer.weights], read_card(lstm_run / "export/pets/1")
    saved_models.save(
        saved_models.Servable({"serving_default": serve}, weights), tmp_path / "new", card, {}
    )
    assert_servable(tmp_path / "new")

    root = tf.Module()
    root.weights = weights
    tf.saved_model.save(root, str(tmp_path / "old"), {"serving_default": serve})
    write_card(tmp_path / "old", card)
    assert "has functions that need XLA" in publish(tmp_path / "old", status=2)


@pytest.mark.skipif(
    not (model_server.program() and os.environ.get("CASMAS_START_SERVER")),
    reason="it needs tensorflow_model_server, and CASMAS_START_SERVER=1 to open its ports",
)
def test_a_real_model_server_gives_every_pinned_output(capsys):
    names = [entry.name for entry in Zoo().entries() if "pinned" in entry.card]
    with model_server.serving(names) as ports:
        assert model_server.wrong_answers(f"http://127.0.0.1:{ports.rest}", names) == []
        assert_the_clients_classify(ports, capsys)
