"""A kind from outside the package, whose metric is better when lower, goes through the commands."""

import json
import shutil

import numpy as np
import pytest

from casmas_tf.kinds import registry
from casmas_tf.settings import flag_text
from tests.kinds.series import write_series
from tests.kinds.toy import SeriesKind
from tests.samples import WHOLE_SEARCH, write_cells

CELL = "tanh,0:relu,0:identity"
TRAINING = [flag_text(name, WHOLE_SEARCH[name]) for name in ("units", "batch_size")]


pytestmark = pytest.mark.usefixtures("toy_kind")


@pytest.fixture(scope="module")
def home(series, series_run, tmp_path_factory):
    folder = shutil.copytree(series, tmp_path_factory.mktemp("toy") / "home")
    shutil.copytree(series_run, folder / "search")
    return folder


@pytest.fixture(scope="module")
def searched(home):
    return json.loads((home / "search/result.json").read_text())


def test_a_search_prefers_the_lowest_error_at_every_stage(searched):
    task, search = searched["tasks"]["total"], searched["search"]
    by_shared_weights = [entry["shared_weight_score"] for entry in search["ranking"]]
    assert 0 < by_shared_weights[0] < by_shared_weights[-1]
    assert by_shared_weights == sorted(by_shared_weights)
    for one in search["shortlist"]:
        assert one["ranking"][0]["score"] == min(entry["score"] for entry in one["ranking"])
    assert task["cell"] == search["shortlist"][-1]["ranking"][0]["cell"]
    errors = [logs["validation_error"] for logs in task["history"]]
    assert task["validation"]["error"] == min(errors) < max(errors)
    assert task["test"]["error"] < 0.3 * task["majority"]["error"]
    assert all(logs["reward"] < 0 for logs in search["history"])


def test_the_report_words_the_metric(searched, home):
    report = (home / "search/report.html").read_text()
    assert f"the test mean error is {searched['tasks']['total']['test']['error']:.3f}" in report
    assert "not clearly better" not in report


def test_the_export_is_evaluated_queried_published_and_added_to_a_zoo(searched, home, casmas):
    model, data = f"--model={home}/search", home / "total.series"
    scores = json.loads(casmas("evaluate", model, f"--tasks={data}", "--json"))["tasks"]["total"]
    assert scores["test"] == pytest.approx(searched["tasks"]["total"]["test"], abs=1e-5)
    lines = casmas("predict", model, f"--input={data}").splitlines()
    values = [json.loads(line)["value"] for line in lines]
    assert np.corrcoef(values, np.loadtxt(data)[:, -1])[0, 1] > 0.9
    assert "total   1         new" in casmas("publish", model, f"--serving_dir={home}/serving")
    assert "forecaster" in casmas("zoo", "add", "adder", model, f"--zoo={home}/zoo")
    assert "outputs are as pinned" in casmas("zoo", "verify", f"--zoo={home}/zoo")
    assert "300" in casmas("inspect", f"--tasks={data}")


def test_commands_refuse_what_the_kind_cannot_do(searched, home, casmas):
    model = f"--model={home}/search"
    assert "probe is for texts, and not for series of numbers" in casmas("probe", model, status=2)
    assert "is for texts and captions, and not" in casmas("explain", model, "--input=x", status=2)
    adding = ["zoo", "add", "a", model, "--part=cell", f"--zoo={home}/none"]
    assert "--part=cell is for texts" in casmas(*adding, status=2)


def test_forgetting_is_a_rise_in_error_and_a_lower_error_leads(searched, home, casmas):
    flags = [f"--from_run={home}/search", f"--tasks={home}/last.series", "--json"]
    flags.append(f"--cells={write_cells(home / 'cells', last=CELL)}")
    exact = json.loads(casmas("continual", *flags, f"--run_dir={home}/exact"))
    assert exact["backward_transfer"] == 0
    assert exact["steps"][1]["last"] < 0.5 * exact["tasks"]["last"]["majority"]["error"]

    tuned = json.loads(casmas("continual", *flags, "--method=none", f"--run_dir={home}/none"))
    before, after = (step["total"] for step in tuned["steps"])
    assert tuned["backward_transfer"] == before - after < 0
    assert "Earlier tasks have lost" in (home / "none/report.html").read_text()
    printed = casmas("compare", home / "exact", home / "none", "--task=total", "--samples=1000")
    assert "exact is significantly better than" in printed


def test_tuning_keeps_the_lowest_error(home, casmas):
    flags = [f"--tasks={home}/total.series", f"--cell={CELL}", *TRAINING, "--retrain_epochs=1"]
    flags += ["--trials=2", "--tune=learning_rate=0.00001:0.0001", "--learning_rate=0.02"]
    result = json.loads(casmas("tune", *flags, f"--run_dir={home}/tune", "--json"))
    assert result["best"]["score"] == result["trials"][0]["score"] < result["trials"][1]["score"]


def test_a_name_is_taken_once_and_an_unknown_kind_is_named(searched, home, casmas, monkeypatch):
    with pytest.raises(ValueError, match="already registered"):
        registry.register(SeriesKind())
    monkeypatch.delitem(registry.KINDS, "series")
    error = casmas("predict", f"--model={home}/search", "--input=x", status=2)
    assert "does not know tasks of the kind 'series'" in error


def test_a_model_search_adds_a_network_where_the_linear_member_falls_short(home, casmas):
    data = write_series(home / "bent.series", lambda inputs: np.abs(inputs).sum(axis=1))
    flags = [f"--tasks={data}", "--trials=1", "--baselines=linear", f"--run_dir={home}/models"]
    task = json.loads(casmas("search", *flags, "--json"))["tasks"]["bent"]
    assert task["members"][0]["cell"] == "tanh" and task["members"][0]["weight"] > 0.5
    assert task["test"]["error"] < 0.5 * task["trainings"]["linear"][0]["test"]["error"]
    scores = json.loads(casmas("evaluate", f"--model={home}/models", f"--tasks={data}", "--json"))
    assert scores["tasks"]["bent"]["test"] == pytest.approx(task["test"], abs=1e-5)


def test_a_member_from_one_file_is_trained_compared_blended_and_exported(home, casmas):
    data = f"--tasks={home}/total.series"
    alone = casmas("train", data, "--cell=least_squares", f"--run_dir={home}/alone", "--json")
    assert json.loads(alone)["tasks"]["total"]["test"]["error"] < 1e-5
    assert "0.000" in casmas("evaluate", f"--model={home}/alone", data)

    network = {"units": 4, "learning_rate": 0.02, "batch_size": 32, "epochs": 1}
    members = [
        {"cell": "tanh", "choices": network, "weight": 1.0},
        {"cell": "least_squares", "choices": {}, "weight": 1.0},
    ]
    (home / "spec.json").write_text(json.dumps({"format": 1, **members[0], "members": members}))
    flags = [f"--model_spec={home}/spec.json", "--baselines=least_squares"]
    printed = casmas("train", data, *flags, f"--run_dir={home}/both")
    assert "the least-squares fit" in printed and "least_squares" in printed
    assert "Least-squares fit" in (home / "both/report.html").read_text()
