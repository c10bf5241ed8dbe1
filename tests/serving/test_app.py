"""The application by itself, called as an ASGI server calls it."""

import asyncio
import json
import math
import shutil
import threading

import pytest
import tensorflow as tf

from casmas_tf import ServeSettings
from casmas_tf.export import saved_models
from casmas_tf.export.sessions import Session
from casmas_tf.serving.app import App
from casmas_tf.serving.catalogue import Catalogue
from casmas_tf.serving.wanted import wanted_models
from casmas_tf.zoo.entries import Zoo

CARD = {"kind": "cell", "task": "toy", "synthetic": True, "cell": "tanh", "units": 1}
PREDICT = "/v1/models/toy:predict"


def write_toy(path, extra=0):
    texts, numbers = tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 2])

    @saved_models.signature(text=texts)
    def length(text):
        with tf.control_dependencies([tf.Assert(tf.reduce_all(text != "bad"), ["a bad text"])]):
            return {"length": tf.strings.length(text) + extra}

    @saved_models.signature(text=texts, numbers=numbers)
    def both(text, numbers):
        return {"text": text, "sum": tf.reduce_sum(numbers, axis=1)}

    servable = saved_models.Servable({"serving_default": length, "both": both}, [])
    saved_models.save(servable, path, CARD, {})


def app_of(model, **options):
    settings, catalogue = ServeSettings(model=model, **options), Catalogue()
    assert catalogue.update(wanted_models(settings)) == []
    return App(catalogue, settings), lambda: catalogue.update(wanted_models(settings))


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    write_toy((folder := tmp_path_factory.mktemp("models") / "toy") / "1")
    return folder


@pytest.fixture(scope="module")
def app(toy):
    return app_of(toy, max_rows=4, max_body_mb=0.01, max_queue=8)[0]


async def call(app, path, body=None, *, sized=True):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers, sent = [(b"content-length", b"%d" % len(content))] * sized, []

    async def receive():
        return {"body": content}

    async def send(message):
        sent.append(message)

    method = "GET" if body is None else "POST"
    await app({"method": method, "path": path, "headers": headers}, receive, send)
    return sent[0]["status"], json.loads(sent[1]["body"])


def ask(app, path, body=None, **options):
    return asyncio.run(call(app, path, body, **options))


def at_once(app, path, bodies):
    async def together():
        return await asyncio.gather(*(call(app, path, body) for body in bodies))

    return asyncio.run(together())


@pytest.mark.parametrize(
    ("request_", "response"),
    [
        ({"instances": ["a", "é"]}, {"predictions": [1, 2]}),
        ({"instances": [{"text": "abc"}], "signature_name": ""}, {"predictions": [3]}),
        ({"instances": [{"b64": "/w=="}]}, {"predictions": [1]}),
        ({"inputs": ["a", ""]}, {"outputs": [1, 0]}),
        ({"inputs": {"text": ["ab"], "ignored": 1}}, {"outputs": [2]}),
        (
            {"signature_name": "both", "instances": [{"text": "é", "numbers": [1, 0.5]}]},
            {"predictions": [{"sum": 1.5, "text": "é"}]},
        ),
        (
            {"signature_name": "both", "inputs": {"text": ["a"], "numbers": [[1, math.inf]]}},
            {"outputs": {"sum": [math.inf], "text": ["a"]}},
        ),
    ],
)
def test_it_answers_in_the_form_of_the_request(app, request_, response):
    assert ask(app, PREDICT, request_) == (200, response)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b"[" * 5000, "not JSON"),
        ({"inputs": ["a"], "instances": ["a"]}, "either"),
        ({"inputs": ["a"], "signature_name": "other"}, "both, serving_default"),
        ({"instances": []}, "at least one row"),
        ({"inputs": "a"}, "at least one row"),
        ({"instances": ["a"] * 5}, "the limit is 4"),
        ({"instances": [1]}, "must hold string"),
        ({"instances": [["a"]]}, "must hold string"),
        ({"instances": ["\ud83d"]}, "no string"),
        ({"instances": [{"b64": "?"}]}, "no string"),
        ({"instances": ["a", {"text": "a"}]}, "not both"),
        ({"instances": [{"text": "a", "id": 1}]}, "'id' is no input"),
        ({"inputs": {"texts": ["a"]}}, "'text' is missing"),
        ({"instances": ["bad"]}, "a bad text"),
        *(
            ({"signature_name": "both", "inputs": {"text": ["a"], "numbers": numbers}}, cause)
            for numbers, cause in [
                ([[1, 2]] * 2, "equally many rows"),
                ([[1]], "the shape [any, 2]"),
                ([[1, True]], "must hold float32"),
                ([[1, 1e300]], "no float32"),
            ]
        ),
    ],
)
def test_an_invalid_request_gets_400_and_the_cause(app, body, cause):
    status, answer = ask(app, PREDICT, body)
    assert status == 400 and cause in answer["error"] and "Traceback" not in answer["error"]


def test_status_and_metadata_have_tf_servings_form(app):
    state = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert ask(app, "/v1/models/toy") == (
        200,
        {"model_version_status": [{"version": "1", **state}]},
    )
    _, metadata = ask(app, "/v1/models/toy/versions/1/metadata")
    assert metadata["model_spec"] == {"name": "toy", "signature_name": "", "version": "1"}
    numbers = metadata["metadata"]["signature_def"]["signature_def"]["both"]["inputs"]["numbers"]
    sizes = [axis["size"] for axis in numbers["tensor_shape"]["dim"]]
    assert numbers["dtype"] == "DT_FLOAT" and sizes == ["-1", "2"]
    missing = {"error": "Servable not found for request: Latest(other)"}
    assert ask(app, "/v1/models/other:predict", {}) == (404, missing)
    paths = ["/v1/models/toy/versions/2", PREDICT, "/"]
    assert [ask(app, path)[0] for path in paths] == [404, 400, 404]


def test_requests_share_a_batch_and_an_invalid_one_fails_alone(app, monkeypatch):
    run, sizes = Session.run, []
    monkeypatch.setattr(Session, "run", lambda *a: sizes.append(len(a[2]["text"])) or run(*a))
    answers = at_once(app, PREDICT, [{"inputs": ["a" * size]} for size in (3, 1, 2, 5, 4, 6)])
    assert [answer["outputs"] for _, answer in answers] == [[3], [1], [2], [5], [4], [6]]
    assert sizes == [4, 2]
    answers = at_once(app, PREDICT, [{"inputs": [text]} for text in ("a", "bad", "ab")])
    assert [status for status, _ in answers] == [200, 400, 200] and answers[2][1]["outputs"] == [2]


def test_past_a_limit_it_refuses_and_then_goes_on(app):
    large = {"inputs": ["a" * 10_000]}
    assert ask(app, PREDICT, large)[0] == ask(app, PREDICT, large, sized=False)[0] == 413
    statuses = [status for status, _ in at_once(app, PREDICT, [{"inputs": ["a"]}] * 10)]
    assert statuses == [200] * 8 + [503] * 2
    assert ask(app, PREDICT, {"inputs": ["a"]})[0] == 200


def test_a_taggers_answer_does_not_depend_on_its_batch():
    app, _ = app_of(Zoo().get("snips-tagger").path)
    texts = ["play madonna", "", "book a table for six in paris " * 200]
    path, bodies = "/v1/models/snips-tagger:predict", [{"instances": [text]} for text in texts]
    for body, (_, together) in zip(bodies, at_once(app, path, bodies), strict=True):
        (alone,), (joined,) = ask(app, path, body)[1]["predictions"], together["predictions"]
        assert joined.pop("span_confidences") == pytest.approx(alone.pop("span_confidences"), 1e-4)
        assert joined == alone and len(alone["tags"]) == len(body["instances"][0].split())


def test_a_new_version_takes_over_only_once_it_loads(toy, tmp_path):
    folder = shutil.copytree(toy, tmp_path / "toy")
    (app, update), body = app_of(folder), {"inputs": ["a"]}
    write_toy(folder / "2", extra=10)
    whole = (folder / "2/saved_model.pb").read_bytes()
    (folder / "2/saved_model.pb").write_bytes(whole[:100])
    assert "damaged" in update()[0] and update() == []
    assert ask(app, PREDICT, body) == (200, {"outputs": [1]})

    (folder / "2/saved_model.pb").write_bytes(whole)
    (loading := threading.Thread(target=update)).start()
    while loading.is_alive():
        assert ask(app, PREDICT, body)[0] == 200
    assert ask(app, PREDICT, body) == (200, {"outputs": [11]})
    states = [one["state"] for one in ask(app, "/v1/models/toy")[1]["model_version_status"]]
    assert states == ["AVAILABLE", "END"]
    assert ask(app, "/v1/models/toy/versions/1:predict", body)[0] == 404


def test_a_published_folder_is_served_as_its_config_says(toy, tmp_path):
    write_toy(shutil.copytree(toy, tmp_path / "toy") / "2", extra=10)
    (tmp_path / "models.config").write_text(
        'model_config_list { config { name: "toy" base_path: "/models/toy" '
        'model_version_policy { all {} } version_labels { key: "stable" value: 1 } } }'
    )
    app, _ = app_of(tmp_path)
    paths = [f"/v1/models/toy{part}:predict" for part in ("", "/versions/1", "/labels/stable")]
    assert [ask(app, path, {"inputs": ["a"]})[1]["outputs"] for path in paths] == [[11], [1], [1]]
