import html
import json

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.util.tensor_util import make_ndarray

from casmas_tf import CellSpec
from casmas_tf.planning.model_lookup import read_card
from casmas_tf.reports import markdown, wording
from casmas_tf.reports.report import render_report
from casmas_tf.runs.stored_model import StoredModel


@pytest.fixture
def result(search_run):
    return json.loads((search_run / "result.json").read_text())


def test_the_result(search_run, result):
    task = result["tasks"]["pets"]
    assert (result["format"], result["method"]) == (1, "enas")
    assert task["examples"] == {"train": 300, "validation": 60, "test": 79}  # One is a repeat.
    assert task["cell"] == result["search"]["shortlist"][-1]["ranking"][0]["cell"]
    assert task["cell"] == str(CellSpec.load(search_run / "cells/pets.json"))
    assert task["validation"]["accuracy"] == max(e["validation_accuracy"] for e in task["history"])
    assert task["test"]["accuracy"] > 90 > 60 > task["majority"]["accuracy"]
    test = json.loads((search_run / "examples/pets.json").read_text())["test"]
    right = np.equal(test["label"], test["predicted"])
    assert task["test"]["accuracy"] == pytest.approx(100 * right.mean())


def test_every_stored_file_has_a_format_and_none_is_a_pickle(search_run):
    headers = [json.loads(path.read_text()) for path in search_run.rglob("*.json")]
    for path in search_run.rglob("*.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            headers.append(json.loads(dict(arrays)["header"].tobytes()))
    assert [header["format"] for header in headers] == [1] * 13


def test_the_run_and_its_exports_store_the_whole_model_spec(search_run, result):
    choices = {"units": 8, "input_size": 8, "dropout": 0.2, "separate_encoders": False}
    spec = {"cell": result["tasks"]["pets"]["cell"], "choices": choices}
    assert json.loads((search_run / "models/pets.json").read_text()) == {"format": 1, **spec}
    assert read_card(search_run / "export/pets/1")["spec"] == spec
    assert StoredModel.load(search_run / "checkpoints/model.npz").tasks["pets"].choices == choices


def test_tensorboard(search_run, result):
    def events(name):
        return EventAccumulator(str(search_run / "tensorboard" / name), {"tensors": 0}).Reload()

    def values(board, tag):
        return [make_ndarray(event.tensor_proto) for event in board.Tensors(tag)]

    search, train = events("search"), events("train")
    assert len(values(search, "steps/loss")) == 12
    for name in ("loss", "reward", "entropy", "controller_loss"):
        expected = [logs[name] for logs in result["search"]["history"]]
        np.testing.assert_allclose(values(search, f"rounds/{name}"), expected, rtol=1e-6)
    parents = [values(search, f"controller_node_2/parent_{parent}") for parent in (0, 1)]
    np.testing.assert_allclose(np.sum(parents, axis=0), [1, 1], rtol=1e-6)
    for tag in ("best_cell", "controller/choices"):
        assert values(search, tag)[-1][2].startswith(b"\x89PNG")
    assert len(values(train, "epochs/validation_accuracy")) == 5


def test_in_the_report_users_text_stays_text(result):
    result["tasks"]["pets"]["majority"]["label"] = "<script>alert(1)</script>"
    page = render_report(result, ["--label_column=<b>"])
    assert "<script>" not in page and "&lt;script&gt;" in page and "=<b>" not in page
    assert f"{result['tasks']['pets']['test']['accuracy']:.1f} (95% interval" in page
    assert page.count('src="') == page.count('src="data:') == 5
    assert "href=" not in page and "url(" not in page


@pytest.mark.parametrize(
    ("lead", "significant", "verdict"),
    [
        (2.0, True, "The searched cell beat lstm"),
        (2.0, False, "No clear gain from the search"),
        (-2.0, True, "The search did not help: lstm did better"),
        (None, False, "No baseline says whether the search helped"),
    ],
)
def test_the_report_begins_with_the_verdict(result, lead, significant, verdict):
    rows = result["tasks"]["pets"]["comparison"]
    rows[1]["lead"].update(value=lead, significant=significant, identical=False)
    del rows[1 if lead is None else 2 :]
    page = render_report(result, [])
    order = [verdict, "<h2>The cell", "<h2>The search", "<h2>Scores"]
    assert sorted(order, key=page.index) == order


def test_tensorboard_has_a_row_of_hparams_for_each_model_and_the_verdict(search_run, result):
    for label, (training,) in result["tasks"]["pets"]["trainings"].items():
        events = EventAccumulator(str(search_run / f"tensorboard/result/pets-{label}")).Reload()
        (content,) = events.PluginTagToContent("hparams").values()
        values = parse_session_start_info_plugin_data(content).hparams
        assert (values["cell"].string_value, values["units"].number_value) == (training["cell"], 8)
        score = make_ndarray(events.Tensors("score/test")[0].tensor_proto)
        assert score == pytest.approx(training["test"]["accuracy"])
    events = EventAccumulator(str(search_run / "tensorboard/result")).Reload()
    assert b"test accuracy is" in make_ndarray(events.Tensors("verdict")[0].tensor_proto).item()


def test_tensorboard_has_each_trials_choices_and_curves(model_run):
    trials = json.loads((model_run / "result.json").read_text())["search"]["trials"]
    for trial in trials:
        events = EventAccumulator(str(model_run / f"tensorboard/trial-{trial['number']}")).Reload()
        (content,) = events.PluginTagToContent("hparams").values()
        values = parse_session_start_info_plugin_data(content).hparams
        assert {"cell", *trial["choices"]} <= set(values)
        curve = [make_ndarray(one.tensor_proto) for one in events.Tensors("trial/validation_loss")]
        history = trial["by_task"]["order"]["history"]
        assert curve == pytest.approx([epoch["validation_loss"] for epoch in history])
    assert values["units"].number_value == trials[-1]["choices"]["units"]


@hypothesis.given(strategies.text("a_*`[]()!<>&|#~\\:/-+= \n", max_size=20))
@hypothesis.example("![x](a) <img src=a> [x][y] **b** _i_ `c` a|b &amp; [x]: a")
def test_in_tensorboards_markdown_users_text_stays_text(text):
    rendered = markdown_to_safe_html(markdown.as_text(text))
    inside = rendered.removeprefix("<p>").removesuffix("</p>")
    assert "<" not in inside and html.unescape(inside) == " ".join(text.split())


def test_doubtful_scores_come_with_a_caution(result):
    task = result["tasks"]["pets"]
    (repeated,) = wording.cautions(task)
    assert repeated.startswith("1 of the 80 test examples are training or validation examples too")
    task.update(selected_on_test=True, skipped_steps=3, test_interval={"accuracy": [40, 70]})
    for caution, word in zip(
        wording.cautions(task), [repeated, "majority", "optimistic", "skipped"], strict=True
    ):
        assert word in caution
