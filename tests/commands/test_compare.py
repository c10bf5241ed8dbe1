import json
import shutil
import statistics
import subprocess
import sys

import pytest

from casmas_tf import TrainSettings, run_train
from casmas_tf.reports.leaderboards import leaderboard_table
from tests.samples import SMALL_RUN


@pytest.fixture(scope="module")
def weak_run(pets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "weak+slow@home"
    options = {**SMALL_RUN, "learning_rate": 1e-5, "retrain_epochs": 1, "seeds": 3, "seed": 4}
    run_train(TrainSettings(tasks=pets, run_dir=folder, cell="gru", **options))
    return folder


@pytest.fixture
def rows(casmas):
    def compare(*arguments):
        return json.loads(casmas("compare", *arguments, "--json"))["tasks"]["pets"]["comparison"]

    return compare


def result_of(run):
    return json.loads((run / "result.json").read_text())["tasks"]["pets"]


def test_the_scores_are_the_runs_own_and_the_verdict_is_in_words(casmas, rows, lstm_run, weak_run):
    strong, weak = rows(lstm_run, weak_run)
    assert strong["score"] == pytest.approx(result_of(lstm_run)["test"]["accuracy"])
    assert strong["interval"] == result_of(lstm_run)["test_interval"]["accuracy"]
    trainings = result_of(weak_run)["trainings"]["cell"]
    assert [training["seed"] for training in trainings] == [4, 5, 6]
    assert weak["by_seed"] == pytest.approx([one["test"]["accuracy"] for one in trainings])
    assert weak["spread"] == statistics.stdev(weak["by_seed"]) > 0
    assert weak["lead"]["value"] == pytest.approx(strong["score"] - weak["score"])
    assert f"{lstm_run} is significantly better than" in casmas("compare", lstm_run, weak_run)
    assert f"significantly worse than {lstm_run}" in casmas("compare", weak_run, lstm_run)
    chosen_on = rows(lstm_run, weak_run, "--split=validation")[0]
    assert (chosen_on["examples"], strong["examples"]) == (60, 79)


def test_a_searchs_baseline_is_the_lstm_that_train_gives(casmas, rows, search_run, lstm_run):
    baseline, trained = search_run / "examples/lstm-seed-0", lstm_run / "examples"
    assert (baseline / "pets.json").read_text() == (trained / "pets.json").read_text()
    assert "the same on every example" in casmas("compare", f"{search_run}@lstm", lstm_run)
    assert rows(search_run)[1]["lead"] == result_of(search_run)["comparison"][1]["lead"]


def test_runs_are_pooled_as_seeds(rows, search_run, lstm_run):
    pooled, alone = rows(f"{search_run}+{lstm_run}", lstm_run)
    assert pooled["by_seed"] == [result_of(search_run)["test"]["accuracy"], alone["score"]]


def test_needs_no_tensorflow(search_run):
    code = (
        "import sys; from casmas_tf.cli.main import main\n"
        "assert main(sys.argv[1:]) == 0 and 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, "compare", search_run], check=True)


def test_what_cannot_be_compared_is_explained(casmas, search_run, lstm_run, gru_run, tmp_path):
    def error(*arguments):
        return casmas("compare", *arguments, status=2)

    assert "--runs is required" in error()
    assert "needs a second run" in error(lstm_run)
    assert "no casmas run" in error(lstm_run, tmp_path / "nowhere")
    assert "not scored on the same test examples" in error(lstm_run, gru_run)
    assert f"It offers {search_run}, {search_run}@lstm" in error(lstm_run, f"{search_run}@2")
    assert "names a run twice" in error(f"{lstm_run}+{lstm_run}", search_run)
    assert "Did you mean pets" in error(search_run, "--task=pet")
    copy = shutil.copytree(lstm_run, tmp_path / "copy")
    (copy / "examples/pets.json").write_text('{"format": 1}')
    assert "pets.json is damaged" in error(lstm_run, copy)
    (copy / "result.json").unlink()
    assert "has not finished" in error(lstm_run, copy)


def test_a_leaderboard_has_the_costs_of_exports_and_of_baselines(
    search_run, lstm_run, casmas, tmp_path
):
    runs = [search_run, f"{search_run}@lstm", lstm_run]
    printed = casmas("compare", *runs, f"--plot={tmp_path}/board.svg", "--json")
    own, baseline, lstm = json.loads(printed)["tasks"]["pets"]["comparison"]
    result = json.loads((search_run / "result.json").read_text())
    assert own["weights"] == result["tasks"]["pets"]["weights"]
    assert baseline["weights"] == lstm["weights"] != own["weights"]
    assert lstm["encoder_weights"] == 2 * 4 * 8 * (8 + 8 + 1)
    assert all(row["latency_ms"] > 0 for row in (own, baseline, lstm))
    assert "Latency (ms)" in (tmp_path / "board.svg").read_text()


def test_a_leaderboard_ranks_by_score_and_stars_what_nothing_beats():
    rows = [
        {"name": name, "score": score, "latency_ms": latency, "interval": (0, 100)}
        | {"metric": "accuracy", "weights": 5, "encoder_weights": None}
        for name, score, latency in [("a", 70, 3), ("b", 80, 9), ("c", 75, 2), ("d", 90, None)]
    ]
    table = leaderboard_table(rows, "test")[1:]
    assert [row[1] + row[-1] for row in table] == ["d", "b*", "c*", "a"]
